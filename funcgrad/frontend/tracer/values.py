"""What Python may learn about the value of a traced array."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator

from ...ir import (
    Equation,
    Operand,
    TracingError,
    UnknownValueError,
    Var,
    has_derivative,
    require_live,
    value_of,
)
from ...ir.source import is_users_file
from ...primitives import Term
from ...primitives.linear import stop_gradient_p
from .constants import Constant
from .errors import WITHOUT_VALUES, refusal
from .overrides import name_of
from .paths import current_path
from .state import state


def known_value(operand: Operand, use: str, fix: str) -> Constant:
    """The value, for a use that has no derivative."""
    try:
        return value_of(operand)
    except UnknownValueError:
        raise refusal(
            f"{use} needs the value of a traced array, which is not known {WITHOUT_VALUES}. {fix}"
        ) from None


def value_if_known(operand: Operand) -> Constant | None:
    """The value or, if only the run will know it, `None`. Then `jit` does not specialise."""
    path = current_path()
    if path is None or not path.numbering.is_unknown(operand):
        with contextlib.suppress(UnknownValueError):
            return value_of(operand)
    return None


def value_if_visible(operand: Operand) -> Constant | None:
    """Like `value_if_known`, but `None` too where asking would make `jit` specialise."""
    path = current_path()
    return (
        None if path is not None and path.numbering.is_unknown(operand) else visible_value(operand)
    )


def decide(condition: Operand) -> bool:
    """Which way Python branches on a traced value of one element.

    If only the run will know, this is one way, and the function is run again for the other.
    """
    if isinstance(condition, Var):
        require_live(condition)
        if has_derivative(condition.dtype):  # `if x:` tests an equality, as `if x != 0:` does
            condition = (Term(condition) != 0).operand
    if (path := current_path()) is None:
        fix = "Use np.where(condition, a, b), and &, | and ~ for and, or and not."
        return bool(known_value(condition, "this condition", fix))
    value = value_if_known(condition)
    return path.decide(condition) if value is None else bool(value)


def released_value(operand: Operand, use: str) -> Constant:
    """The value, for a use that takes it out of the trace. No derivative may be lost by that."""
    place = "code that funcgrad cannot follow, such as a compiled library"
    if (name := running_library_function()) is not None:
        place = f"{name}, which funcgrad cannot follow"
    fix = (
        f"It has reached {place}. Write that step with NumPy, or call it through pure_callback "
        "with a rule of your own."
    )
    try:
        if isinstance(operand, Var):
            require_live(operand)
            if has_slope(operand):
                raise refusal(f"{use} would cut a traced value off from its derivative. {fix}")
        return known_value(operand, use, fix)
    except TracingError as error:
        if state.library_refusals is not None:
            state.library_refusals.append(error)
        raise


def running_library_function() -> str | None:
    """The name of the one that the user's code called, even if only a closure gave it a tracer."""
    if state.library_function is not None:
        return name_of(state.library_function)
    name, frame = None, inspect.currentframe()
    while frame is not None and not is_users_file(frame.f_code.co_filename):
        module = frame.f_globals.get("__name__", "")
        is_library = module.partition(".")[0] not in ("funcgrad", *sys.stdlib_module_names)
        function = frame.f_code.co_qualname.removesuffix(".__init__")
        if is_library and not function.startswith("_") and "<" not in function:
            name = f"{module.partition('._')[0]}.{function}"
        frame = frame.f_back
    return name


def has_slope(operand: Operand) -> bool:
    """Whether a derivative may pass through it."""
    return isinstance(operand, Var) and any(_inputs_behind(operand, _carries_derivative))


def visible_value(operand: Operand) -> Constant | None:
    """The value for display, unless it is unknown or asking would make `jit` specialise."""
    if isinstance(operand, Var):
        for var in _inputs_behind(operand, _is_pending):
            assert var.trace is not None
            origin = var.trace.origins.get(var)
            if origin is None or callable(origin) or visible_value(origin) is None:
                return None
    return value_of(operand)


def _carries_derivative(var: Var, producer: Equation | None) -> bool:
    return has_derivative(var.dtype) and (
        producer is None or producer.primitive is not stop_gradient_p
    )


def _is_pending(var: Var, _: Equation | None) -> bool:
    return var.trace is not None and var not in var.trace.values


def _inputs_behind(start: Var, follow: Callable[[Var, Equation | None], bool]) -> Iterator[Var]:
    """The inputs, of enclosing traces too, that are reached through variables to `follow`."""
    seen, stack = {start}, [start]
    while stack:
        var = stack.pop()
        assert var.trace is not None
        producer = var.trace.producer(var)
        if not follow(var, producer):
            continue
        origin = var.trace.origins.get(var)
        if producer is not None:
            earlier = {x for x in producer.operands if isinstance(x, Var)}
        elif isinstance(origin, Var) and var.trace.captures.get(origin) is var:
            earlier = {origin}
        else:
            yield var
            continue
        stack.extend(earlier - seen)
        seen |= earlier
