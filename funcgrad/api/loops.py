"""Loops whose body is traced once, however many steps they take."""

from __future__ import annotations

import functools
import operator
from typing import Any

from .. import control, tree
from ..control import Steps
from ..control.independent import counted_loop
from ..frontend.staging.boundary import Template, separate, to_input
from ..frontend.staging.carry import Carry
from ..frontend.staging.scalars import integer_scalar, truth
from ..frontend.staging.subfunction import call_on_copies, require_functions
from ..frontend.staging.transformed import Function, name_of
from ..frontend.tracer import from_operand, to_operand
from ..frontend.tracer.python_numbers import declare_range, range_of
from ..frontend.tracer.state import state as tracing
from ..ir import Operand, TracingError, Var, current_source, type_of
from ..primitives import Term, check


def scan(
    f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each row of `xs`; give the last carry and the stacked ys.

    The carry, `xs` and `y` may be trees. Without `xs`, `length` steps get `None`. With `reverse`
    the rows are visited last to first, and each `y` still goes to the row of its `x`.

    >>> import numpy as np
    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    require_functions("scan", f)
    carry, (leaves, template) = Carry("scan", init), separate(xs)
    stacks = [to_input(leaf) for leaf in leaves]
    steps = Steps.fixed(_common_length(stacks, template, length), bool(reverse))
    row = template.sliced([0] * len(stacks))
    emitted: list[Template] = []

    def step(state: list[Operand], rows: list[Operand]) -> list[Operand]:
        returned = call_on_copies(f, carry.tree(state), read_only=[row.results(rows)])
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise TracingError(
                f"{current_source()}: for scan, {name_of(f)} must return a pair (carry, y), but it "
                f"returned {tree.flatten(returned)[1]}, where * is a leaf. y may be None."
            )
        ys, y_template = separate(returned[1])
        emitted.append(y_template)
        return carry.operands(returned[0]) + [to_operand(y) for y in ys]

    results = carry.run(lambda start: counted_loop(step, start, stacks, steps))
    count = len(carry.start)
    return carry.tree(results[:count]), emitted[-1].results(results[count:])


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    """Run `value = body_fun(i, value)` for `i` in `range(lower, upper)`. The bounds may be traced.

    >>> import numpy as np
    >>> def accumulate(i, y):
    ...     y[i] += y[i - 1]
    ...     return y
    >>> fori_loop(1, 4, accumulate, np.ones(4))
    array([1., 2., 3., 4.])
    """
    require_functions("fori_loop", body_fun)
    first, stop = integer_scalar(lower, "lower"), integer_scalar(upper, "upper")
    if isinstance(first, Var) or isinstance(stop, Var):
        steps = Steps((Term(stop) - Term(first)).operand)
    else:
        steps = Steps.fixed(max(0, int(stop) - int(first)))
    carry = Carry("fori_loop", init_val)

    def step(state: list[Operand], _: list[Operand]) -> list[Operand]:
        declare_range(state[0], range_of(first)[0], range_of(stop)[1] - 1)
        i, value = from_operand(state[0], weak=True), carry.tree(state[1:])
        return [(Term(state[0]) + 1).operand, *carry.operands(call_on_copies(body_fun, i, value))]

    return carry.tree(carry.run(lambda start: counted_loop(step, [first, *start], [], steps))[1:])


def while_loop(
    cond_fun: Function, body_fun: Function, init_val: Any, *, max_steps: Any = None
) -> Any:
    """Run `value = body_fun(value)` while `cond_fun(value)` is true.

    Reverse mode needs no bound on the steps. With `max_steps`, a loop that would take more
    raises `RuntimeError`.

    >>> while_loop(lambda x: x < 100, lambda x: 3 * x, 1.0)
    np.float64(243.0)
    """
    require_functions("while_loop", cond_fun, body_fun)
    carry = Carry("while_loop", init_val)
    allowed = [] if max_steps is None else [integer_scalar(max_steps, "max_steps")]
    count = len(carry.start)

    def holds(state: list[Operand]) -> Operand:
        returned = call_on_copies(cond_fun, read_only=[carry.tree(state[:count])])
        return truth(returned, f"the result of {name_of(cond_fun)}, the condition of while_loop,")

    def step(state: list[Operand]) -> list[Operand]:
        remaining = [Term(x) for x in state[count:]]
        for steps in remaining:
            message = "while_loop took max_steps steps and its condition still holds"
            check((steps > 0).operand, RuntimeError, f"{message}. Fix the loop or allow more.")
        value = call_on_copies(body_fun, carry.tree(state[:count]))
        return carry.operands(value) + [(steps - 1).operand for steps in remaining]

    loop = functools.partial(control.while_loop, holds, step, is_users=not tracing.is_in_solver)
    results = carry.run(lambda start: loop(start + allowed))
    return carry.tree(results[:count])


def _common_length(stacks: list[Operand], template: Template, length: int | None) -> int:
    paths = template.structure.paths("xs")
    for k, leaf in template.statics.items():
        raise TracingError(
            f"{current_source()}: scan cannot loop over {paths[k]}, which is a "
            f"{type(leaf).__name__}. Make it an array, or let the function close over it."
        )
    lengths = {} if length is None else {"length is": operator.index(length)}
    for x, path in zip(stacks, paths, strict=True):
        if not x.shape:
            raise ValueError(
                f"{current_source()}: scan cannot loop over {path}, which is {type_of(x)}. A list "
                "is a tree here, so convert a list of numbers with np.array."
            )
        lengths[f"{path} has"] = x.shape[0]
    if len(set(lengths.values())) != 1 or min(lengths.values()) < 0:
        found = ", ".join(f"{name} {value}" for name, value in lengths.items())
        raise ValueError(
            f"{current_source()}: scan needs one number of steps, which is not negative, but "
            f"{found or 'neither xs nor length gives any'}."
        )
    return next(iter(lengths.values()))
