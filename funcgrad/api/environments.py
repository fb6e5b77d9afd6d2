"""Closure conversion: a function as what it was made from, with its data as arguments."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from .. import tree
from ..frontend.guards.libraries import is_users
from ..frontend.guards.log import ATOMS
from ..frontend.staging.transformed import Function

MOST_LEAVES = 256


class Environment(NamedTuple):
    """Functions whose `fixed` parts are the same objects differ only in their `data`."""

    definition: Hashable  # shared by all that one `def` or `lambda` makes
    fixed: list[Any]  # with `None` in the places of the data
    data: dict[int, Any]  # arrays, numbers and containers of them, by their places
    make: Callable[..., Function]  # from all the parts
    is_constant: bool = True  # whether the function will always have these parts

    def maker(self) -> Callable[[dict[int, Any]], Function]:
        """What makes the like function for other data. It does not hold on to these."""
        fixed, make = self.fixed, self.make
        return lambda data: make(*(data.get(k, x) for k, x in enumerate(fixed)))


def environment_of(fun: Function) -> Environment:
    if type(fun) is MethodType:  # which each `model.loss` makes anew
        return Environment(id(fun.__func__), [fun.__func__, fun.__self__], {}, MethodType)
    if type(fun) is functools.partial:
        make = functools.partial(_partial, len(fun.args))
        given = [*fun.args, *itertools.chain(*fun.keywords.items())]
        return _split(id(fun.func), [fun.func], given, make)
    if is_users(fun) and "<" in fun.__qualname__:
        variables = [cell.cell_contents for cell in fun.__closure__ or ()]
        defaults, keywords = fun.__defaults__ or (), fun.__kwdefaults__ or {}
        make = functools.partial(_function, len(defaults))
        parts = [*variables, *defaults, *itertools.chain(*keywords.items())]
        return _split(id(fun.__code__), [fun.__code__, fun.__globals__], parts, make)
    return Environment(id(fun), [fun], {}, lambda same: same)


def _split(
    definition: Hashable, code: list[Any], parts: Sequence[Any], make: Callable[..., Function]
) -> Environment:
    data = {k: x for k, x in enumerate(parts, len(code)) if _is_data(x)}
    fixed = [None if k in data else x for k, x in enumerate([*code, *parts])]
    return Environment(definition, fixed, data, make, is_constant=False)


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple | dict) and len(value) > MOST_LEAVES:
        return False
    leaves = tree.leaves(value)
    return len(leaves) <= MOST_LEAVES and all(map(is_plain, leaves))


def is_plain(leaf: Any) -> bool:
    return type(leaf) is np.ndarray or type(leaf) in ATOMS


def _partial(count: int, fun: Function, *given: Any) -> Function:
    return functools.partial(fun, *given[:count], **_keywords(given[count:]))


def _function(count: int, code: CodeType, scope: dict[str, Any], *parts: Any) -> Function:
    variables, given = parts[: len(code.co_freevars)], parts[len(code.co_freevars) :]
    fun = FunctionType(code, scope, None, given[:count], tuple(map(CellType, variables)))
    fun.__kwdefaults__ = _keywords(given[count:])
    return fun


def _keywords(names_and_values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names_and_values[::2], names_and_values[1::2], strict=True))
