"""The places that hold state. Each knows what it held when a trace first met it."""

from __future__ import annotations

import contextlib
import keyword
import pickle
import random
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from ...ir import current_source
from .conditions import Condition, are_same, holding, is_same, same_items

ABSENT: Any = object()
CONTAINERS = (dict, list, set, deque)


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _built_in(container: Any) -> Any:
    """The class whose methods reach the items, whatever a subclass has made of its own."""
    kinds = OrderedDict, *CONTAINERS, tuple, frozenset
    return next(kind for kind in kinds if isinstance(container, kind))


def items_of(container: Any) -> Any:
    """A shallow copy, as a dict or a list."""
    kind = _built_in(container)
    return dict(kind.items(container)) if issubclass(kind, dict) else list(kind.__iter__(container))


def namespace_of(owner: Any) -> dict[str, Any]:
    """An instance's `__dict__`, read without running any code of its class."""
    if not type(owner).__dictoffset__ or isinstance(owner, type):
        return {}
    namespace: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return namespace


def slots_of(kind: type) -> list[str]:
    """The names of the slots that Python classes have declared."""
    members = (pair for x in kind.__mro__ if "__slots__" in vars(x) for pair in vars(x).items())
    return [name for name, member in members if type(member) is MemberDescriptorType]


def class_member(classes: Iterable[type], name: str) -> Any:
    for kind in classes:
        if name in kind.__dict__:
            return kind.__dict__[name]
    return ABSENT


def stored(owner: Any, name: str) -> Any:
    """What is stored for an attribute, before any descriptor has run."""
    if isinstance(owner, type):
        return class_member(owner.__mro__, name)
    member = class_member(type(owner).__mro__, name)
    if type(member) is MemberDescriptorType:
        try:
            return member.__get__(owner)
        except AttributeError:
            return ABSENT
    return member if hasattr(type(member), "__set__") else namespace_of(owner).get(name, member)


class Place:
    """Somewhere that outlives a trace. `ABSENT` stands for nothing being there."""

    def __init__(self, name: str) -> None:
        self.name, self.source, self.old = name, current_source(), self.read()

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, value: Any) -> None:
        """Put there what `read` gave. Not every place can."""

    def conditions(self) -> list[Condition]:
        """That it still holds `old`, as far as the trace looked."""
        raise NotImplementedError

    def is_changed(self) -> bool:
        return not is_same(self.read(), self.old)

    def is_state(self) -> bool:
        """Whether it has changed in a way that the traced code could notice next time."""
        return self.is_changed()


class Item(Place):
    """An entry of a namespace, such as a global variable."""

    def __init__(self, name: str, namespace: dict[str, Any], key: str) -> None:
        self.namespace, self.key = namespace, key
        super().__init__(name)

    def read(self) -> Any:
        return self.namespace.get(self.key, ABSENT)

    def write(self, value: Any) -> None:
        if value is ABSENT:
            self.namespace.pop(self.key, None)
        else:
            self.namespace[self.key] = value

    def conditions(self) -> list[Condition]:
        return [_entry(self.name, self.namespace, self.key, self.old)]


def _entry(name: str, container: Any, key: Hashable, value: Any) -> Condition:
    if value is ABSENT:
        return Condition(name, "{1} not in {0}", (container, key))
    return holding(name, "{0}[{1}]", [container, key], value)


class Cell(Place):
    """A closure's variable."""

    def __init__(self, name: str, cell: CellType) -> None:
        self.cell = cell
        super().__init__(name)

    def read(self) -> Any:
        return contents_of(self.cell)

    def write(self, value: Any) -> None:
        if value is ABSENT:
            del self.cell.cell_contents
        else:
            self.cell.cell_contents = value

    def conditions(self) -> list[Condition]:
        if self.old is ABSENT:
            return [holding(self.name, "{0}({1})", [contents_of, self.cell], ABSENT)]
        return [holding(self.name, "{0}.cell_contents", [self.cell], self.old)]


class Attribute(Place):
    """What an instance, its class, or a module stores under a name."""

    def __init__(self, name: str, owner: Any, attribute: str) -> None:
        self.owner, self.attribute = owner, attribute
        super().__init__(name)
        if isinstance(owner, type):
            self._is_inherited = attribute not in vars(owner)
        else:
            self._is_inherited = self.old is class_member(type(owner).__mro__, attribute)

    def read(self) -> Any:
        return stored(self.owner, self.attribute)

    def write(self, value: Any) -> None:
        kind: Any = type if isinstance(self.owner, type) else object
        if value is ABSENT or (value is self.old and self._is_inherited):
            with contextlib.suppress(AttributeError):
                kind.__delattr__(self.owner, self.attribute)
        else:
            kind.__setattr__(self.owner, self.attribute, value)

    def conditions(self) -> list[Condition]:
        name, owner, attribute, old = self.name, self.owner, self.attribute, self.old
        is_class = isinstance(owner, type)
        if attribute.isidentifier() and not keyword.iskeyword(attribute) and old is not ABSENT:
            if not (hasattr(type(old), "__get__") and (self._is_inherited or is_class)):
                return [holding(name, f"{{0}}.{attribute}", [owner], old)]
            if type(old) in (FunctionType, property) and not is_class:
                found = holding(name, f"type({{0}}).{attribute}", [owner], old)
                unshadowed = Condition(name, "{1} not in {0}.__dict__", (owner, attribute))
                return [found, unshadowed] if type(owner).__dictoffset__ else [found]
        return [holding(name, "{0}({1}, {2})", [stored, owner, attribute], old)]


