"""Lists whose length, or the place written in them, only the run will know.

Such a list holds one `Rows` in place of its items, and the hooks give a `TracedList` in its place.
Since `Rows` never change, a region undoes a write to the list as it would for any other.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .... import primitives as p
from ....ir import ArrayType, Failure, Operand, bind
from ....primitives.check import check_p
from ...bounded.listed import first_rows
from ...guards.accesses import note_load
from ...tracer.array import TracedArray
from ...tracer.choices import chosen
from ...tracer.conversion import as_traced, new_array, operand_as, to_operand
from ...tracer.errors import refusal
from ...tracer.labelled import PackedItems, StandIn
from ...tracer.narrow_floats import wide_if_rounded
from ...tracer.paths import note_copy
from ...tracer.python_numbers import declare_range
from ...tracer.storage import Storage
from . import values as v
from .forms import (
    Column,
    Form,
    UnlikeItemsError,
    bounds_of,
    common_form,
    flat,
    form_of,
    form_of_list,
    is_packed,
    raw,
)
from .iterators import Count, python_int

Reader = Callable[[Storage], Operand]


def is_copy(items: Any) -> bool:
    """Whether it only has the items of the list that the plain call would hold."""
    return type(items) is FrozenList or (is_packed(items) and items[0].is_copy)


def _note_copies(items: Iterable[Any]) -> None:
    """The lists among these items are becoming rows, which would miss a later write to them."""
    for inner in (raw(leaf) for item in items for leaf in flat(item)):
        if type(inner) is list:
            note_copy(inner)
            _note_copies(inner)


def storages_in(items: Iterable[Any]) -> list[Storage]:
    """Those whose later changes the list would show."""
    leaves = [x for item in items for x in (item.columns if type(item) is Rows else flat(item))]
    return [x if isinstance(x, Storage) else v.traced(x).storage for x in leaves if _is_shared(x)]


def _is_shared(leaf: Any) -> bool:
    return isinstance(leaf, Storage) or v.is_array(leaf)


def column(operand: Operand, sources: Iterable[Storage] = ()) -> Storage:
    storage = Storage(operand)
    storage.is_argument = True  # an item that is read from it is a copy, so a write would be lost
    for source in sources:
        for other in (source, *(source.aliases or ())):
            if not other.is_argument:
                storage.may_be(other)
    return storage


@dataclass(frozen=True, eq=False)
class Rows(PackedItems):
    """The first `count` rows of the columns. `least` and `most` bound the count."""

    form: Form
    columns: tuple[Storage, ...]
    count: Count
    least: int
    most: int
    when_full: Failure | None = None  # if `most` is only a guess
    is_copy: bool = False

    @staticmethod
    def of(items: list[Any], form: Form, room: int = 0, as_of: Any = lambda x: x) -> Rows:
        """The items of a list, packed or not, in this form and with at least this much room."""
        rows = items[0] if is_packed(items) else None
        is_guessed = rows is not None and rows.when_full is not None  # so each append is checked
        room = max(room, 0 if is_guessed else bounds_of(items)[1], rows.room if rows else 0)
        if rows is None:
            parts = list(zip(*map(flat, items), strict=True)) or [()] * len(flat(form))
            stacks = [[_numeric(as_of(x)) for x in part] for part in parts]
            sources = [storages_in(part) for part in parts]
            rows = Rows(form, (), len(items), len(items), len(items))
        else:
            stacks, sources = (
                [as_of(TracedArray(x)) for x in rows.columns],
                [[x] for x in rows.columns],
            )
        columns = map(column, map(_padded, stacks, flat(form), [room] * len(stacks)), sources)
        rows = replace(rows, form=form, columns=tuple(columns))
        for item in items[1:] if is_packed(items) else ():
            rows = rows.appended(item, as_of)
        return rows

    @property
    def room(self) -> int:
        return next(
            (x.shape[0] for x in (y.read().value for y in self.columns) if x is not None), 0
        )

    def __eq__(self, other: object) -> bool:
        raise refusal("lists that a loop has filled are compared inside other containers.")

    __hash__ = object.__hash__

    def standing_for(self, items: list[Any]) -> TracedList:
        return TracedList(items)

    def appended(self, item: Any, as_of: Any = lambda x: x) -> Rows:
        if self.when_full is not None:
            bind(check_p, to_operand(np.less(self.count, self.room)), failure=self.when_full)
        longer = replace(self, least=self.least + 1, most=self.most + 1)
        count = python_int(np.add(self.count, 1)) if type(self.count) is not int else self.count + 1
        return replace(longer, count=count).assigned(self.count, item, as_of)

    def assigned(self, index: Count, item: Any, as_of: Any = lambda x: x) -> Rows:
        """With an index that is in bounds."""
        columns = []
        for old, leaf in zip(self.columns, flat(item), strict=True):
            base = old.value
            values = operand_as(_numeric(as_of(leaf)), base.dtype)
            written = p.scatter(base, values, [to_operand(index)], (0,), "set")
            columns.append(column(written, [old, *storages_in([leaf])]))
        return replace(self, columns=tuple(columns))

    def item(self, index: Count) -> Any:
        """With an index that is in bounds."""
        columns = iter(self.columns)

        def fill(form: Form) -> Any:
            if isinstance(form, tuple):
                return tuple.__new__(type(form), map(fill, form))
            storage = next(columns)
            operand = p.gather(storage.value, [to_operand(index)], (0,))
            if form.is_list:
                count, *rest = form.type.shape
                type_ = ArrayType(tuple(rest), operand.dtype)
                inner = replace(form, type=type_, is_list=bool(rest))
                return TracedList(
                    [Rows(inner, (column(operand),), count, count, count, None, True)]
                )
            if form.choices.kinds == {np.ndarray}:
                return chosen(TracedArray(column(operand, [storage])))
            number = TracedArray.holding(operand)
            number.weak = form.weak or form.narrow is not None
            if form.narrow is not None:
                number = TracedArray.holding(operand_as(number, form.narrow))
                number.wide = wide_if_rounded(operand, number.operand)
            number.choices = form.choices
            return number

        return fill(self.form)

    def position(self, index: Any) -> Count:
        """Python's rule for an index, and its error."""
        if type(self.count) is int and not isinstance(index, TracedArray):
            return range(self.count)[index] if -self.count <= index < self.count else _raise()
        index = python_int(index) if isinstance(index, TracedArray) else operator.index(index)
        wrapped = np.where(np.less(index, 0), np.add(index, self.count), index)[()]
        holds = (wrapped >= 0) & (wrapped < self.count)
        p.check(to_operand(holds), IndexError, "list index out of range")
        return python_int(wrapped)


