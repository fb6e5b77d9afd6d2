"""Gradients at a singular point: the limits that `grad` gives, and what calls for them."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

import numpy as np

from ..ir import Program
from ..primitives import Term
from ..singular import Differentiated
from ..singular.sites import Kind, site_of
from .rules import Array
from .run import Loop, Operation, Run

_RULE = "or give the smooth whole a derivative with funcgrad.custom_jvp."
_ADVICE = {
    "eigh": "Values repeat there, so their vectors have no derivative. Use only the values, or a "
    f"function of the matrix such as scipy.linalg.expm, {_RULE}",
    Kind.POLE: "Its slope is infinite there, and no limit was found. Start inside the domain, "
    f"write the formula without this step, as x @ x for norm(x) ** 2, {_RULE}",
    Kind.EQUALITY: "This holds at that point alone, and no limit was found. Use a Taylor "
    f"polynomial near it, as in np.where(abs(x) < 1e-5, 1 + x / 2, ...), {_RULE}",
}
_ADVICE["svd"] = _ADVICE["eig"] = _ADVICE["eigh"]
_AT_KINK = f"It has a kink there, and no limit was found. Write the formula without it, {_RULE}"


def take_limits(run: Run, function: Program) -> None:
    """Where the chain rule does not give an input's gradient, put in the one that `grad` gives."""
    count = len(run.seeds)
    wanted = tuple(k < count for k in range(len(function.outputs)))
    derived = Differentiated(function, (True,) * len(run.inputs), wanted)
    if not derived.may_be_singular:
        return
    _, saved = derived.forward([x.array for x in run.inputs], {})
    slopes = derived.pull(saved, list(compress(run.seeds, derived.jvp.live)))
    for x, slope in zip(run.inputs, slopes, strict=True):
        if isinstance(slope, np.ndarray):
            chained = np.zeros_like(slope) if x.gradient is None else x.gradient
            rounding = np.finfo(slope.dtype).eps ** 0.7 * np.nan_to_num(abs(slope), posinf=0).max(
                initial=0
            )
            if not np.allclose(slope, chained, 0, rounding, equal_nan=True):
                x.gradient, x.is_limit = slope, True


class Singularity(NamedTuple):
    operation: Operation
    mask: Array
    kind: Kind
    loops: tuple[tuple[Loop, int], ...] = ()  # those around it, with their steps

    @property
    def advice(self) -> str:
        return _ADVICE.get(self.operation.equation.primitive.name) or _ADVICE.get(
            self.kind, _AT_KINK
        )


def singularity_at(operation: Operation) -> Singularity | None:
    live = tuple(x.live for x in operation.operands)
    if not any(live) or (site := site_of(operation.equation, live, first_order=False)) is None:
        return None
    mask = site.test(*(Term(x.array) for x in (*operation.operands, *operation.results))).operand
    mask = mask.astype(bool)
    return Singularity(operation, mask, site.kind) if mask.any() else None


def worst_singularity(run: Run) -> Singularity | None:
    """The first pole, or else the first equality, or else the first other tie."""
    found = []
    for operation in run.operations:
        if isinstance(operation, Loop):
            steps = ((k, worst_singularity(operation.step(k))) for k in range(operation.count))
            found += [x._replace(loops=((operation, k), *x.loops)) for k, x in steps if x]
        elif singularity := singularity_at(operation):
            found.append(singularity)
    return max(found, key=lambda each: each.kind.value, default=None)
