"""SciPy's objects with traced contents, and calls of its own objects with traced arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn, dataclass_transform

import numpy as np

from .. import tree
from ..frontend.numpy.support import owned
from ..frontend.rewriter.numpy_calls import call_library
from ..frontend.tracer import TracedArray
from ..frontend.tracer.conversion import holds_tracer
from ..frontend.tracer.errors import located, refusal
from ..frontend.tracer.fields import TracedFields
from ..frontend.tracer.overrides import Function, name_of, overrides
from ..frontend.tracer.ownership import is_own, mirrored, with_current
from ..frontend.tracer.state import state
from ..ir import current_trace

STATIC = {"static": True}
"""The metadata of a field that holds no arrays."""

_OPERATORS = ("__call__", "__getitem__", "__mul__", "__pow__")
_converters: dict[type, Callable[[Any], Any]] = {}


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,))
class TracedObject(TracedFields):
    """Has the methods of SciPy's class `kind`. A transform's result is of that class itself."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        cls.__setattr__ = _refuse_assignment  # type: ignore[method-assign]
        tree.register(cls, _flatten, _unflatten)

    def _plain(self) -> Any:
        """SciPy's object, once the fields are plain arrays."""
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # for `isinstance`
        return self.kind

    def __repr__(self) -> str:
        return f"<traced {self.kind.__name__}>"

    def __getattr__(self, name: str) -> Any:
        if name == "kind" or name.startswith("__"):
            raise AttributeError(name)
        if not name.startswith("_") and not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        raise refusal(
            f"{name_of(self.kind)}.{name} is not supported with traced values. Write that step "
            "with NumPy, or call it through pure_callback with a rule of your own."
        )

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self

    __copy__ = __deepcopy__


def _refuse_assignment(self: Any, name: str, value: Any) -> NoReturn:
    raise refusal(
        f"{name_of(self.kind)}.{name} cannot be set when the object holds traced values. Make a "
        "new one."
    )


def _flatten(node: Any) -> tuple[list[Any], Any]:
    fields = dataclasses.fields(type(node))
    static = tuple((each.name, getattr(node, each.name)) for each in fields if each.metadata)
    return [getattr(node, each.name) for each in fields if not each.metadata], (type(node), static)


def _unflatten(metadata: Any, children: list[Any]) -> Any:
    kind, static = metadata
    names = [each.name for each in dataclasses.fields(kind) if not each.metadata]
    node = kind(**dict(zip(names, children, strict=True)), **dict(static))
    is_result = current_trace() is None and isinstance(children[0], np.ndarray)
    return node._plain() if is_result else node


def replaced(node: Any, **changes: Any) -> Any:
    """`dataclasses.replace`, which would ask `__class__`."""
    return type(node)(**vars(node) | changes)


def shared(value: Any) -> Any:
    """An array that SciPy's object would keep without a copy, so that it sees later writes."""
    if type(value) is np.ndarray and is_own(value):
        return mirrored(value)
    return value if isinstance(value, TracedArray) else owned(value)


def as_stand_in(value: Any) -> Any:
    """What stands for one of SciPy's objects. A subclass may differ, and so stays as it is."""
    convert = _converters.get(type(value))
    return value if convert is None else convert(value)


def stands_for(stand_in: type, *kinds: type) -> Callable[[Function], Function]:
    """Register what converts objects of these classes when a method gets a traced argument."""

    def register(convert: Function) -> Function:
        _converters.update(dict.fromkeys(kinds, convert))
        for name in vars(stand_in):
            if name in _OPERATORS or not name.startswith("_"):
                methods = filter(callable, [getattr(kind, name, None) for kind in kinds])
                overrides(*methods, when="called")(_call_method)
        return convert

    return register


def _call_method(method: Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = with_current((args, kwargs))
    if not holds_tracer([owner, *args, *kwargs.values()]):
        return call_library(method, owner, *args, **kwargs)
    if not isinstance(traced := as_stand_in(owner), TracedFields):
        with state.having(library_function=type(owner)):
            return method(owner, *args, **kwargs)
    try:
        return getattr(traced, method.__name__)(*args, **kwargs)
    except (IndexError, TypeError, ValueError) as error:
        located(error)
        raise
