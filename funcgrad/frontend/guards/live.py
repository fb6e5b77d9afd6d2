"""Large captured arrays as inputs of a kept program, so that no guard has to compare them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Operand, Trace, Var, type_of
from ..tracer.array import TracedArray
from ..tracer.constants import DTYPE_CODES, Constant, to_constant
from ..tracer.conversion import as_traced
from ..tracer.layout import is_in_c_order
from ..tracer.ownership import current, root_of
from ..tracer.state import state
from ..tracer.storage import Storage
from ..tracer.strided import in_memory_order, view_into
from .log import Log


class LiveArrays:
    """The inputs of a trace that encloses the function's, which captures those that it needs."""

    def __init__(self, trace: Trace, log: Log) -> None:
        self._trace, self._log = trace, log
        self._inputs: dict[int, tuple[Var, Constant]] = {}  # by id, with the array itself
        self.arrays: dict[Var, Constant] = {}  # what to pass for each input

    def takes(self, value: Any) -> bool:
        """Whether it is a large array from outside, whose values the trace has not used."""
        if type(value) is not np.ndarray or not self._log.is_large(value):
            return False
        is_supported = value.dtype.char in DTYPE_CODES and value.dtype.isnative and value.size > 1
        return is_supported and not self._log.has_elements(value) and current(value) is value

    def operand(self, array: Constant) -> Operand:
        """Views of one array share one input, so that none has to be copied for a call."""
        root = root_of(array)
        base = in_memory_order(root).view(np.ndarray)
        view = view_into(base, array) if base.flags.c_contiguous else None
        source, given = (array, array.view()) if view is None else (root, base)
        if id(source) not in self._inputs:
            var = self._trace.new_input(
                type_of(given), functools.partial(self._value, source, given)
            )
            self._inputs[id(source)], self.arrays[var] = (var, source), given
        whole = p.stop_gradient(self._inputs[id(source)][0])
        return TracedArray(Storage(whole), view).operand

    def _value(self, source: Constant, given: Constant) -> Constant:
        for log in state.logs:
            log.note_elements(source)
        return to_constant(given)


def as_live(value: Any) -> Any:
    """A traced array for one that can be passed live, which an override can then not look into."""
    if state.live is None or not state.live.takes(value):
        return value
    traced = as_traced(value)
    if not is_in_c_order(value):
        traced.storage.forget_order()
    return traced
