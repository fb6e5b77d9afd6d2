"""What code without hooks may read or change, once it has been handed an object.

That is all that the object leads to. A function of the user's that runs without hooks, as one that
a library calls does, is taken to use every variable and attribute that it names.
"""

from __future__ import annotations

import builtins
import functools
import gc
import random
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..tracer.array import TracedArray
from ..tracer.ownership import current
from .libraries import (
    has_hidden_state,
    is_closure,
    is_generator,
    is_global_generator,
    is_library,
    is_users,
    known_state,
    package_of,
)
from .library_objects import fix_in_region
from .log import ATOMS, Log
from .mentions import mentions
from .places import (
    ABSENT,
    CONTAINERS,
    Field,
    Pickled,
    contents_of,
    items_of,
    namespace_of,
    slots_of,
    stored,
)
from .purity import PURE_PACKAGES, Reach, asks_the_system, may_draw, origin_of, reach_of

INERT = ATOMS | {TracedArray}
REWRITTEN: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()
"""The code objects that have hooks, by id."""

_COLLECTIONS = (*CONTAINERS, tuple, frozenset)
_CONSTRUCTORS = frozenset({"__init__", "__new__"})
# Compiled objects that only refer to others, which the garbage collector can list.
_REFERENCES = frozenset(
    "attrgetter cached_property classmethod dict_items dict_keys dict_values itemgetter "
    "mappingproxy methodcaller odict_items odict_keys odict_values property slice "
    "staticmethod".split()
)


def expose(log: Log, *values: Any) -> None:
    """Log all the state that the values lead to."""
    if log.follows_calls and not INERT.issuperset(map(type, values)):
        _exposure(log).walk(values)


def expose_members(log: Log, owner: Any, *names: str) -> None:
    """Log what these methods of an object may use, and no other attribute of it."""
    if log.follows_calls:
        exposure = _exposure(log)
        exposure.walk([stored(type(owner), name) for name in names], [owner, type(owner)])


def hides_superseded(*values: Any) -> bool:
    """Whether the values lead to an ndarray whose contents are now in a traced array."""
    exposure = _Exposure(Log())
    exposure.walk(values)
    return exposure.has_met_superseded


def watch_global_generator(log: Log) -> None:
    """A library that is given no generator draws from NumPy's global one."""
    if (module := sys.modules.get("numpy.random")) is not None:
        generator = module.random.__self__
        log.watch(id(generator), Pickled, "np.random's state", generator, is_read=False)


def _exposure(log: Log) -> _Exposure:
    log.exposure = log.exposure or _Exposure(weakref.proxy(log))
    exposure: _Exposure = log.exposure
    return exposure


