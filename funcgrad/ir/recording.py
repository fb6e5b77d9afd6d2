"""Where this thread's equations go, and which line they are credited to."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .source import Source
    from .trace import Trace


class _Recording(threading.local):
    trace: Trace | None = None  # the innermost one
    source: Source | None = None  # without one, the call stack gives the line


recording = _Recording()
