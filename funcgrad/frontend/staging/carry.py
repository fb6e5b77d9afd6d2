"""A loop's carry: a tree whose nesting, shapes and dtypes every step must keep."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import ArrayType, Operand, TracingError, current_source, type_of
from ..tracer import is_weak
from ..tracer.conversion import as_traced, operand_as, result_dtype
from ..tracer.long_loops import compiled_if_long
from .boundary import separate, to_input
from .state_keeper import traced_once
from .subfunction import matching_arrays, results_of


class _RetypedError(Exception):
    """A step gave a Python scalar of the carry its type, so the step has to be traced again."""

    def __init__(self, carry: Carry) -> None:
        self.carry = carry


class Carry:
    def __init__(self, loop: str, init: Any) -> None:
        self.loop = loop
        self.leaves, self.template = separate(init)
        self.weak = [is_weak(leaf) for leaf in self.leaves]
        self.start = [to_input(leaf) for leaf in self.leaves]
        self.dtypes = [x.dtype for x in self.start]

    def run(self, bind_loop: Callable[[list[Operand]], list[Operand]]) -> list[Operand]:
        """Call `bind_loop` on the initial operands until its steps leave the types as they are."""
        while True:
            rows = zip(self.leaves, self.start, self.dtypes, strict=True)
            start = [x if x.dtype == dtype else operand_as(leaf, dtype) for leaf, x, dtype in rows]
            try:
                with traced_once(self.loop):
                    return compiled_if_long(functools.partial(bind_loop, start))
            except _RetypedError as retyped:
                if retyped.carry is not self:
                    raise

    def tree(self, operands: Sequence[Operand]) -> Any:
        """A flag is NumPy's bool, so that `~done` means what it does in JAX."""
        weak = [flag and x.dtype != bool for x, flag in zip(operands, self.weak, strict=True)]
        return results_of(self.template, operands, weak)

    def operands(self, returned: Any) -> list[Operand]:
        """What a step returned as the next carry."""
        rule = f"each step of {self.loop} must return a carry like the one that it was given"
        arrays = [as_traced(x) for x in matching_arrays(self.template, returned, "carry", rule)]
        before = self.dtypes.copy(), self.weak.copy()
        for k, array in enumerate(arrays):
            if self.weak[k] and result_dtype(self.dtypes[k].type(0).item(), array) == array.dtype:
                self.dtypes[k], self.weak[k] = array.dtype, array.weak
        if before != (self.dtypes, self.weak):
            raise _RetypedError(self)
        for k, (array, dtype) in enumerate(zip(arrays, self.dtypes, strict=True)):
            expected = ArrayType(self.start[k].shape, dtype)
            yields = array.weak and result_dtype(dtype, array) == dtype
            if array.shape != expected.shape or not (array.dtype == dtype or yields):
                path, found = self.template.array_paths("carry")[k], type_of(array.operand)
                raise TracingError(
                    f"{current_source()}: {rule}, but {path} goes in as {expected} and comes out "
                    f"as {found}. Start it with that shape and dtype, or convert what the step "
                    "returns."
                )
        return list(map(operand_as, arrays, self.dtypes))
