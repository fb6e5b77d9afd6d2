"""The one operation on tapes besides a loop's writing and reading them: a linear map of the rows.

Higher derivatives add tapes with it, and `vmap` broadcasts them and selects among their lanes.
The rules that transform its program are in `control.tapes`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import ArrayType, Operand, Primitive, Program, bind, evaluate, record, type_of
from ..ir.dims import tape_of
from ..ir.tapes import length_of, read_rows, write_rows
from ..ir.traits import Traits, cost_of_programs, linear_in_all

_TRAITS = Traits(cost=cost_of_programs, linear=linear_in_all, speculatable=True, takes_complex=True)

map_rows_p = Primitive("map_rows", _TRAITS)
"""Maps `(*masks, *tapes)` to a tape as long as the longest. `body` gets a row of each tape."""

map_rows_p.infer = lambda *types, body, num_masks: tape_of(*body.output_types)


def map_rows(function: Callable[..., Operand], *operands: Operand) -> Operand:
    """Apply a function that is linear in the rows of the tapes, which come after any masks."""
    types = [type_of(x) for x in operands]
    body = record(lambda *xs: [function(*xs)], [x.row if x.is_tape else x for x in types])
    return bind(map_rows_p, *operands, body=body, num_masks=sum(not x.is_tape for x in types))


@map_rows_p.rule
def _map_rows_evaluate(*arrays: Any, body: Program, num_masks: int) -> Any:
    masks, tapes, (row,) = arrays[:num_masks], arrays[num_masks:], body.output_types
    count = max(map(length_of, tapes))
    stacks, rows = [read_rows(x, count) for x in tapes], np.empty((count, *row.shape), row.dtype)
    for k in range(count):
        (rows[k, ...],) = evaluate(body, [*masks, *(x[k, ...] for x in stacks)])
    return write_rows(rows, tape_of(row))


def batched_type(type: ArrayType, size: int) -> ArrayType:
    """The type with a leading batch axis. A tape has it in its rows."""
    if type.is_tape:
        return tape_of(batched_type(type.row, size))
    return ArrayType((size, *type.shape), type.dtype)
