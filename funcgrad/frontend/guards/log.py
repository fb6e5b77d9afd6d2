"""The log of a trace: the state from outside that it met, and whatever else it did.

An object is *outside* if it was there before the trace. The roots are, as are globals, classes
and modules, and so is whatever a place held when the trace first met it.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...ir import Source, current_source
from ...ir.hashing import compact
from ..tracer.array import TracedArray
from ..tracer.ownership import current, root_of
from ..tracer.regions import Region
from ..tracer.state import state
from .conditions import Guard
from .libraries import is_library, is_users
from .places import (
    ABSENT,
    CONTAINERS,
    Attribute,
    Cell,
    Contents,
    Elements,
    Field,
    Item,
    Place,
    contents_of,
    items_of,
    namespace_of,
    stored,
)

ATOMS = frozenset(
    {float, int, bool, complex, str, bytes, range, type(None), type(...)}
    | {np.dtype(code).type for code in np.typecodes["All"] if code not in "VO"}
)
"""The types that have no state and hold no other object."""

APPENDS = frozenset({"append", "extend"})
_LARGEST_SMALL = 8192  # bytes. A larger array is compared only if the trace used its values
_MOST_VIEWS = 8  # of one array that are compared apart


class Effect(NamedTuple):
    """Something that a kept program would fail to repeat."""

    source: Source
    what: str  # such as "calls time.time"


class Log:
    """Is told by the hooks of each access, before it happens.

    With `follows_calls` it also learns what libraries are handed, and which calls are not pure.
    With `repeats` it also sees their writes to arrays, which the hooks refuse in other code.
    With `keeps` it learns all that a guard needs, the elements of arrays included.
    """

    forbids_output = False  # whether `print` and its kin count as effects

    def __init__(
        self,
        *,
        follows_calls: bool = True,
        repeats: bool = False,
        keeps: bool = False,
        on_effect: Callable[[Effect], None] | None = None,
    ) -> None:
        self.follows_calls, self.keeps, self._on_effect = follows_calls, keeps, on_effect
        self._repeats = repeats
        self.outside: dict[int, tuple[str, Any]] = {}  # by id, with a name for the user
        self.places: dict[Hashable, Place] = {}
        self.inherited: dict[int, Guard] = {}  # of kept programs that stood in for functions
        self.effect: Effect | None = None  # the first one
        self.unwatched: Effect | None = None  # the first read that no guard could test
        self.called: dict[int, FunctionType] = {}  # the outside functions that were called
        self.meets_tracers = False  # of an enclosing trace, with which this one's program ends
        self.is_speculative = False  # some code ran that the plain call might not have run
        self.has_promoted = False  # a dtype that depends on values, as on a branch, was widened
        self.exposure: Any = None  # what `exposure.py` has walked so far
        self.region: Region | None = None  # the one that this is the log of
        self.unhooked_calls = 0  # how many calls of libraries are running, which may call back
        self._large: dict[int, str] = {}  # names, by the id of the array that has the memory
        self._views: Counter[int] = Counter()

    def mark(self, name: str, value: Any) -> None:
        """Take a value to be outside, with all that Python can take from it without a hook."""
        pending = [(name, value)]
        while pending:
            name, value = pending.pop()
            if type(value) in ATOMS or value is ABSENT or id(value) in self.outside:
                continue
            if isinstance(traced := current(value), TracedArray):
                self.meets_tracers = self.meets_tracers or (self.keeps and traced.is_live)
                continue
            self.outside[id(value)] = name, value
            if type(value) is np.ndarray and _is_large(value):
                self._large.setdefault(id(root_of(value)), name)
            pending += _parts(name, value)

    def name_of(self, value: Any) -> str | None:
        """What the user calls an object, if it is outside."""
        if (found := self.outside.get(id(value))) is not None:
            return found[0]
        if isinstance(value, np.ndarray):
            root = root_of(value)
            return self._large.get(id(root)) or self.outside.get(id(root), (None,))[0]
        return value.__name__ if isinstance(value, type | ModuleType) else None

    def watch(self, key: Hashable, make: Callable[..., Place], *args: Any, **options: Any) -> Any:
        """The place with this key, made now if it is new."""
        if (place := self.places.get(key)) is None:
            place = self.places[key] = make(*args, **options)
            if not isinstance(place, Contents):  # whose items were marked with it
                self.mark(place.name, place.old)
        return place

    def note_global(self, namespace: dict[str, Any], name: str) -> Any:
        return self.watch((id(namespace), name), Item, name, namespace, name)

    def note_attribute(self, owner: Any, attribute: str, *, writing: bool = False) -> None:
        if (id(owner), attribute) in self.places:
            return
        if (name := self.name_of(owner)) is None:
            if writing or attribute in namespace_of(owner):
                return
            name, owner = type(owner).__name__, type(owner)
        if not writing and is_library(
            owner if isinstance(owner, type | ModuleType) else type(owner)
        ):
            value = stored(owner, attribute)
            is_code = callable(value) or hasattr(type(value), "__get__") or is_library(value)
            is_own = not isinstance(owner, ModuleType) and attribute in namespace_of(owner)
            if isinstance(owner, type) or (is_code and not is_own):
                return  # a library's functions stay as they are
        self.watch((id(owner), attribute), Attribute, f"{name}.{attribute}", owner, attribute)

    def note_namespace(self, owner: Any) -> None:
        """An object's `__dict__` is about to be used as a dict."""
        if (name := self.name_of(owner)) is not None and type(owner).__dictoffset__:
            for attribute, value in namespace_of(owner).items():
                self.mark(f"{name}.{attribute}", value)
            self.watch((id(owner), "__dict__", None), Field, name, owner, "__dict__")

    def note_call(self, function: FunctionType, *, is_outside: bool = False) -> None:
        """A function is about to read its closure and defaults."""
        if not is_outside and id(function) not in self.outside:
            return
        if id(function) in self.called:
            return
        self.called[id(function)] = function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for variable, cell in cells:
            self.watch(id(cell), Cell, variable, cell)
        parts = ["__defaults__", "__kwdefaults__"]
        if "<" not in function.__qualname__:  # a notebook's reloading of a module replaces code
            parts.append("__code__")
        for part in parts:
            if (value := getattr(function, part)) is not None:
                name = f"{function.__name__}.{part}"
                self.watch((id(function), part), Field, name, function, part)
                if isinstance(value, dict):
                    self.contents(value).is_whole = True

    def contents(self, container: Any) -> Contents:
        """The place of an outside container's items."""
        name = self.outside[id(container)][0]
        place: Contents = self.watch(id(container), Contents, name, container)
        return place

    def note_load(self, value: Any) -> None:
        """An outside value is on Python's stack, where any instruction may look at it."""
        if isinstance(value, CONTAINERS):
            self.contents(value).other_loads += 1
        elif isinstance(value, np.ndarray):
            if self.keeps:
                for part in "shape", "dtype":
                    self.watch((id(value), part), Field, self.outside[id(value)][0], value, part)
                if not _is_large(value):
                    self.note_elements(value)
        elif isinstance(value, functools.partial):
            if value.keywords:
                self.contents(value.keywords).is_whole = True
        elif type(value) is BuiltinFunctionType and isinstance(value.__self__, CONTAINERS):
            self.contents(value.__self__).is_whole |= value.__name__ not in APPENDS

    def note_part(self, container: Any, key: Any = ABSENT) -> None:
        """The last load of a container was only for this subscript or, without one, to append."""
        if id(container) in self.outside:
            place = self.contents(container)
            place.other_loads -= 1
            if key is not ABSENT:
                place.keys.add(key)

    def note_elements(self, array: np.ndarray[Any, Any], *, may_write: bool = False) -> None:
        """The values in an array are about to be used."""
        is_needed = self.keeps or (may_write and self._repeats)
        if not is_needed or self.has_elements(array) or (name := self.name_of(array)) is None:
            return
        root = root_of(array)
        self._views[id(root)] += 1
        watched = root if self._views[id(root)] > _MOST_VIEWS else array
        if not isinstance(current(watched), TracedArray):
            self.outside.setdefault(id(watched), (name, watched))  # so that its id stays its own
            self.watch(id(watched), Elements, name, compact(watched.view(np.ndarray)))

    def has_elements(self, array: np.ndarray[Any, Any]) -> bool:
        return id(array) in self.places or id(root_of(array)) in self.places

    def is_large(self, array: np.ndarray[Any, Any]) -> bool:
        """Whether it shows the memory of an outside array that is costly to compare."""
        return id(root_of(array)) in self._large

    def note_effect(self, what: str) -> None:
        effect = Effect(current_source(), what)
        self.effect = self.effect or effect
        if self._on_effect is not None:
            self._on_effect(effect)

    def note_unwatched(self, what: str) -> None:
        self.unwatched = self.unwatched or Effect(current_source(), what)

    def changes(self) -> list[Place]:
        """The places that hold something else than when they were first met."""
        return [place for place in self.places.values() if place.is_changed()]

    def changed_state(self) -> Effect | None:
        """The first change that counts. To append to a list that is never read does not."""
        place = next((place for place in self.places.values() if place.is_state()), None)
        return None if place is None else Effect(place.source, f"changes {place.name}")

    def undo(self) -> bool:
        """Put back what has changed. Tells whether all of it could be."""
        changed = self.changes()
        for place in reversed(changed):
            place.write(place.old)
        return not any(place.is_changed() for place in changed)

    def guard(self) -> Guard:
        """That everything is as the trace found it."""
        own = [each for place in self.places.values() for each in place.conditions()]
        return Guard(own + [each for guard in self.inherited.values() for each in guard.conditions])

    @contextlib.contextmanager
    def active(self) -> Iterator[Log]:
        """Inside the block, this thread's hooks report here, and to the enclosing logs."""
        with state.having(logs=(self, *state.logs)):
            yield self


