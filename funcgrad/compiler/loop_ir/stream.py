"""A nest of one loop whose extent only the run knows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .expressions import Expr
from .nodes import Nest


@dataclass(eq=False, kw_only=True)
class Stream(Nest):
    """Runs for the first `count` positions of its domain, which is at least one.

    Its addresses are in bounds because of a guard around it, whatever its lookups' extents say.
    Every load is done before any store of the same iteration.
    """

    count: Expr

    def roots(self) -> Iterable[Expr]:
        return [self.count, *super().roots()]

    @property
    def work(self) -> int:
        """Of a typical run. A long one polls for Ctrl-C by itself."""
        return min(self.domain[0], 256) * self.work_of_step

    @property
    def work_of_step(self) -> int:
        return 1 + len(self.stores) + sum(x.weight for x in self.exprs if x.axes)
