"""Trading time for memory in reverse mode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import tree
from ..control import checkpoint_p
from ..frontend.staging.boundary import separate
from ..frontend.staging.subfunction import call_on_copies, results_of
from ..frontend.staging.transformed import Function, Transformed
from ..frontend.tracer import TracedArray, is_weak, to_operand
from ..ir import Trace, bind


def checkpoint(fun: Function) -> Function:
    """`fun`, of which reverse mode keeps only the arguments and computes the rest again.

    A scan of `k` checkpointed scans of `k` steps holds about `2 * k` states in place of `k * k`.
    Like a loop's body, `fun` may assign into its arguments, which are copies.

    >>> import numpy as np
    >>> import funcgrad as fg
    >>> @checkpoint
    ... def stretch(x, _):
    ...     return fg.fori_loop(0, 10, lambda i, x: np.sin(x), x), None
    >>> fg.grad(lambda x: fg.scan(stretch, x, length=10)[0])(0.0)
    np.float64(1.0)
    """
    return Transformed(checkpoint, _checkpoint, fun)


def _checkpoint(fun: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # A view is read out here, or the whole array behind it would be the input that is saved.
    views = (
        x for x in tree.leaves((args, kwargs)) if type(x) is TracedArray and x.view is not None
    )
    copies = {id(x): x.copy() for x in views if x.ndim}  # one each, since `is` can tell
    args, kwargs = tree.map(lambda x: copies.get(id(x), x), (args, kwargs))
    with Trace() as trace:
        arrays, template = separate(call_on_copies(fun, *args, keywords=kwargs))
        program, captured = trace.finish([to_operand(x) for x in arrays])
    results = bind(checkpoint_p, *captured, program=program)
    return results_of(template, results, [is_weak(x) for x in arrays])