def _numeric(leaf: Any) -> Any:
    """A list of numbers as an array."""
    if is_packed(raw(leaf)):
        return TracedList(raw(leaf)).array()
    return as_traced([_numeric(x) for x in leaf]) if type(leaf) is list else leaf


def _raise() -> Any:
    raise IndexError("list index out of range")


def _padded(stack: Any, form: Column, room: int) -> Operand:
    zeros = p.zeros(ArrayType((room, *form.type.shape), form.type.dtype))
    if not len(stack):
        return zeros
    operand = operand_as(as_traced(stack), form.type.dtype)
    if len(stack) == room:
        return operand
    return p.update_window(zeros, operand, tuple(map(range, operand.shape)))


class TracedList(StandIn):
    """Stands for a list that holds `Rows`. For other uses than these, it unpacks the list."""

    plain_type = list

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def sources(self) -> list[Any]:
        return [self.items]

    def _rows(self, new: Sequence[Any] = (), extra: int = 0) -> Rows:
        """As of now, with a form that the new items fit, and room for `extra` more."""
        note_load(self.items)
        try:
            form = common_form([form_of_list(self.items), *map(form_of, new)])
        except UnlikeItemsError:
            raise refusal(
                "the items of a list that a loop fills must be numbers, arrays or tuples, all of "
                "one shape."
            ) from None
        is_guessed = is_packed(self.items) and self.items[0].when_full is not None
        return Rows.of(self.items, form, 0 if is_guessed else bounds_of(self.items)[1] + extra)

    def _store(self, rows: Rows, *new: Any) -> None:
        if rows.is_copy:
            raise refusal("this changes a list inside a list that a loop has filled.")
        _note_copies([*self.items, *new])
        self.items[:] = [rows]

    def unpacked(self) -> list[Any]:
        """The list with its items in it again. Their number has to be known."""
        if is_packed(self.items):
            rows = self._rows()
            items = [rows.item(k) for k in range(int(rows.count))]
            if rows.is_copy:
                return FrozenList(items)
            self.items[:] = items
        return self.items

    def length(self) -> Count:
        note_load(self.items)
        if not is_packed(self.items):
            return len(self.items)
        rows = self._rows()
        if type(rows.count) is int:
            return rows.count
        # A variable of its own, since variants with other rooms may share the count.
        count = python_int(np.minimum(rows.count, rows.room))
        declare_range(to_operand(count), 0, rows.room)  # for `np.arange(len(items))`
        return count

    def array(self) -> TracedArray:
        rows = self._rows()
        if not all(isinstance(x, Column) for x in (rows.form if len(rows.columns) > 1 else ())):
            return as_traced(self.unpacked())
        columns = [new_array(x.value) for x in rows.columns]
        whole: Any = np.stack(columns, axis=1) if isinstance(rows.form, tuple) else columns[0]
        return first_rows(whole, rows.count)

    def append(self, item: Any) -> None:
        if is_packed(self.items):
            self._store(self._rows([item], 1).appended(item), item)
        else:
            self.items.append(item)

    def extend(self, items: Iterable[Any]) -> None:
        for item in list(items):
            self.append(item)

    def pop(self, index: Any = -1) -> Any:
        if type(index) is not int or index != -1:
            return self.unpacked().pop(index)
        rows = self._rows()
        last = rows.position(-1)
        self._store(replace(rows, count=last, least=rows.least - 1, most=rows.most - 1))
        return rows.item(last)

    def copy(self) -> Any:
        return TracedList([replace(self._rows(), is_copy=False)])

    __copy__ = copy

    def __getitem__(self, key: Any) -> Any:
        if not is_packed(self.items):
            return self.items[key]
        rows = self._rows()
        if not isinstance(key, slice):
            return rows.item(rows.position(key))
        if type(rows.count) is not int or len(rows.columns) > 1:
            return self.unpacked()[key]
        part = TracedArray(rows.columns[0])[: rows.count][key]
        count = len(part)
        return TracedList(
            [Rows(rows.form, (column(part.operand, rows.columns),), count, count, count)]
        )

    def __setitem__(self, key: Any, item: Any) -> None:
        if isinstance(key, slice):
            self.unpacked()[key] = item
        else:
            rows = self._rows([item])
            self._store(rows.assigned(rows.position(key), item), item)

    def __iadd__(self, items: Any) -> Any:
        self.extend(items)
        return self

    def __add__(self, other: Any) -> Any:
        return self.unpacked() + raw_items(other)

    def __radd__(self, other: Any) -> Any:
        return other + self.unpacked()

    def __eq__(self, other: object) -> bool:
        return self.unpacked() == raw_items(other)

    __hash__ = None  # type: ignore[assignment]

    def __len__(self) -> int:
        return int(self.length())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.unpacked())

    def __repr__(self) -> str:
        return repr(self.unpacked())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        return getattr(self.unpacked(), name)


MutableSequence.register(TracedList)  # for `match`


class FrozenList(list[Any]):
    """The items of a list's copy, to which a write would be lost."""

    plain_type = list

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise refusal("this changes a list inside a list that a loop fills or goes through.")

    __setitem__ = clear = insert = pop = remove = reverse = sort = _refuse
    __delitem__ = __iadd__ = __imul__ = append = extend = _refuse


def raw_items(value: Any) -> Any:
    return TracedList(raw(value)).unpacked() if is_packed(raw(value)) else raw(value)


def length_of(items: Sequence[Any]) -> Count:
    return TracedList(items).length() if is_packed(items) else len(items)  # type: ignore[arg-type]
