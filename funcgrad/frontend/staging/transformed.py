"""What a transform returns: a callable that still looks like the user's function."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, SupportsIndex

from ...ir import Source, current_source

Function = Callable[..., Any]


def name_of(fun: Function) -> str:
    return getattr(fun, "__name__", type(fun).__name__)


def definition_of(fun: Function) -> Source:
    code = getattr(inspect.unwrap(fun), "__code__", None)
    return current_source() if code is None else Source(code.co_filename, code.co_firstlineno)


class Wrapper:
    """Keeps a function's name, docstring, signature and attributes, binds, and pickles."""

    __name__: str
    __qualname__: str

    def __init__(self, transform: Function, fun: Function, **options: Any) -> None:
        """`transform(fun, **options)` is the public call that makes this object."""
        if not callable(fun):
            raise TypeError(
                f"{current_source()}: {transform.__name__} takes a function, but got a "
                f"{type(fun).__name__}. Write {transform.__name__}(f)(x), with f not yet called."
            )
        self.__name__ = self.__qualname__ = name_of(fun)
        functools.update_wrapper(self, fun, updated=())  # type: ignore[arg-type]
        if isinstance(fun, FunctionType | Wrapper):
            vars(self).update(self._users_attributes(fun))
        self._transform, self._fun, self._options = transform, fun, options

    @classmethod
    def _users_attributes(cls, fun: object) -> dict[str, Any]:
        """Those such as `terminal`, which `solve_ivp` reads from an event."""
        pairs = vars(fun).items()
        return {name: x for name, x in pairs if not name.startswith("_") and not hasattr(cls, name)}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        """What was set after the transform made this object, and must be pickled with it."""
        pairs = self._users_attributes(self).items()
        return {name: x for name, x in pairs if getattr(self._fun, name, self) is not x}

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)
        elif isinstance(state.content, Wrapper):  # a parcel that came by value
            # Shared, since it may hold bound methods. Python 3.13.0 can share only a new dict.
            self.__dict__ = state.content.__dict__ = dict(vars(state.content))

    def __reduce__(self) -> tuple[Any, ...]:
        """The function and its transforms, and nothing that was traced or compiled."""
        return (
            functools.partial(self._transform, **self._options),
            (self._fun,),
            self.__getstate__(),
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if _look_up(self.__module__, self.__qualname__) is not self:
            return self.__reduce__()
        # As a decorator it has taken the function's name, so pickle cannot save that function,
        # and must name this object. Yet cloudpickle must not name what is in `__main__`. So each
        # is given two functions to treat in its own way: the first shows which way that was, and
        # the second has the definition, which comes later because it may refer to this object.
        if operator.index(protocol) < 4:  # which cannot name an attribute
            return self.__qualname__
        return _found_or_blank, (type(self), self._label), self._parcel

    @property
    def _label(self) -> Function:
        return self._carrier("_label", None)

    @property
    def _parcel(self) -> Function:
        return self._carrier("_parcel", _Definition(self))

    def _carrier(self, attribute: str, content: Any) -> Function:
        """A function that seems to be defined as this attribute, the same one every time."""

        def carrier() -> None: ...

        carrier.__module__, carrier.__name__ = self.__module__, self.__name__
        carrier.__qualname__ = f"{self.__qualname__}.{attribute}"
        vars(carrier)["content"] = content
        return vars(self).setdefault(attribute, carrier)

    def __repr__(self) -> str:
        inner = repr(self._fun) if isinstance(self._fun, Wrapper) else name_of(self._fun)
        return f"{self._transform.__name__}({inner})"


class _Definition:
    """Unpickles as a new wrapper like the given one."""

    def __init__(self, wrapper: Wrapper) -> None:
        self._wrapper = wrapper

    def __reduce__(self) -> tuple[Any, ...]:
        return self._wrapper.__reduce__()


def _look_up(module: str, qualified_name: str) -> Any:
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _found_or_blank(kind: type[Wrapper], label: Function) -> Wrapper:
    """The owner of a label that came by name, or else a wrapper for `__setstate__` to fill."""
    owner = label.__qualname__.rpartition(".")[0]
    if _look_up(label.__module__, label.__qualname__) is label:
        return _look_up(label.__module__, owner)
    blank = object.__new__(kind)
    blank.__module__, blank.__name__, blank.__qualname__ = label.__module__, label.__name__, owner
    return blank


class _Method(functools.partial[Any]):
    """A wrapper bound to an instance. Unlike a bound method, it binds `lower` and its kin too."""

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            return getattr(self.func, name)
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(getattr(self.func, name), *self.args)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__


class Transformed(Wrapper):
    """Runs `apply(fun, args, kwargs, **options)` when called."""

    def __init__(self, transform: Function, apply: Function, fun: Function, **options: Any) -> None:
        super().__init__(transform, fun, **options)
        self._apply = apply

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(self._fun, args, kwargs, **self._options)
