"""What several states have in common, and the leaves in which they differ.

The leaves are what a branch gives and what a loop carries. States whose values differ in more than
numbers, such as `None` and a float, have no template, and are traced on separately.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....ir import ArrayType, Operand, type_of
from ...tracer.array import TracedArray, is_weak
from ...tracer.conversion import holds_tracer, operand_as, result_dtype
from ...tracer.regions import Place, RegionError
from ...tracer.storage import SPOILED, Contents, Storage
from . import values as v
from .iterators import LOST, Walk
from .plan import FORGOTTEN, Plan
from .states import Logged, State, applied, is_nothing

_MOST_VARIANTS = 8  # of one block

Key = tuple[tuple[Hashable, ...], ArrayType]  # the way to a leaf, and its type
Node = Callable[["_Builder"], Any]


class MismatchError(Exception):
    """Its arguments are the way to a place, and the values there that cannot be one."""


@dataclass(eq=False)
class Leaf:
    key: Key
    read: Callable[[int], Operand]  # its value in one of the states, computed in that one's trace
    spare: Operand | None = None  # what costs nothing to give where the leaf is not needed
    weak: bool = False
    is_plain: bool = False  # in the states that no region has made
    storages: list[Storage | None] = field(default_factory=list)  # for an array, in each state
    aliases: list[Storage] = field(default_factory=list)  # older arrays that it may be
    peers: list[Key] = field(default_factory=list)  # earlier leaves that may be the same array


@dataclass
class _Builder:
    operands: Mapping[Key, Operand]
    made: dict[Hashable, Any] = field(default_factory=dict)


def _constant(value: Any) -> Node:
    return lambda _: value


class Template:
    """For states at one block. Numbers in the `loose` slots become leaves even if they agree."""

    def __init__(self, plan: Plan, states: Sequence[State], loose: Container[int] = ()) -> None:
        self.states, self.block = list(states), states[0].block
        self.leaves: dict[Key, Leaf] = {}
        self.constants: list[Any] = []
        self._outer = [k for k, each in enumerate(states) if each.is_new is is_nothing]
        self._nodes: dict[Hashable, Node | None] = {}  # by the ids of the objects in each state
        self._opened: set[tuple[int, int]] = set()
        live = plan.graph.live[self.block]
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
        self._find_peers()

    def build(
        self, operands: Mapping[Key, Operand], guard: Operand, *, is_inside: bool = False
    ) -> State:
        """The state that has these values for the leaves."""
        builder = _Builder(operands)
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
            (key, leaf.weak, frozenset(map(id, leaf.aliases)), frozenset(leaf.peers))
            for key, leaf in self.leaves.items()
        )
        return frozenset(leaves), frozenset(place.key for place, _ in self._writes)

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
            return self._compound(values, path, is_loose=False)
        return self._node(values, path)

    def _contents(self, storage: Storage, contents: list[Contents], path: Any) -> Node:
        operands: list[Any] = [each.value for each in contents]
        if any(x is None for x in operands):
            return _constant(SPOILED)
        if all(x is operands[0] for x in operands) and v.is_outer(operands[0]):
            return _constant(contents[0]._replace(square=None))
        leaf = self._leaf(path, type_of(operands[0]), operands.__getitem__)
        leaf.spare = storage.read().value
        leaf.is_plain = all(contents[k].is_plain for k in self._outer)
        return lambda builder: Contents(builder.operands[leaf.key])

    def _node(self, values: list[Any], path: Any, *, is_loose: bool = False) -> Node:
        if any(x is FORGOTTEN for x in values):
            return _constant(FORGOTTEN)
        first = values[0]
        may_stay = not (is_loose and (v.is_number(first) or isinstance(first, tuple)))
        is_common = may_stay and all(v.is_same(x, first) for x in values)
        if is_common and not any(map(v.must_rebuild, values, self.states)):
            self.constants.append(first)
            return _constant(first)
        if all(v.is_number(x) or v.is_array(x) for x in values):
            if any(map(v.is_number, values)):
                return self._number(values, path)
            return self._shared(values, path, lambda: self._array(values, path))
        if v.is_immutable(first):
            return self._compound(values, path, is_loose=is_loose)
        # Another name may refer to an older object, and must see what is written to this one.
        for k, (value, each) in enumerate(zip(values, self.states, strict=True)):
            is_split = (k, id(value)) in self._opened and _ids(values) not in self._nodes
            if is_split or not each.is_new(value):
                raise MismatchError(path, values)
            self._opened.add((k, id(value)))
        return self._shared(values, path, lambda: self._compound(values, path, is_loose=False))

    def _shared(self, values: list[Any], path: Any, make: Callable[[], Node]) -> Node:
        """A node that builds one object for all the places which hold these."""
        ids = _ids(values)
        if ids not in self._nodes:
            self._nodes[ids] = None
            self._nodes[ids] = make()
        if (node := self._nodes[ids]) is None:  # it holds itself
            raise MismatchError(path, values)

        def once(builder: _Builder) -> Any:
            if ids not in builder.made:
                builder.made[ids] = node(builder)
            return builder.made[ids]

        return once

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
        dtype = result_dtype(*[x if is_weak(x) else x.dtype for x in values])
        if dtype.kind == "f" and any(type(x) is int and abs(x) > 2**53 for x in values):
            raise MismatchError(path, values)

        def read(k: int) -> Operand:
            return operand_as(v.as_of(values[k], self.states[k]), dtype)

        leaf = self._leaf(path, ArrayType((), dtype), read)
        leaf.weak = all(map(is_weak, values))
        leaf.is_plain = not any(holds_tracer(values[k]) for k in self._outer)

        def build(builder: _Builder) -> TracedArray:
            number = TracedArray.holding(builder.operands[leaf.key])
            number.weak = leaf.weak
            return number

        return build

    def _array(self, values: list[Any], path: Any) -> Node:
        if any(map(v.is_spoiled, values, self.states)):
            return _constant(FORGOTTEN)
        arrays = [v.traced(x) for x in values]
        types = {v.type_in(x, each) for x, each in zip(arrays, self.states, strict=True)}
        if len(types) > 1:
            raise MismatchError(path, values)
        leaf = self._leaf(path, types.pop(), lambda k: v.as_of(arrays[k], self.states[k]).operand)
        leaf.is_plain = not any(holds_tracer(values[k]) for k in self._outer)
        leaf.storages = [x.storage for x in arrays]
        related = {id(y): y for x in arrays for y in (x.storage, *(x.storage.aliases or ()))}
        leaf.aliases = [y for y in related.values() if v.is_outer(y) and not y.is_argument]
        is_argument = not all(map(v.is_writable, arrays))
        in_c_order = all(map(v.is_contiguous, arrays))

        def build(builder: _Builder) -> TracedArray:
            storage = builder.made[leaf.key] = Storage(builder.operands[leaf.key])
            storage.is_argument, storage.in_c_order = is_argument, in_c_order
            for other in (*leaf.aliases, *(builder.made[key] for key in leaf.peers)):
                storage.may_be(other)
            return TracedArray(storage)

        return build

    def _find_peers(self) -> None:
        """Link the arrays that share their memory in some state, so that no write goes unseen."""
        holders: dict[tuple[int, int], list[Key]] = defaultdict(list)
        for leaf in self.leaves.values():
            for k, storage in enumerate(leaf.storages):
                assert storage is not None
                for other in (storage, *(storage.aliases or ())):
                    leaf.peers += [x for x in holders[k, id(other)] if x not in leaf.peers]
            for k, storage in enumerate(leaf.storages):
                holders[k, id(storage)].append(leaf.key)


def _ids(values: Sequence[Any]) -> Hashable:
    return tuple(map(v.identity, values))


def templates_for(
    plan: Plan, states: Sequence[State], loose: Container[int] = ()
) -> list[Template]:
    """As few as will do, so that each state is in one."""
    templates: list[Template] = []
    for block in dict.fromkeys(each.block for each in states):
        here = [each for each in states if each.block == block]
        try:
            templates.append(Template(plan, here, loose))
        except MismatchError as mismatch:
            templates += _variants(plan, here, mismatch)
    return templates


def _variants(plan: Plan, states: list[State], mismatch: MismatchError) -> list[Template]:
    variants: list[Template] = []
    for each in states:
        for k, others in enumerate([*(variant.states for variant in variants), []]):
            try:
                variants[k : k + 1] = [Template(plan, [*others, each])]
                break
            except MismatchError as error:
                if not others:
                    raise RegionError(describe(plan, states, error)) from None
    if len(variants) > _MOST_VARIANTS:
        raise RegionError(describe(plan, states, mismatch))
    return variants


def describe(plan: Plan, states: Sequence[State], mismatch: MismatchError) -> str:
    """Why the states have no template, in words."""
    (root, *_), values = mismatch.args
    places = {key: place for each in states for key, (place, _) in each.writes.items()}
    name = getattr(places[root], "name", "a value") if root in places else plan.names[root]
    kinds = list(dict.fromkeys(map(v.describe, values)))
    if len(kinds) > 1:
        return f"{name} is {kinds[0]} at one time and {kinds[1]} at another"
    return f"{name} is {kinds[0]} that changes, which no program can hold"
