"""How a call of one of `scipy.sparse`'s functions reaches its override."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from ...frontend.rewriter.numpy_calls import call_library, with_known_ints
from ...frontend.tracer.conversion import holds_tracer
from ...frontend.tracer.errors import located, refusal
from ...frontend.tracer.overrides import OVERRIDES, Function, name_of, overrides
from ...frontend.tracer.ownership import with_current
from ...frontend.tracer.sparse.sharing import note_lent, shares_entries
from ...frontend.tracer.sparse.stored import FIX
from .._solver_calls import SUPPORTED

F = TypeVar("F", bound=Function)


def _register(functions: Any, override: Function) -> None:
    @overrides(*functions, when="called")
    def call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = with_current((args, kwargs))
        args, kwargs = with_known_ints(args), {k: with_known_ints(x) for k, x in kwargs.items()}
        if not holds_tracer([*args, *kwargs.values()]):
            result = call_library(function, *args, **kwargs)
            if args and result is not args[0] and shares_entries(result, args[0]):
                note_lent(result, args[0])
            return result
        try:
            return override(function, *args, **kwargs)
        except (IndexError, TypeError, ValueError) as error:
            located(error)
            raise


def sparse_override(*functions: Function) -> Callable[[F], F]:
    """Register a function for calls with a traced argument. It gets SciPy's function first."""

    def register(override: F) -> F:
        _register(functions, override)
        SUPPORTED.extend(functions)
        return override

    return register


def refuse_the_rest(*modules: ModuleType) -> None:
    def refuse(function: Function, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal(f"{name_of(function)} is not supported with traced values. {FIX}")

    taken = {id(each.target) for each in OVERRIDES.values()}
    for module in modules:
        names = [x for x in module.__all__ if not x.startswith(("is", "rand"))]
        members = [vars(module).get(name) for name in names]
        _register([x for x in members if inspect.isroutine(x) and id(x) not in taken], refuse)
