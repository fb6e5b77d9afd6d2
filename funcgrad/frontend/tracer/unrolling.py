"""What tracing has learnt of a function's loops, and the warning for those that unroll too far."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from ...ir import Equation, Source, TracingError, warn
from ...ir.recording import recording
from ...options import current_options
from .state import state

# An operation that the user wrote weighs this much. What tracing and transforms add weighs 1.
_WEIGHT = 16
# Each variable that keeps its types may double the states to trace, at each level of a nest.
_FEW_TYPED, _MOST_TYPED = 2, 6
_FIX = "Each step of a loop that is unrolled is recorded anew."

NO_REGIONS = 3
"""The caution at which nothing is traced out of its turn."""


class LimitError(TracingError):
    """A function has too many operations or paths."""


class LoopNotes:
    """Kept for one call of a user's function. It counts the operations that are recorded."""

    def __init__(self, caution: int = 0, typed: dict[Hashable, int] | None = None) -> None:
        # From 1, loops are unrolled if they can be. From 2, no branch joins.
        self.caution = caution
        # These two have variables, with how many loops each is in.
        self.typed = typed or {}  # where numbers of different types are not joined
        self.mixed: dict[Hashable, int] = {}  # where some were
        self.needed: set[Hashable] = set()  # the variables whose types have mattered
        self.with_arrays: set[Hashable] = set()  # those that may have held an array of rank 0
        self.signing: set[Hashable] = set()  # those that may have given a zero the wrong sign
        self.changes_arrays = False  # of that rank
        self.is_spoiled = False  # by a region's change that could not be undone
        self.has_regions = False
        self.has_guessed = False  # how much room a list needs
        self.outputs = 0  # calls of `print` and its kin that were left out of a loop's body
        self.open_blocks: list[Any] = []  # of `with`
        self.open_loops = 0  # rolled or not
        self.spared = 0  # the operations that Python would have run in the loops rolled so far
        self.folding: Any = None  # the generator whose items are being summed, or the like
        options = current_options()
        self._many, self._most = options.many_operations, options.most_operations
        self.anew()

    @property
    def needs_types(self) -> dict[Hashable, int]:
        """The variables for whose types tracing must start again, if that is affordable."""
        if any(log.effect for log in state.logs[:1]):  # which would happen twice
            return {}
        needed = self.needed | self.with_arrays if self.changes_arrays else self.needed
        found = {variable: depth for variable, depth in self.mixed.items() if variable in needed}
        cost = sum(max(depth, 1) for depth in (self.typed | found).values())
        is_committed = state.is_wary or self.typed  # so less would be of no use
        return found if cost <= (_MOST_TYPED if is_committed else _FEW_TYPED) else {}

    def is_mixed_in_loop(self, variables: Iterable[Hashable]) -> bool:
        return any(map(self.mixed.get, variables))

    def anew(self) -> LoopNotes:
        """Start on another path, which must make the same choices on its way as the first."""
        self.obstacles: dict[Source, str] = {}  # to rolling a loop or joining a branch
        self.unrollable: set[Hashable] = set()
        self.replayed: set[Hashable] = set()  # blocks with decisions inside them
        self.has_big_ints = False  # if so, any loop that might make more is unrolled
        self.step_sizes: dict[Hashable, Any] = {}
        self._size, self._limit = 0, self._many * _WEIGHT
        return self

    def count(self, equations: Sequence[Equation]) -> None:
        is_derived = recording.source is not None  # a transform bound it
        self._size += 1 if is_derived or equations[-1].primitive.traits.implicit else _WEIGHT
        if self._size <= self._limit or is_derived:
            return
        source, why = self.blame(_busiest_line(equations))
        if self._size > self._most * _WEIGHT:
            raise LimitError(
                f"{source}: the function passed the limit of {self._most:,} traced "
                f"operations. {why or _FIX}"
            )
        self._limit = self._most * _WEIGHT
        warn(f"the function has traced over {self._many:,} operations. {why or _FIX}", source)

    def blame(self, default: Source) -> tuple[Source, str]:
        """The line of the first loop or branch that could not be traced as one, and why not."""
        for source, cause in self.obstacles.items():
            return source, f"This line was unrolled or split into paths. The cause is at {cause}"
        return default, ""


def _busiest_line(equations: Sequence[Equation]) -> Source:
    return Counter(equation.source for equation in equations).most_common(1)[0][0]
