"""The values in which states differ, and which of them may share their memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....ir import ArrayType, Operand
from ...tracer.mixed_numbers import Choices
from ...tracer.storage import Storage
from .values import is_outer

Key = tuple[tuple[Hashable, ...], ArrayType]  # the way to a leaf, and its type


@dataclass(eq=False)
class Leaf:
    key: Key
    read: Callable[[int], Operand]  # its value in one of the states, computed in that one's trace
    spare: Operand | None = None  # what costs nothing to give where the leaf is not needed
    weak: bool = False
    choices: Choices | None = None  # of a number that a loop carries
    is_plain: bool = False  # in the states that no region has made
    storages: list[list[Storage]] = field(default_factory=list)  # for an array, in each state
    aliases: list[Storage] = field(default_factory=list)  # older arrays that it may be
    peers: list[Key] = field(default_factory=list)  # earlier leaves that may be the same array

    def link(self, storages: list[list[Storage]]) -> None:
        self.storages = storages
        related = {id(y): y for row in storages for x in row for y in (x, *(x.aliases or ()))}
        self.aliases = [y for y in related.values() if is_outer(y)]


def find_peers(leaves: Iterable[Leaf]) -> None:
    """Link the arrays that share their memory in some state, so that no write goes unseen."""
    holders: dict[tuple[int, int], list[Key]] = defaultdict(list)
    for leaf in leaves:
        held = [(k, storage) for k, row in enumerate(leaf.storages) for storage in row]
        for k, storage in held:
            for other in (storage, *(storage.aliases or ())):
                leaf.peers += [x for x in holders[k, id(other)] if x not in leaf.peers]
        for k, storage in held:
            holders[k, id(storage)].append(leaf.key)


@dataclass
class Builder:
    """The leaves' values for one state, and what has been made of them."""

    operands: Mapping[Key, Operand]
    made: dict[Hashable, Any] = field(default_factory=dict)

    def storage(self, leaf: Leaf, *, is_argument: bool) -> Storage:
        storage = self.made[leaf.key] = Storage(self.operands[leaf.key])
        storage.is_argument = is_argument
        for other in (*leaf.aliases, *(self.made[key] for key in leaf.peers)):
            if not (is_argument and other.is_argument):
                storage.may_be(other)
        return storage
