"""The state that a trace reads and changes, and so whether its program may be used again.

The hooks report each access to a `Log`. A program is kept only if all that it read is in a place
that a `Guard` can test, and it left those places as it found them.
"""

from .conditions import Guard
from .log import Effect, Log, note_joined, note_speculation

__all__ = ["Effect", "Guard", "Log", "note_joined", "note_speculation"]
