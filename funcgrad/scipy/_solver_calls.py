"""How a call of one of SciPy's solvers reaches its override, and how that calls SciPy."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

import numpy as np

from .. import tree
from ..api.callback import pure_callback
from ..frontend.guards.accesses import note_attribute
from ..frontend.numpy.support import require
from ..frontend.rewriter import rewritten
from ..frontend.staging.closure import Closure, convert_closure
from ..frontend.tracer import TracedArray
from ..frontend.tracer.conversion import as_traced, holds_tracer
from ..frontend.tracer.errors import refusal
from ..frontend.tracer.overrides import Function, name_of, overrides
from ..frontend.tracer.ownership import with_current
from ..frontend.tracer.sparse import as_traced_sparse, is_any_sparse
from ..ir import Trace, TracingError
from ..ir.dtypes import is_complex
from ..solvers.support import compiled

F = TypeVar("F", bound=Function)

SUPPORTED: list[Function] = []


class _MetTracer(BaseException):
    """Ends a plain run. It is no `Exception`, which the user's function might catch."""


def _stop(*_: Any) -> NoReturn:
    raise _MetTracer


class _Lacking(TracingError):  # noqa: N818
    """A solver or an option is not supported on traced values."""


class _Watched:
    """Stands for the user's function while SciPy runs, attributes and signature included."""

    def __init__(self, fun: Function, on_tracer: Function) -> None:
        self.__wrapped__, self._on_tracer = fun, on_tracer

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = rewritten(self.__wrapped__)(*args, **kwargs)
        return self._on_tracer(result) if _is_traced(result) else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        note_attribute(self.__wrapped__, name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:  # for SciPy's `workers`
        return _Watched, (self.__wrapped__, self._on_tracer)


def _is_traced(value: Any) -> bool:
    # The bounds of a `Bounds` are its attributes.
    parts = [x for leaf in tree.leaves(value) for x in (leaf, *_bounds_in(leaf))]
    return holds_tracer(parts)


def _bounds_in(leaf: Any) -> list[Any]:
    is_scipys = type(leaf).__module__.startswith("scipy.optimize")
    return [getattr(leaf, name, None) for name in ("lb", "ub")] if is_scipys else []


def _run(solver: Function, call: inspect.BoundArguments, on_tracer: Function) -> Any:
    """Call SciPy itself. `on_tracer` gets each result of the user's functions that is traced."""

    def watching(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(watching, value))
        if type(value) is dict:
            return {key: watching(item) for key, item in value.items()}
        is_function = callable(value) and not isinstance(value, type)
        return _Watched(value, on_tracer) if is_function else value

    watched = call.signature.bind(*call.args, **call.kwargs)
    for name, value in call.arguments.items():
        if name not in ("args", "kwargs", "workers"):  # these are only passed on
            watched.arguments[name] = watching(value)
    return solver(*watched.args, **watched.kwargs)


def _released(result: Any) -> Any:
    return tree.map(lambda x: np.array(x)[()] if isinstance(x, TracedArray) else x, result)


def _route(solvers: Iterable[Function], traced: Function) -> None:
    """Send to `traced(solver, arguments)` those calls of the solvers that involve a traced value.

    Often only a closure holds one, which shows when the function runs.
    """

    @overrides(*solvers, when="called")
    def call(solver: Function, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = with_current((args, kwargs))
        bound = inspect.signature(solver).bind(*args, **kwargs)
        if not _is_traced([args, kwargs]):
            with contextlib.suppress(_MetTracer, TracingError), Trace(on_bind=_stop):
                return _run(solver, bound, _stop)
        try:
            return traced(solver, bound)
        except _Lacking:
            # SciPy can still do it, if the values are known and no derivative is lost.
            with contextlib.suppress(TracingError):
                return _run(
                    solver, bound.signature.bind(*_released(args), **_released(kwargs)), _released
                )
            raise


def solver_override(*solvers: Function) -> Callable[[F], F]:
    """Register a function for those calls of the solvers that involve a traced value.

    It gets the solver, and then by keyword each argument that it names, with SciPy's defaults.
    Its own `**options` get the solver's other arguments. Without them, those are refused.
    """

    def register(override: F) -> F:
        own = inspect.signature(override).parameters
        takes_more = any(each.kind is each.VAR_KEYWORD for each in own.values())

        def call(solver: Function, bound: inspect.BoundArguments) -> Any:
            given: dict[str, Any] = {}
            for name, parameter in bound.signature.parameters.items():
                value = bound.arguments.get(name, parameter.default)
                if parameter.kind is parameter.VAR_KEYWORD:
                    given |= bound.arguments.get(name, {})
                elif name in own or not _is_default(value, parameter.default):
                    given[name] = value
            if not takes_more:
                refuse_options(solver, {name: True for name in given if name not in own})
            return override(solver, **given)

        _route(solvers, call)
        SUPPORTED.extend(solvers)
        return override

    return register


def _is_default(value: Any, default: Any) -> bool:
    is_simple = isinstance(value, int | float | str)
    return value is default or (is_simple and bool(value == default))


def refuse_options(solver: Function, options: Mapping[str, Any]) -> None:
    """Refuse the first of these options that is set."""
    for name, value in options.items():
        if value:
            raise refusal(
                f"{name_of(solver)} does not support {name} when its problem depends on a traced "
                "value. Leave it out, or call the solver through custom_root or pure_callback.",
                _Lacking,
            )


def refuse_others(solvers: Iterable[Function], instead: str) -> None:
    """Let these solvers run on plain problems, and refuse them by name on traced ones."""

    def refuse(solver: Function, _: Any) -> NoReturn:
        raise refusal(
            f"{name_of(solver)} is not supported when its problem depends on a traced value. Use "
            f"{instead}, or call it through pure_callback with a rule of your own.",
            _Lacking,
        )

    _route(solvers, refuse)


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def real_array(solver: Function, value: Any) -> Any:
    """An argument or a function's result as a traced array of float64."""
    array = as_traced(as_traced_sparse(value).toarray() if is_any_sparse(value) else value)
    refuse_options(solver, {"complex numbers": is_complex(array.dtype)})
    return array.astype(np.float64)


def without_writing(solver: Function, fun: Function, x: Any) -> Any:
    """`fun(x)`, for a solver that lends its own vector, so that a write would steer it."""
    before = x.storage.value, x.copy()
    result = fun(x)
    if x.storage.value is not before[0]:
        message = (
            f"the function that {name_of(solver)} calls has changed its argument in place, which "
            "would change the solver's own state. Change a copy, as in y = np.maximum(y, 0)."
        )
        require(~(abs(x - before[1]) > 0), TracingError, message)
    return result


def traced_function(
    solver: Function, fun: Function, args: Iterable[Any], *examples: Any, **kwargs: Any
) -> Closure:
    """The user's `fun(*examples, *args, **kwargs)`, whose result is one array of float64."""

    def call(*given: Any) -> Any:
        return real_array(solver, rewritten(fun)(*given, *args, **kwargs))

    call.__name__ = getattr(fun, "__name__", "the function")
    return convert_closure(solver.__name__, call, *examples)


@dataclasses.dataclass(frozen=True)
class _Fixed:
    """A leaf that reaches a callback as it is."""

    value: Any = dataclasses.field(metadata={"static": True})


def as_options(options: Any) -> Any:
    """A tree of SciPy's options in which only the arrays are operands, for `in_scipy`."""

    def marked(x: Any) -> Any:
        return x if isinstance(x, TracedArray | np.ndarray | Closure) else _Fixed(x)

    return tree.map(marked, options, is_leaf=lambda x: isinstance(x, Closure))


def in_scipy(run: Function, result_like: Any, data: Any) -> Any:
    """Call `run(data)` on plain values when the program runs. Closures become plain functions."""

    def is_whole(x: Any) -> bool:
        return isinstance(x, Closure | _Fixed)

    def plain(data: Any) -> Any:
        return run(tree.map(lambda x: x.value if type(x) is _Fixed else x, data, is_leaf=is_whole))

    ready = tree.map(lambda x: compiled(x) if type(x) is Closure else x, data, is_leaf=is_whole)
    return pure_callback(plain, result_like, ready)