class Field(Place):
    """An attribute that compiled code keeps, such as an array's shape. It is never put back."""

    def __init__(self, name: str, owner: Any, attribute: str) -> None:
        self.owner, self.attribute = owner, attribute
        super().__init__(name)

    def read(self) -> Any:
        return getattr(self.owner, self.attribute, ABSENT)

    def conditions(self) -> list[Condition]:
        place = f"{{0}}.{self.attribute}"
        if self.attribute == "shape":
            return [Condition(self.name, f"{place} == {self.old}", (self.owner,))]
        return [holding(self.name, place, [self.owner], self.old)]


class Contents(Place):
    """The items of a dict, a list, a set or a deque, as a shallow copy.

    All of them count as read, unless each load of the container was for one subscript or append.
    """

    def __init__(self, name: str, container: Any) -> None:
        self.container = container
        self.keys: set[Any] = set()
        self.other_loads = 0
        self.is_whole = False
        super().__init__(name)

    def read(self) -> Any:
        return items_of(self.container)

    def write(self, value: Any) -> None:
        container, kind = self.container, _built_in(self.container)
        kind.clear(container)
        if isinstance(container, dict):
            for key, item in value.items():
                kind.__setitem__(container, key, item)
        else:
            (kind.update if kind is set else kind.extend)(container, value)

    def is_changed(self) -> bool:
        now, old = self.read(), self.old
        if isinstance(now, dict):
            return not (are_same(now, old) and are_same(now.values(), old.values()))
        return not are_same(now, old)

    def is_state(self) -> bool:
        return bool(self.is_whole or self.other_loads or self.keys) and self.is_changed()

    def conditions(self) -> list[Condition]:
        name, container, old = self.name, self.container, self.old
        if isinstance(old, dict):
            picked = {key: old.get(key, ABSENT) for key in self.keys}
        else:
            picked = {key: old[key] for key in self.keys if -len(old) <= key < len(old)}
        if self.is_whole or self.other_loads or len(picked) < len(self.keys):
            is_plain = type(container) in CONTAINERS
            unchanged = Condition(name, "not {0}()", (self.is_changed,))
            return same_items(name, container, old) if is_plain else [unchanged]
        return [_entry(f"{name}[{key!r}]", container, key, x) for key, x in picked.items()]


class Elements(Place):
    """Every element of an array, compared bit for bit."""

    def __init__(self, name: str, array: np.ndarray[Any, Any]) -> None:
        view = array.view(np.ndarray)  # our own, whose shape nobody else can set
        self.array = view.T if view.flags.f_contiguous else view
        self._objects = self.array.copy() if array.dtype.hasobject else None  # keeps ids apart
        super().__init__(name)

    def read(self) -> Any:
        return self.array.tolist() if self.array.dtype.kind == "T" else self.array.tobytes()

    def write(self, value: Any) -> None:
        array, saved = self.array, self._objects
        if array.flags.writeable:
            array[...] = np.ndarray(array.shape, array.dtype, value) if saved is None else saved

    def is_changed(self) -> bool:
        return not self.old.startswith(self.array) if self._is_buffer() else self.read() != self.old

    def conditions(self) -> list[Condition]:
        if self._is_buffer():  # `startswith` compares in place, as `memcmp` does
            return [Condition(self.name, "{0}({1})", (self.old.startswith, self.array))]
        return [Condition(self.name, "{0}() == {1}", (self.read, self.old))]

    def _is_buffer(self) -> bool:
        return self.array.flags.c_contiguous and self.array.dtype.kind in "biufc"


class Pickled(Place):
    """An object that keeps its state out of Python's sight, as a random generator does."""

    def __init__(self, name: str, owner: Any, *, is_read: bool = True) -> None:
        self.owner = owner
        self.is_read = is_read  # else a library only might have used it
        super().__init__(name)

    def read(self) -> Any:
        return pickle.dumps(self.owner)

    def write(self, value: Any) -> None:
        owner, earlier = self.owner, pickle.loads(value)
        if isinstance(owner, random.Random):
            owner.setstate(earlier.getstate())
        elif isinstance(owner, np.random.RandomState):
            owner.set_state(earlier.get_state(legacy=False))
        elif isinstance(owner, np.random.Generator):
            owner.bit_generator.state = earlier.bit_generator.state

    def is_changed(self) -> bool:
        return bool(self.read() != self.old)

    def conditions(self) -> list[Condition]:
        condition = Condition(self.name, "{0}() == {1}", (self.read, self.old))
        return [condition] if self.is_read else []


class CachedCall(Place):
    """What a `functools.cache` answers. To ask it again is what the plain call would do."""

    def __init__(self, name: str, call: Any, result: Any) -> None:
        self.call, self.result = call, result
        super().__init__(name)

    def read(self) -> Any:
        return self.result

    def conditions(self) -> list[Condition]:
        return [holding(self.name, "{0}()", [self.call], self.result)]
