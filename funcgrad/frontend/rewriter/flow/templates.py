"""What several states have in common, and the leaves in which they differ.

The leaves are what a branch gives and what a loop carries. States whose values differ in more than
numbers, such as `None` and a float, have no template, and are traced on separately.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ....ir import ArrayType, Operand, type_of
from ...bounded import Bounded, to_padded
from ...bounded.listed import require_rows
from ...guards import note_joined
from ...tracer.array import TracedArray, choices_of, is_weak
from ...tracer.choices import chosen, may_join, mixed_in
from ...tracer.conversion import from_operand, holds_tracer, operand_as, result_dtype, to_operand
from ...tracer.labelled import Labelled, TableContents
from ...tracer.narrow_floats import WIDE, may_keep_wide, wide_of
from ...tracer.ownership import current
from ...tracer.regions import Place
from ...tracer.storage import SPOILED, Contents, Storage
from . import forms, lists
from . import values as v
from .growth import LoopShape, Room, widest
from .iterators import LOST, Walk, python_int
from .leaves import Builder, Key, Leaf, find_peers
from .plan import FORGOTTEN, Plan
from .states import Logged, State, applied, is_nothing

_INDEX = ArrayType((), np.dtype(np.int64))

Node = Callable[[Builder], Any]


class MismatchError(Exception):
    """Its arguments are the way to a place, and the values there that cannot be one."""


def _constant(value: Any) -> Node:
    return lambda _: value


class Template:
    """For states at one block. Numbers in the `loose` slots become leaves even if they agree."""

    def __init__(
        self,
        plan: Plan,
        states: Sequence[State],
        loose: Container[int] = (),
        loop: LoopShape | None = None,
    ) -> None:
        self._plan, self._loop, self._rooms = id(plan), loop, set[Hashable]()
        self.states, self.block = list(states), states[0].block
        self.leaves: dict[Key, Leaf] = {}
        self.constants: list[Any] = []
        self._outer = [k for k, each in enumerate(states) if each.is_new is is_nothing]
        self._nodes: dict[Hashable, Node | None] = {}  # by the ids of the objects in each state
        self._opened: set[tuple[int, int]] = set()
        live = plan.graph.live[max(self.block, ~self.block)]
        self._slots = [
            self._node([each.slots[k] for each in states], (k,), is_loose=k in loose)
            if k in live or k == plan.total or k in plan.cells
            else _constant(FORGOTTEN)
            for k in range(len(plan.names))
        ]
        dead = {
            id(states[0].slots[k]) for k, is_ours in plan.cells.items() if is_ours and k not in live
        }
        places = {key: place for each in states for key, (place, _) in each.writes.items()}
        self._writes = [
            (place, self._place(place, is_dead=id(getattr(place, "owner", None)) in dead))
            for place in places.values()
            if not any(v.is_inside(place, each) for each in states if place.key in each.writes)
        ]
        find_peers(self.leaves.values())

    def build(
        self, operands: Mapping[Key, Operand], guard: Operand, *, is_inside: bool = False
    ) -> State:
        """The state that has these values for the leaves."""
        builder = Builder(operands)
        slots = tuple(node(builder) for node in self._slots)
        writes = {place.key: (place, node(builder)) for place, node in self._writes}
        made = {id(each) for each in builder.made.values()}
        return State(
            self.block, slots, guard, writes, (lambda x: id(x) in made) if is_inside else is_nothing
        )

    @property
    def signature(self) -> Hashable:
        """Equal for templates that build the same states."""
        leaves = (
            (key, leaf.weak, leaf.choices, frozenset(map(id, leaf.aliases)), frozenset(leaf.peers))
            for key, leaf in self.leaves.items()
        )
        written = (place.key for place, _ in self._writes)
        return frozenset(leaves), frozenset(written), frozenset(self._rooms)

    def _leaf(self, path: Any, type: ArrayType, read: Callable[[int], Operand]) -> Leaf:
        leaf = self.leaves[path, type] = Leaf((path, type), read)
        return leaf

    def _place(self, place: Place, *, is_dead: bool) -> Node:
        values, path = [each.read(place) for each in self.states], (place.key,)
        if is_dead:
            return _constant(FORGOTTEN)
        if isinstance(place, Walk):
            return _constant(values[0] if all(v.is_same(x, values[0]) for x in values) else LOST)
        if isinstance(place, Storage):
            return self._contents(place, values, path)
        if isinstance(place, Logged) and place.is_container:
            # Sets and deques are read as lists, but only a list can hold its items packed.
            if isinstance(place.owner, set):
                raise MismatchError(path, [place.owner])
            is_private = type(place.owner) is list and v.is_private(place.owner)
            return self._container(values, path, is_private=is_private)
        return self._node(values, path)

    def _contents(self, storage: Storage, contents: list[Contents], path: Any) -> Node:
        operands: list[Any] = [each.value for each in contents]
        if any(x is None for x in operands):
            return _constant(SPOILED)
        if all(x is operands[0] for x in operands) and v.is_outer(operands[0]):
            return _constant(contents[0])
        leaf = self._leaf(path, type_of(operands[0]), operands.__getitem__)
        leaf.spare = storage.read().value
        leaf.is_plain = all(contents[k].is_plain for k in self._outer)
        return lambda builder: Contents(builder.operands[leaf.key])

    def _node(self, values: list[Any], path: Any, *, is_loose: bool = False) -> Node:
        if any(x is FORGOTTEN for x in values):
            return _constant(FORGOTTEN)
        if any(type(x) is lists.TracedList for x in values):
            node = self._node([forms.raw(x) for x in values], path)
            return lambda builder: current(node(builder))
        first = values[0]
        may_stay = not (is_loose and (v.is_number(first) or isinstance(first, tuple)))
        is_common = may_stay and all(v.is_same(x, first) for x in values)
        if is_common and not any(map(v.must_rebuild, values, self.states)):
            self.constants.append(first)
            return _constant(first)
        if any(isinstance(x, Bounded) for x in values):
            return self._shared(values, path, lambda: self._bounded(values, path))
        if all(v.is_number(x) or v.is_array(x) for x in values):
            if any(map(v.is_number, values)):
                return self._number(values, path)
            return self._shared(values, path, lambda: self._array(values, path))
        if all(isinstance(x, Labelled) for x in values):
            return self._shared(values, path, lambda: self._table(values, path))
        if v.is_immutable(first):
            return self._compound(values, path, is_loose=is_loose)
        # Another name may refer to an older object, and must see what is written to this one.
        for k, (value, each) in enumerate(zip(values, self.states, strict=True)):
            is_split = (k, id(value)) in self._opened and _ids(values) not in self._nodes
            if is_split or not each.is_new(value):
                raise MismatchError(path, values)
            self._opened.add((k, id(value)))
        return self._shared(values, path, lambda: self._container(values, path, is_private=True))

    def _container(self, values: list[Any], path: Any, *, is_private: bool) -> Node:
        if not all(type(x) is list for x in values) or not is_private:
            return self._compound(values, path, is_loose=False)
        now = []
        for value, each in zip(values, self.states, strict=True):
            with applied(each):
                now.append(value.copy())
        if len(set(map(len, now))) == 1 and not any(map(forms.is_packed, now)):
            return self._compound(values, path, is_loose=False)
        try:
            return self._rows(now, path)
        except forms.UnlikeItemsError:
            raise MismatchError(path, values) from None

    def _rows(self, values: list[list[Any]], path: Any) -> Node:
        """Lists of different lengths."""
        form = forms.common_form(map(forms.form_of_list, values))
        storages = [lists.storages_in(x) for x in values]
        for k, (items, each) in enumerate(zip(values, self.states, strict=True)):
            for inner in (x for item in items for x in map(forms.raw, forms.flat(item))):
                if type(inner) is list and not self._take(k, inner):
                    raise forms.UnlikeItemsError
            if any(each.read(x).value is None for x in storages[k]):
                raise forms.UnlikeItemsError
        rooms = [_room_of(x) for x in values]
        room = widest(rooms) if self._loop is None else self._loop.room(path, self.states, rooms)
        size = max(
            1, *(x.most for x in (*rooms, room)), *(x[0].room for x in values if forms.is_packed(x))
        )
        if self._loop is not None:
            size = max(size, self._loop.last.get(path, room).most)
        if room.when_full is not None and (self._loop is None or self._loop.is_last):
            size = max(x[0].room for x in values if forms.is_packed(x))
        self._rooms.add((path, form, room))

        @functools.cache
        def packed(k: int) -> lists.Rows:
            return lists.Rows.of(values[k], form, size, lambda x: v.as_of(x, self.states[k]))

        def read(column: int, k: int) -> Operand:
            return packed(k).columns[column].value

        leaves = []
        for j, each in enumerate(forms.flat(form)):
            type_ = ArrayType((size, *each.type.shape), each.type.dtype)
            leaves.append(self._leaf((*path, j, len), type_, functools.partial(read, j)))
            leaves[-1].link(storages if each.type.shape or each.may_be_array else [])
        count = self._leaf((*path, len), _INDEX, lambda k: to_operand(packed(k).count))
        for leaf in (*leaves, count):
            leaf.is_plain = not any(holds_tracer(values[k]) for k in self._outer)

        def build(builder: Builder) -> list[Any]:
            columns = tuple(builder.storage(leaf, is_argument=True) for leaf in leaves)
            length = (
                room.least
                if room.is_exact
                else python_int(TracedArray.holding(builder.operands[count.key]))
            )
            return [lists.Rows(form, columns, length, room.least, room.most, room.when_full)]

        return build

    def _take(self, k: int, value: Any) -> bool:
        """Note an object that becomes part of an array. No other name may refer to it."""
        is_free = (k, id(value)) not in self._opened and self.states[k].is_new(value)
        self._opened.add((k, id(value)))
        return is_free

    def _bounded(self, values: list[Any], path: Any) -> Node:
        """Arrays of different lengths."""
        if not all(isinstance(x, Bounded) or v.is_array(x) for x in values):
            raise MismatchError(path, values)
        arrays = [x if isinstance(x, Bounded) else v.traced(x) for x in values]
        pairs = list(zip(arrays, self.states, strict=True))
        is_stale = any(isinstance(x, Bounded) and x.storage.key in each.writes for x, each in pairs)
        if (
            is_stale
            or any(v.is_spoiled(*pair) for pair in pairs)
            or len({(x.ndim, x.dtype) for x in arrays}) > 1
        ):
            raise MismatchError(path, values)
        shapes = [x.bounds if isinstance(x, Bounded) else x.shape for x in arrays]
        bounds = tuple(map(max, zip(*shapes, strict=True)))
        if (
            self._loop is not None
            and not self._loop.is_last
            and bounds not in [shapes[k] for k in self._outer]
        ):
            raise MismatchError(path, values)  # it grows

        @functools.cache
        def padded(k: int) -> tuple[Operand, list[Operand]]:
            require_rows(arrays[k])
            return to_padded(v.as_of(arrays[k], self.states[k]), bounds)

        def length(axis: int, k: int) -> Operand:
            return padded(k)[1][axis]

        def is_fixed(axis: int) -> bool:
            extents = [x.extents[axis] for x in arrays if isinstance(x, Bounded)]
            return all(x.is_fixed for x in extents) and len({x[axis] for x in shapes}) == 1

        leaf = self._leaf(path, ArrayType(bounds, arrays[0].dtype), lambda k: padded(k)[0])
        leaf.link([[x.storage] for x in arrays])
        is_argument = not all(map(v.is_writable, arrays))
        lengths = [
            None
            if is_fixed(axis)
            else self._leaf((*path, len, axis), _INDEX, functools.partial(length, axis))
            for axis in range(len(bounds))
        ]

        def build(builder: Builder) -> Bounded:
            whole = TracedArray(builder.storage(leaf, is_argument=is_argument))
            counts = [builder.operands[x.key] if x else None for x in lengths]
            return chosen(Bounded.of(whole, counts))

        return build

    def _shared(self, values: list[Any], path: Any, make: Callable[[], Node]) -> Node:
        """A node that builds one object for all the places which hold these."""
        ids = _ids(values)
        if ids not in self._nodes:
            self._nodes[ids] = None
            self._nodes[ids] = make()
        if (node := self._nodes[ids]) is None:  # it holds itself
            raise MismatchError(path, values)

        def once(builder: Builder) -> Any:
            if ids not in builder.made:
                builder.made[ids] = node(builder)
            return builder.made[ids]

        return once

    def _table(self, values: list[Labelled], path: Any) -> Node:
        """Series or DataFrames with the same labels."""
        tables = [each.read(TableContents(x)) for x, each in zip(values, self.states, strict=True)]
        older = [x for x in values if x.is_joined or v.is_outer(TableContents(x))]
        made = [(k, id(x)) for k, x in enumerate(values) if not any(x is y for y in older)]
        if not (all(map(tables[0].is_like, tables)) and self._opened.isdisjoint(made)):
            raise MismatchError(path, values)
        self._opened.update(made)
        parts = enumerate(zip(*(x.arrays() for x in tables), strict=True))
        nodes = [self._node(list(arrays), (*path, k)) for k, arrays in parts]
        return lambda builder: tables[0].joined(older, (node(builder) for node in nodes))

    def _compound(self, values: list[Any], path: Any, *, is_loose: bool) -> Node:
        opened = []
        for value, each in zip(values, self.states, strict=True):
            with applied(each):
                opened.append(v.parts_of(value))
        first, kind = opened[0], type(values[0])
        is_alike = first is not None and all(
            type(value) is kind and parts is not None and list(parts) == list(first)
            for value, parts in zip(values, opened, strict=True)
        )
        if first is None or not is_alike:
            raise MismatchError(path, values)
        nodes = {
            name: self._node([x[name] for x in opened if x], (*path, name), is_loose=is_loose)
            for name in first
        }
        return lambda builder: v.from_parts(kind, {k: node(builder) for k, node in nodes.items()})

    def _number(self, values: list[Any], path: Any) -> Node:
        if any(getattr(x, "shape", ()) for x in values) or any(
            map(v.is_spoiled, values, self.states)
        ):
            raise MismatchError(path, values)
        if not may_join(values, (self._plan, path)):
            raise MismatchError(path, values)
        dtype = result_dtype(*[x if is_weak(x) else x.dtype for x in values])
        if self._loop is None:
            note_joined([getattr(x, "dtype", x) for x in values], dtype)

        def read(k: int) -> Operand:
            return operand_as(v.as_of(values[k], self.states[k]), dtype)

        leaf = self._leaf(path, ArrayType((), dtype), read)
        leaf.weak = all(map(is_weak, values))
        leaf.is_plain = not any(holds_tracer(values[k]) for k in self._outer)
        parts = [choices_of(x) for x in values]
        choices = mixed_in((self._plan, path), parts, dtype)
        if self._loop is not None:
            choices = leaf.choices = self._loop.choices(choices, self.states, parts, dtype)
        wide = None
        if self._loop is None and may_keep_wide(values, dtype):  # a carry would cost too much
            wide = self._leaf((*path, WIDE), ArrayType((), WIDE), lambda k: wide_of(values[k]))
            wide.is_plain = leaf.is_plain

        def build(builder: Builder) -> TracedArray:
            number: TracedArray = from_operand(builder.operands[leaf.key], weak=leaf.weak)
            number.choices = choices
            number.wide = None if wide is None else builder.operands[wide.key]
            return number

        return build

    def _array(self, values: list[Any], path: Any) -> Node:
        if any(map(v.is_spoiled, values, self.states)):
            return _constant(FORGOTTEN)
        arrays = [v.traced(x) for x in values]
        types = {v.type_in(x, each) for x, each in zip(arrays, self.states, strict=True)}
        if len(types) > 1:
            if self._loop is not None and self._loop.may_shrink:
                return self._bounded(values, path)
            raise MismatchError(path, values)
        leaf = self._leaf(path, types.pop(), lambda k: v.as_of(arrays[k], self.states[k]).operand)
        leaf.is_plain = not any(holds_tracer(values[k]) for k in self._outer)
        leaf.link([[x.storage] for x in arrays])
        is_argument = not all(map(v.is_writable, arrays))
        in_c_order = all(map(v.is_contiguous, arrays))

        def build(builder: Builder) -> TracedArray:
            storage = builder.storage(leaf, is_argument=is_argument)
            storage.in_c_order = in_c_order
            return chosen(TracedArray(storage))

        return build


def _room_of(items: list[Any]) -> Room:
    rows = items[0] if forms.is_packed(items) else None
    is_exact = rows is None or type(rows.count) is int
    return Room(*forms.bounds_of(items), is_exact, rows and rows.when_full)


def _ids(values: Sequence[Any]) -> Hashable:
    return tuple(map(v.identity, values))
