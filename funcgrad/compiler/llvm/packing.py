"""Elementary functions of a small, unrolled array, taken a vector at a time.

A lane's result does not depend on how many lanes there are, so this changes no bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import is_real_float
from ...ir.traits import ELEMENTARY_FUNCTION
from ..loop_ir.expressions import Apply
from ..loop_ir.nodes import Statement
from .values import Scope


def find_packs(statements: Sequence[Statement], vector_bytes: int) -> dict[Statement, list[Apply]]:
    """Runs of statements that apply one function independently, by the first of each."""
    runs: list[list[tuple[Statement, Apply]]] = [[]]
    for statement in statements:
        call, run = statement.stores[0].value, runs[-1]
        if not (isinstance(call, Apply) and call.weight == ELEMENTARY_FUNCTION):
            runs.append([])
            continue
        written = {member.buffer for member, _ in run}
        is_alike = all((call.op, call.dtype) == (other.op, other.dtype) for _, other in run)
        has_room = (len(run) + 1) * call.dtype.itemsize <= vector_bytes
        if is_alike and has_room and written.isdisjoint(load.buffer for load in call.loads()):
            run.append((statement, call))
        else:
            runs.append([(statement, call)])
    worthwhile = (run for run in runs if len(run) > 1 and is_real_float(run[0][1].dtype))
    return {run[0][0]: [call for _, call in run] for run in worthwhile}


def compute_pack(scope: Scope, calls: Sequence[Apply]) -> None:
    """Make the values of scalar `calls` known at `scope`."""
    calls = [call for call in calls if call not in scope.known]
    if len(calls) > 1:
        lanes = 2 ** (len(calls) - 1).bit_length()
        padded = [*calls, *calls][:lanes]
        columns = zip(*(call.operands for call in padded), strict=True)
        operands = [scope.f.vector([scope.value(x) for x in column]) for column in columns]
        results = scope.apply(calls[0].op, calls[0].dtype, *operands)
        scope.known.update((call, scope.f.lane(results, k)) for k, call in enumerate(calls))
