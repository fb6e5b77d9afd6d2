"""SuperLU as routines of a program. It factorises a matrix once, for any number of solves."""

from __future__ import annotations

import threading
import warnings
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import linalg

from ..frontend.tracer.overrides import Function
from ..frontend.tracer.sparse import Layout
from ..ir.source import Source
from ..primitives.routine import Routine

_KEPT_ENTRIES = 2**22  # of the factors that one call keeps besides its latest, as in a loop


class _Recent:
    """Factorisations by the matrix's entries. A program's values can only be arrays, so it cannot
    hold one; it finds it here instead, and the factors are freed with the program."""

    def __init__(self) -> None:
        self.factors: OrderedDict[bytes, Any] = OrderedDict()
        self.size, self.lock = 0, threading.Lock()

    def __reduce__(self) -> Any:
        return _Recent, ()


def _weight(key: bytes, factors: Any) -> int:
    return len(key) // 8 + 1000 + (0 if factors is None else int(factors.nnz))


@dataclass(frozen=True)
class Factoriser:
    function: Function
    layout: Layout
    options: tuple[tuple[str, Any], ...]
    recent: _Recent = field(default_factory=_Recent, compare=False)

    def __call__(self, data: Any) -> Any:
        """SuperLU's factors, or `None` for a singular matrix."""
        key, recent = data.tobytes(), self.recent
        with recent.lock:
            if key in recent.factors:
                recent.factors.move_to_end(key)
                return recent.factors[key]
            while recent.size > _KEPT_ENTRIES:
                recent.size -= _weight(*recent.factors.popitem(last=False))
        options = {name: dict(x) if name == "options" else x for name, x in self.options}
        try:
            factors = self.function(self.layout.filled(data.copy()), **options)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            factors = None
        with recent.lock:
            recent.size += 0 if key in recent.factors else _weight(key, factors)
            recent.factors[key] = factors
        return factors


def on_rows(factors: Any, b: Any, trans: str) -> Any:
    return factors.solve(b.reshape(-1, b.shape[-1]).T, trans).T


@dataclass(frozen=True, repr=False)
class Solve(Routine):
    """Takes the entries, and vectors along the last axis. With a `source`, it warns from there."""

    factorise: Factoriser
    trans: str
    source: Source | None
    takes_stacks = True

    def __call__(self, data: Any, b: Any) -> list[Any]:
        if (factors := self.factorise(data)) is not None:
            return [on_rows(factors, b, self.trans)]
        if self.source is not None:
            category = linalg.MatrixRankWarning
            warnings.warn_explicit("Matrix is exactly singular", category, *self.source)
        return [np.full(b.shape, np.nan)]
