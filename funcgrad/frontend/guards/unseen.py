"""Guessing what was read where no hook could see it.

A library calls the user's function as it is, and so does Python with most special methods. Such
code is taken to have read every global and attribute that it names.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from ..rewriter.calls import is_library, is_users
from ..rewriter.reads import ABSENT, CONTAINERS, Reads, contents_of, is_record

_UNHOOKED = [
    f"__{name}__"
    for name in (
        "array bool contains enter eq float ge getattr gt index int le len lt ne next"
    ).split()
]


def add_unseen(reads: Reads, reached: Iterable[Any]) -> bool:
    """Add guesses about the objects that the roots lead to. Tells whether there were any."""
    guesser = _Guesser(reads)
    entries: list[Any] = [*reads.globals.values(), *reads.attributes.values()]
    loaded = {id(entry[-1]) for entry in [*entries, *reads.cells.values()]}
    for value in reached:
        function = value.pyfunc if type(value) is np.vectorize else value
        plain = function.__func__ if type(function) is MethodType else function
        if is_users(plain):
            if id(value) in loaded and id(plain) not in reads.functions:
                guesser.follow(function, frozenset())
        elif not isinstance(value, type):
            for name in _UNHOOKED:
                method = getattr(type(value), name, None)
                # Every record has an `__eq__`. Its fields are watched if it is ever compared.
                if is_users(method) and not (name == "__eq__" and is_record(value)):
                    guesser.follow(MethodType(method, value), frozenset())
    for value in reads.copied:
        guesser.follow(value, None)
    guesser.complete()
    return bool(guesser.seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _stored_names(value: Any) -> list[str]:
    members = (member for kind in type(value).__mro__ for member in vars(kind).items())
    slots = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    stored = vars(value) if type(value).__dictoffset__ else ()
    return [name for name in [*stored, *slots] if not name.startswith("__")]


class _Guesser:
    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.seen: dict[tuple[Any, ...], Any] = {}
        self._stack: list[tuple[Any, frozenset[str] | None]] = []

    def follow(self, value: Any, names: frozenset[str] | None) -> None:
        """Take these attributes to be read, in all that it holds too. `None` means all."""
        parts = (value.__func__, value.__self__) if type(value) is MethodType else (value,)
        key = *map(id, parts), names
        if key not in self.seen and not isinstance(value, float | int | str | np.ndarray):
            self.seen[key] = value
            self._stack.append((value, names))

    def complete(self) -> None:
        while self._stack:
            value, names = self._stack.pop()
            if isinstance(value, (*CONTAINERS, tuple)):
                self.reads.note_load(value)
                for item in dict.values(value) if isinstance(value, dict) else value:
                    self.follow(item, names)
            elif type(value) is MethodType and is_users(value.__func__):
                self.follow(value.__self__, self._function(value.__func__))
            elif is_users(value):
                self._function(value)
            elif not is_library(value) and (names is not None or not callable(value)):
                self._attributes(value, names)

    def _function(self, function: Any) -> frozenset[str]:
        names, namespace = frozenset(_names(function.__code__)), function.__globals__
        self.reads.note_call(function)
        for name in names & namespace.keys():
            self.reads.globals.setdefault((id(namespace), name), (namespace, name, namespace[name]))
            self.follow(namespace[name], names)
        for cell in function.__closure__ or ():
            self.follow(contents_of(cell), names)
        return names

    def _attributes(self, owner: Any, names: frozenset[str] | None) -> None:
        for name in _stored_names(owner) if names is None else names:
            member = inspect.getattr_static(owner, name, ABSENT)
            if isinstance(member, property | functools.cached_property):  # reading would run it
                if is_users(getter := getattr(member, "fget", None)):
                    self.follow(MethodType(getter, owner), names)
            elif member is not ABSENT:
                value = getattr(owner, name, ABSENT)
                self.reads.attributes.setdefault((id(owner), name), (owner, name, value))
                self.follow(value, names)
