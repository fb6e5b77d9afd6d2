"""Text that is made from traced values."""

from __future__ import annotations

from .code_cache import HOOKS

HOOKS.update(built_text=lambda text: text)