def _is_large(array: np.ndarray[Any, Any]) -> bool:
    is_plain = type(array) is np.ndarray and not array.dtype.hasobject
    return is_plain and compact(array).nbytes > _LARGEST_SMALL


def _parts(name: str, value: Any) -> list[tuple[str, Any]]:
    """The items of a container, or what a callable is made of, with their names."""
    if isinstance(value, dict):
        keys = [(name, key) for key in dict.keys(value) if type(key) not in ATOMS]
        pairs = dict.items(value)
        return keys + [(f"{name}[{k!r}]", x) for k, x in pairs if type(x) not in ATOMS]
    if isinstance(value, np.ndarray):
        return _parts(name, value.ravel().tolist()) if value.dtype == object else []
    if isinstance(value, list | tuple | set | frozenset | deque):
        if ATOMS.issuperset(map(type, items := items_of(value))):
            return []
        return [(f"{name}[{k}]", x) for k, x in enumerate(items)]
    if isinstance(value, MethodType):
        return [("self", value.__self__), (name, value.__func__)]
    if isinstance(value, BuiltinFunctionType):
        return [(name, value.__self__)]
    if isinstance(value, functools.partial):
        return [(name, value.func), (name, value.args), (name, value.keywords)]
    if isinstance(value, FunctionType) and not is_users(value):  # a library's decorator
        return [(name, contents_of(cell)) for cell in value.__closure__ or ()]
    return [(name, namespace_of(value).get("__wrapped__"))] if callable(value) else []


def note_speculation() -> None:
    """Say that code is running which the plain call might not run, or not just once."""
    for log in state.logs:
        log.is_speculative = True


def note_joined(sides: Iterable[Any], dtype: np.dtype[Any]) -> None:
    """Say that what the sides of a branch gave, as dtypes or Python scalars, takes this dtype."""
    if any(np.result_type(side) != dtype for side in sides):
        for log in state.logs:
            log.has_promoted = True
