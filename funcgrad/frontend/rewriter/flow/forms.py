"""The form that a list's items must share, so that a column of an array can hold each part."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....ir import ArrayType
from ...tracer.array import choices_of, is_weak
from ...tracer.conversion import result_dtype
from ...tracer.labelled import PackedItems, StandIn
from ...tracer.mixed_numbers import Choices, wraps_soon
from . import values as v


class UnlikeItemsError(Exception):
    """The items of a list differ in more than their numbers."""


@dataclass(frozen=True)
class Column:
    """What one number or array of each item is."""

    type: ArrayType
    choices: Choices
    weak: bool = False
    is_list: bool = False  # of numbers, or of such lists
    narrow: np.dtype[Any] | None = None  # that of an item, if `np.array` of them all is wider

    @property
    def may_be_array(self) -> bool:
        """Even at rank 0, an array may change while the list holds it."""
        return np.ndarray in self.choices.kinds

    @property
    def promotable(self) -> Any:
        """What NumPy's arithmetic promotes as it would an item."""
        if self.narrow is not None:
            return self.narrow
        return self.type.dtype.type(0).item() if self.weak else self.type.dtype


Form = Any  # a `Column`, or a tuple of forms


def form_of(item: Any) -> Form:
    item = raw(item)
    if isinstance(item, tuple) and v.is_immutable(item):
        return tuple.__new__(type(item), map(form_of, item))
    if v.is_number(item) or v.is_array(item):
        array = item if hasattr(item, "dtype") else np.asarray(item)
        return Column(ArrayType(array.shape, array.dtype), choices_of(item), is_weak(item))
    if type(item) is list and item:
        inner, (least, most) = form_of_list(item), bounds_of(item)
        if isinstance(inner, Column) and least == most and (inner.is_list or not inner.type.shape):
            type_ = inner.type._replace(shape=(most, *inner.type.shape))
            return replace(inner, type=type_, is_list=True)
    raise UnlikeItemsError


def common_form(forms: Iterable[Form]) -> Form:
    """The form that holds all of these. That of a list with no items is `None`."""
    first, *others = list(dict.fromkeys(x for x in forms if x is not None)) or [None]
    if not others:
        return first
    if all(type(x) is type(first) for x in others):
        if isinstance(first, tuple) and all(len(x) == len(first) for x in others):
            return tuple.__new__(type(first), map(common_form, zip(first, *others, strict=True)))
        kinds = {(x.type.shape, x.is_list) for x in (first, *others) if isinstance(x, Column)}
        if len(kinds) == 1 and (first.is_list or not first.type.shape):
            return _common_column([first, *others])
    raise UnlikeItemsError


def _common_column(columns: list[Column]) -> Column:
    wide = result_dtype(*(x.type.dtype for x in columns))
    narrow = result_dtype(*(x.promotable for x in columns))
    if narrow != wide and wraps_soon(narrow):
        raise UnlikeItemsError
    type_, weak = columns[0].type._replace(dtype=wide), all(x.weak for x in columns)
    choices = Choices.union([x.choices for x in columns], narrow)
    return Column(type_, choices, weak, columns[0].is_list, None if narrow == wide else narrow)


def form_of_list(items: list[Any]) -> Form:
    return common_form(x.form if isinstance(x, PackedItems) else form_of(x) for x in items)


def bounds_of(items: list[Any]) -> tuple[int, int]:
    """The least and the greatest length that the list may have."""
    if not is_packed(items):
        return len(items), len(items)
    return items[0].least + len(items) - 1, items[0].most + len(items) - 1


def flat(tree: Any) -> list[Any]:
    """The leaves of an item or of a form."""
    return [x for part in tree for x in flat(part)] if isinstance(tree, tuple) else [tree]


def is_packed(items: Any) -> bool:
    return type(items) is list and bool(items) and isinstance(items[0], PackedItems)


def raw(value: Any) -> Any:
    """The list that a `TracedList` stands for, or else the value."""
    is_traced_list = isinstance(value, StandIn) and value.plain_type is list
    return value.items if is_traced_list else value
