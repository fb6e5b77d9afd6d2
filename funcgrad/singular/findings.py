"""What the singular sites of a function have met, and how the findings of several combine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..control.cond import cond
from ..ir import Operand
from ..primitives import Term

Flag = Any  # `None` if it cannot hold, `True` if for all we know it does, or a boolean operand


class Findings(NamedTuple):
    """Ties that are `beside` each other may clash, and spoil a smooth function's slope."""

    kink: Flag = None  # a tie whose convention agrees with those of all other kinks
    branch: Flag = None  # one whose convention may not
    clash: Flag = None
    doubt: Flag = None
    pole: Flag = None

    @property
    def ties(self) -> Findings:
        return Findings(self.kink, self.branch, self.clash)

    @property
    def singular(self) -> tuple[Flag, Flag, Flag]:
        """Those that may make the chain rule wrong."""
        return self.clash, self.doubt, self.pole

    def beside(self, other: Findings) -> Findings:
        clash = either(
            both(self.branch, either(other.kink, other.branch)), both(self.kink, other.branch)
        )
        return self.or_else(other).or_else(Findings(clash=clash))

    def or_else(self, other: Findings) -> Findings:
        return Findings(*map(either, self, other))


def either(x: Flag, y: Flag) -> Flag:
    if x is None or y is True or x is y:
        return y
    return x if y is None or x is True else (Term(x) | Term(y)).operand


def both(x: Flag, y: Flag) -> Flag:
    if x is True or y is None or x is y:
        return y
    return x if y is True or x is None else (Term(x) & Term(y)).operand


def any_of(flags: Iterable[Flag]) -> Flag:
    return functools.reduce(either, flags, None)


def anywhere(mask: Flag) -> Flag:
    if mask is None or mask is True:
        return mask
    return p.reduce(mask, "maximum", tuple(range(mask.ndim)))


def when(
    holds: Operand, compute: Callable[[], list[Operand]], otherwise: list[Operand]
) -> list[Operand]:
    """`compute()` if it `holds`. Where that is known to be false, nothing is traced."""
    if isinstance(holds, np.ndarray):
        return compute() if holds else otherwise
    return cond(holds, [lambda: otherwise, compute])