class _Exposure:
    """Walks each outside object once. Others are walked each time, since they may have changed."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._done: dict[int, Any] = {}
        self._pending: list[Any] = []
        self._names: set[str] = set()  # the attributes that code without hooks mentions
        self._owners: dict[int, tuple[Any, set[str]]] = {}  # with the names tried on each
        self._has_news = self.has_met_superseded = False

    def walk(self, values: Any, owners: Any = ()) -> None:
        seen: dict[int, Any] = {}
        self._pending = list(values)
        for owner in owners:
            self._add_owner(owner)
        while self._pending or self._has_news:
            if not self._pending:
                self._match_names()
                continue
            value = self._pending.pop()
            if type(value) in INERT or value is ABSENT or id(value) in self._done:
                continue
            if id(value) not in seen:
                name = self.log.name_of(value)
                is_lasting = id(value) in self.log.outside or isinstance(value, type | ModuleType)
                (self._done if is_lasting else seen)[id(value)] = value
                if self.log.region and name is not None and not isinstance(value, np.ndarray):
                    fix_in_region(self.log.region, value)
                self._visit(name, value)

    def _follow(self, name: str | None, parts: Any) -> None:
        """Walk on to what an object holds, which is outside if the object is."""
        if not INERT.issuperset(map(type, parts)):
            self._pending.extend(parts)
        for part in parts if name is not None else ():
            self.log.mark(name or "", part)

    def _visit(self, name: str | None, value: Any) -> None:
        log, kind = self.log, type(value)
        if isinstance(value, TracedArray):
            return
        if isinstance(value, np.ndarray):
            self.has_met_superseded |= current(value) is not value
            if id(value) in log.outside:
                log.note_load(value)
            log.note_elements(value, may_write=True)
            self._follow(None, value.ravel().tolist() if value.dtype == object else ())
            self._visit_attributes(value)
        elif isinstance(value, _COLLECTIONS):
            if name is not None and isinstance(value, CONTAINERS):
                log.contents(value).is_whole = True
            items = items_of(value)
            self._follow(None, [*items, *items.values()] if isinstance(items, dict) else items)
            self._follow(name, [value.default_factory] if isinstance(value, defaultdict) else ())
            self._visit_attributes(value)
        elif isinstance(value, type | ModuleType):
            self._visit_namespace(value)
        elif is_users(value):
            self._visit_function(value)
        elif kind in (FunctionType, BuiltinFunctionType, MethodType):
            self._visit_callable(name, value)
        elif isinstance(value, functools.partial) or (
            kind.__name__ in _REFERENCES and is_library(kind)
        ):
            self._follow(name, gc.get_referents(value))
        elif isinstance(value, weakref.ref):
            self._follow(name, [value()])
        elif is_generator(value):
            if is_global_generator(value) and not isinstance(value, random.Random):
                watch_global_generator(log)
            elif name is not None:
                self._visit_hidden(name, value)
        elif (attributes := known_state(value)) is not None:
            for attribute in attributes:
                if name is not None:
                    log.watch((id(value), attribute, None), Field, name, value, attribute)
                if not is_global_generator(part := getattr(value, attribute)):  # see `may_draw`
                    self._follow(None, [part])
            if not is_library(kind):
                self._visit_class(kind)
        elif isinstance(value, Iterator) and has_hidden_state(kind):
            if name is not None:
                log.note_effect(f"takes items from the iterator {name}")
            elif not hasattr(value, "gi_frame"):  # a generator has hooks, or was exposed when made
                self._follow(None, gc.get_referents(value))
        elif callable(value) and is_library(kind) and hasattr(value, "__wrapped__"):
            self._visit_wrapper(name, value)
        elif package_of(kind) == "funcgrad" and hasattr(kind, "sources"):  # a loop's iterable
            if name is not None and isinstance(value, Iterator):
                log.note_effect(f"takes items from the iterator {name}")
            self._follow(name, list(value.sources()))
        elif package_of(kind) != "funcgrad":
            self._visit_instance(name, value)  # ours hold nothing that was not logged when given

    def _visit_instance(self, name: str | None, value: Any) -> None:
        kind = type(value)
        packages = {package_of(base) for base in kind.__mro__ if is_library(base)}
        if name is not None and not packages <= PURE_PACKAGES:
            self.log.note_unwatched(f"reads {name}, a {kind.__name__} that cannot be watched")
            return
        if name is not None and has_hidden_state(kind) and not hasattr(kind, "__objclass__"):
            self._visit_hidden(name, value)
        self._visit_attributes(value)

    def _visit_hidden(self, name: str, value: Any) -> None:
        try:
            self.log.watch(id(value), Pickled, name, value)
        except Exception:  # pickling may raise anything
            self.log.note_unwatched(
                f"reads {name}, a {type(value).__name__} that cannot be watched"
            )

    def _visit_attributes(self, value: Any) -> None:
        log, kind = self.log, type(value)
        if kind.__dictoffset__:
            log.note_namespace(value)
            self._follow(None, [namespace_of(value)])
        for attribute in slots_of(kind):
            log.note_attribute(value, attribute, writing=True)
            self._follow(None, [stored(value, attribute)])
        if not is_library(kind):
            self._visit_class(kind)

    def _visit_class(self, kind: type) -> None:
        """Python calls an instance's special methods, and a library's base class any method."""
        if id(kind) in self._owners and "" in self._owners[id(kind)][1]:
            return
        self._add_owner(kind).add("")
        bases = (base for base in kind.__mro__ if is_library(base))
        is_plugin = any(package_of(base) not in sys.stdlib_module_names for base in bases)
        for base in kind.__mro__:
            for name, member in () if is_library(base) else list(vars(base).items()):
                is_special = name.startswith("__") and is_users(member)
                is_plugged = is_plugin and not name.startswith(("__", "_abc_"))
                if (is_special and name not in _CONSTRUCTORS) or is_plugged:
                    self.log.note_attribute(kind, name)
                    self._pending.append(member)

    def _visit_namespace(self, owner: type | ModuleType) -> None:
        if isinstance(owner, ModuleType):
            self._add_owner(owner)
        elif not is_library(owner):
            self._visit_class(owner)
            self._pending += filter(is_users, [stored(owner, name) for name in _CONSTRUCTORS])

    def _visit_callable(self, name: str | None, value: Any) -> None:
        owner = getattr(value, "__self__", None)
        if is_users(function := getattr(value, "__func__", None)):
            self._follow(name, [function, owner])
            return
        module, label = origin_of(value)
        if reach_of(module, label) is Reach.ANYTHING or is_global_generator(owner):
            self.log.note_effect(f"may call {module}.{label}")
        elif reach_of(module, label) is Reach.FILES:
            self.log.note_unwatched(f"may call {module}.{label}, which looks at files")
        elif label == "getenv":
            self._follow("os.environ", [sys.modules["os"].environ])
        elif not isinstance(owner, ModuleType):
            self._follow(name, [owner])
        if is_closure(value):
            self.log.note_call(value)
            cells = value.__closure__ or ()
            self._follow(name, [*map(contents_of, cells), getattr(value, "__wrapped__", None)])

    def _visit_wrapper(self, name: str | None, wrapper: Any) -> None:
        """A transformed function, a Numba dispatcher or a `functools.cache`."""
        self._follow(name, [wrapper.__wrapped__])
        if "_rules" in namespace_of(wrapper):
            self.log.note_attribute(wrapper, "_rules")
            self._follow(None, wrapper._rules)
        if hasattr(wrapper, "cache_info"):
            self.log.note_unwatched(f"may read the cache of {wrapper.__name__}")

    def _visit_function(self, function: FunctionType) -> None:
        log, has_hooks = self.log, id(function.__code__) in REWRITTEN
        log.note_call(function, is_outside=not has_hooks)
        if has_hooks:
            return
        variables, attributes, modules = mentions(function.__code__)
        found = [*map(contents_of, function.__closure__ or ()), *map(sys.modules.get, modules)]
        for name in variables:
            log.note_global(function.__globals__, name)
            found.append(function.__globals__.get(name, getattr(builtins, name, None)))
        self._use([*found, function.__defaults__, function.__kwdefaults__])
        self._has_news |= not attributes <= self._names
        self._names |= attributes

    def _use(self, values: list[Any]) -> None:
        """Code that names these may call them, with any arguments."""
        self._follow(None, values)
        for value in values:
            is_plain = isinstance(value, type) or (callable(value) and is_library(type(value)))
            if is_plain and not is_users(getattr(value, "__func__", value)):
                module, label = origin_of(value)
                if isinstance(value, type):
                    self._add_owner(value)
                is_unknown = isinstance(value, type) and reach_of(module, label) is Reach.ANYTHING
                if is_unknown or asks_the_system(value, (), {}):
                    self.log.note_effect(f"may call {module}.{label}")
                if may_draw(module, label):
                    watch_global_generator(self.log)

    def _add_owner(self, owner: Any) -> set[str]:
        self._has_news |= id(owner) not in self._owners
        return self._owners.setdefault(id(owner), (owner, set()))[1]

    def _match_names(self) -> None:
        self._has_news = False
        if not self._names.isdisjoint(("rvs", "sample")):
            watch_global_generator(self.log)
        for owner, tried in list(self._owners.values()):
            for name in self._names - tried:
                tried.add(name)
                if isinstance(owner, ModuleType) and name in dir(owner):
                    getattr(owner, name, None)  # a submodule may be imported on first use
                if (value := stored(owner, name)) is not ABSENT:
                    self.log.note_attribute(owner, name)
                    self._use([value])
