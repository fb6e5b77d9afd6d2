"""Which exceptions the user's code would catch."""

from __future__ import annotations

from .code_cache import HOOKS

HOOKS.update(context_manager=lambda manager: manager)
