"""Large captured arrays as inputs of a kept program, so that no guard has to compare them."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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

_SCALARS = (float, int, np.floating, np.integer)


class _Formula(NamedTuple):
    """An operator on live arrays, plain numbers and other formulas."""

    operator: Callable[..., Any]
    operands: tuple[Any, ...]

    def arrays(self) -> list[Constant]:
        inner = (x for each in self.operands if type(each) is _Formula for x in each.arrays())
        return [*inner, *(x for x in self.operands if type(x) is np.ndarray)]

    def traced(self) -> Any:
        return self.operator(
            *(x.traced() if type(x) is _Formula else as_live(x) for x in self.operands)
        )


@dataclass(eq=False)
class _Temporary:
    """A plain result, such as `1 - mask`, of whose operands the logs have not yet been told."""

    array: weakref.ref[Constant]
    formula: _Formula
    logs: Sequence[Log]
    is_replaced: bool = False  # by its formula, so that its values were not used after all

    def report(self) -> None:
        for log, array in itertools.product(self.logs, self.formula.arrays()):
            log.note_elements(array)


class LiveArrays:
    """The inputs of a trace that encloses the function's, which captures those that it needs."""

    def __init__(self, trace: Trace, log: Log) -> None:
        self._trace, self._log = trace, log
        self._inputs: dict[int, tuple[Var, Constant]] = {}  # by id, with the array itself
        self.arrays: dict[Var, Constant] = {}  # what to pass for each input
        self._temporaries: list[_Temporary] = []
        self._unseen: dict[int, _Temporary] = {}  # by id: those that only operators have had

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

    def applied(self, operator: Callable[..., Any], *operands: Any) -> Constant | None:
        """The plain result, if the program could compute it from live arrays instead."""
        arrays = [x for x in operands if not isinstance(x, _SCALARS)]
        if not arrays or not all(map(self._is_live, arrays)):
            return None
        result: Constant = operator(*operands)
        formula = _Formula(operator, tuple(map(self._replaced, operands)))
        self._unseen[id(result)] = _Temporary(weakref.ref(result), formula, state.logs)
        self._temporaries.append(self._unseen[id(result)])
        return result

    def recomputed(self, value: Any) -> Any:
        """What the program computes in place of a result of `applied`. Other values stay."""
        formula = self._replaced(value)
        return formula.traced() if type(formula) is _Formula else value

    def note_load(self, value: Any) -> None:
        """A variable, an item or a call has given it, so anything may look at it."""
        if (temporary := self._temporary(value)) is not None:
            self._unseen.pop(id(value))
            temporary.report()

    def finish(self) -> None:
        for temporary in self._temporaries:
            if not temporary.is_replaced:
                temporary.report()

    def _temporary(self, value: Any) -> _Temporary | None:
        found = self._unseen.get(id(value))
        return found if found is not None and found.array() is value else None

    def _is_live(self, value: Any) -> bool:
        temporary = self._temporary(value)
        return all(map(self.takes, [value] if temporary is None else temporary.formula.arrays()))

    def _replaced(self, value: Any) -> Any:
        if (temporary := self._temporary(value)) is None or not self._is_live(value):
            return value
        temporary.is_replaced = True
        return temporary.formula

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
