"""What a transform returns: a callable that still looks like the user's function."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..ir import current_source

Function = Callable[..., Any]


def name_of(fun: Function) -> str:
    return getattr(fun, "__name__", type(fun).__name__)


class Wrapper:
    """Keeps a function's name, docstring and signature, binds as a method, and pickles."""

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
        self._transform, self._fun, self._options = transform, fun, options

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)  # type: ignore[arg-type]

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator it has taken the function's name, by which pickle would look for that.
        found: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__
        return functools.partial(self._transform, **self._options), (self._fun,)

    def __repr__(self) -> str:
        inner = repr(self._fun) if isinstance(self._fun, Wrapper) else name_of(self._fun)
        return f"{self._transform.__name__}({inner})"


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
