"""From the paths of a function to one program, in which each part that they share appears once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .... import primitives as p
from ....control.cond import cond
from ....ir import ArrayType, Equation, Operand, Var, attributed_to, bind, rebind
from ....primitives import Term
from ....primitives.check import check_p
from ...tracer.paths import Decision, Path
from .raising import Raise

Ending = Sequence[Operand] | Raise

_DEEPEST = 8  # transforms recurse into branches, so longer chains of them are laid out flat


@dataclass(eq=False)
class _Stretch:
    """What a path records between two decisions, and what follows."""

    path: Path
    equations: list[Equation]
    decision: Decision | None = None
    after: list[_Stretch] = field(default_factory=list)  # if false, and if true
    results: int = 0  # how many paths through here return
    depth: int = 0  # how many branches with two results would nest here


def merge(
    paths: Sequence[Path],
    inputs: Sequence[Var],
    endings: dict[Path, Ending],
    types: Sequence[ArrayType],
    finish: Callable[[Path, list[Operand]], list[Operand]],
) -> list[Operand]:
    """Record the paths on `inputs`. `finish` gives the results of one the common `types`."""
    merger = _Merger(endings, types, finish)
    for path in paths:
        merger.values |= zip(path.inputs, inputs, strict=True)
        merger.values |= {inner: outer for outer, inner in path.captures.items()}
        for k, fork in path.forks.items():
            shared = zip(fork.equations, path.equations[: path.decisions[k].position], strict=False)
            for theirs, ours in shared:
                merger.aliases.update(
                    zip(theirs.outputs, map(merger.name, ours.outputs), strict=True)
                )
    return merger.record(_as_tree(paths))


def _as_tree(paths: Sequence[Path]) -> _Stretch:
    starts: dict[Path, _Stretch] = {}
    for path in reversed(paths):  # a fork comes after the path that it left
        cuts = [0, *(decision.position for decision in path.decisions), len(path.equations)]
        stretch = _Stretch(path, path.equations[cuts[-2] :], results=int(path.error is None))
        for k in reversed(range(len(path.given), len(path.decisions))):
            decision, other = path.decisions[k], starts[path.forks[k]]
            after = [other, stretch] if decision.answer else [stretch, other]
            depth = max(stretch.depth, other.depth) + bool(stretch.results and other.results)
            equations, results = (
                path.equations[cuts[k] : cuts[k + 1]],
                stretch.results + other.results,
            )
            stretch = _Stretch(path, equations, decision, after, results, depth)
        starts[path] = stretch
    return starts[paths[0]]


class _Merger:
    def __init__(
        self,
        endings: dict[Path, Ending],
        types: Sequence[ArrayType],
        finish: Callable[[Path, list[Operand]], list[Operand]],
    ) -> None:
        self.endings, self.types, self.finish = endings, types, finish
        self.aliases: dict[Var, Var] = {}  # for a repeat of a shared equation's result, the first
        self.values: dict[Var, Operand] = {}

    def name(self, var: Var) -> Var:
        return self.aliases.get(var, var)

    def read(self, operands: Sequence[Operand]) -> list[Operand]:
        return [self.values[self.name(x)] if isinstance(x, Var) else x for x in operands]

    def record(self, stretch: _Stretch) -> list[Operand]:
        """Record all that starts here. It gives no results if every path raises."""
        stretch = self._advance(stretch)
        if stretch.decision is None:
            ending = self.endings[stretch.path]
            if not isinstance(ending, Raise):
                return self.finish(stretch.path, self.read(ending))
            ending.bind(self.read(ending.operands))
            return []
        with attributed_to(stretch.decision.source):
            if stretch.depth > _DEEPEST:
                return self._chain(stretch)
            branches = [partial(self.record, each) for each in stretch.after]
            return cond(self._truth(stretch, True), branches)

    def _advance(self, stretch: _Stretch) -> _Stretch:
        """Record up to the end or the next decision where both answers return, and give that."""
        while True:
            for equation in stretch.equations:
                with attributed_to(equation.source):
                    results = rebind(equation, self.read(equation.operands))
                self.values.update(zip(equation.outputs, results, strict=True))
            passes = _way_past_check(stretch)
            if stretch.decision is None or passes is None:
                return stretch
            with attributed_to(stretch.decision.source):
                self._check(self._truth(stretch, passes), stretch.after[not passes])
            stretch = stretch.after[passes]

    def _check(self, holds: Operand, failing: _Stretch) -> None:
        ending = self.endings[failing.path]
        is_plain = failing.decision is None and not any(e.has_effect for e in failing.equations)
        if is_plain and isinstance(ending, Raise) and not ending.operands:
            bind(check_p, holds, failure=ending.failure)
        else:
            cond(holds, [partial(self.record, failing), list])

    def _truth(self, stretch: _Stretch, answer: bool) -> Operand:
        """Whether the decision that ends the stretch comes out as `answer`."""
        assert stretch.decision is not None
        value = Term(p.reshape(self.read([stretch.decision.condition])[0], ()))
        truth = value if value.operand.dtype == bool else value != 0
        return (truth if answer else ~truth).operand

    def _chain(self, stretch: _Stretch) -> list[Operand]:
        """Follow the larger side of each decision with a row of branches, instead of a nest."""
        results: list[Operand] = [p.zeros(type) for type in self.types]
        stays = _larger_side(stretch)
        leaves, goes_on = self._truth(stretch, not stays), self._truth(stretch, stays)
        while True:
            results = cond(leaves, [results.copy, partial(self.record, stretch.after[not stays])])
            start = stretch.after[stays]
            if not start.depth:
                return cond(goes_on, [results.copy, partial(self.record, start)])
            stretch, made = _next_fork(start)
            stays = _larger_side(stretch)
            needed = self._read_after(stretch)
            made = [var for var in made if var in needed]
            idle = [np.array(False), np.array(False), *(p.zeros(var.type) for var in made)]
            step = partial(self._step, start, made)
            leaves, goes_on, *values = cond(goes_on, [idle.copy, step])
            self.values.update(zip(made, values, strict=True))

    def _step(self, start: _Stretch, made: list[Var]) -> list[Operand]:
        fork = self._advance(start)
        stays = _larger_side(fork)
        return [self._truth(fork, not stays), self._truth(fork, stays), *self.read(made)]

    def _read_after(self, fork: _Stretch) -> set[Var]:
        operands: list[Operand] = []
        stack = list(fork.after)
        while stack:
            stretch = stack.pop()
            stack += stretch.after
            operands += [x for equation in stretch.equations for x in equation.operands]
            if stretch.decision is not None:
                operands.append(stretch.decision.condition)
            else:
                ending = self.endings[stretch.path]
                operands += ending.operands if isinstance(ending, Raise) else ending
        return {self.name(x) for x in operands if isinstance(x, Var)}


def _way_past_check(stretch: _Stretch) -> bool | None:
    """The answer with which to go on, if the other one always leads to an exception."""
    if stretch.decision is None or all(each.results for each in stretch.after):
        return None
    if stretch.results:
        return bool(stretch.after[True].results)
    return stretch.after[True].decision is not None


def _larger_side(fork: _Stretch) -> bool:
    return fork.after[True].results > fork.after[False].results


def _next_fork(stretch: _Stretch) -> tuple[_Stretch, list[Var]]:
    """Where `_advance` will stop, and the variables that it makes on its way."""
    made: list[Var] = []
    while True:
        made += [var for equation in stretch.equations for var in equation.outputs]
        if (passes := _way_past_check(stretch)) is None:
            return stretch, made
        stretch = stretch.after[passes]
