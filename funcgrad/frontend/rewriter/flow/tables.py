"""The item of a list, a tuple or a dict at an index that only the run will know."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .... import primitives as p
from ...tracer.array import TracedArray, is_weak
from ...tracer.choices import chosen, would_round
from ...tracer.conversion import as_traced, to_operand
from ...tracer.paths import note_copy
from ...tracer.regions import RegionError
from . import values as v
from .lists import FrozenList


def item_at(items: Sequence[Any], index: TracedArray) -> Any:
    """What `items[index]` gives, if the items differ only in their numbers."""
    if not items:
        raise IndexError(f"{type(items).__name__} index out of range")
    for each in items:
        if type(each) is list:
            note_copy(each)
    items = [list(x) if type(x) is FrozenList else x for x in items]
    first = items[0]
    if all(map(v.is_number, items)):
        return number_at(items, index)
    if all(v.is_same(x, first) for x in items):
        as_traced([0] * len(items))[index]  # for its IndexError
        return first
    if all(map(v.is_array, items)) and len({(x.shape, x.dtype) for x in items}) == 1:
        return row_at(items, index)
    is_alike = all(type(x) is type(first) for x in items)
    if is_alike and (v.is_immutable(first) or type(first) is list):
        rows: list[Any] = [v.parts_of(x) for x in items]
        if rows[0] is not None and all(x.keys() == rows[0].keys() for x in rows):
            columns = {name: item_at([x[name] for x in rows], index) for name in rows[0]}
            if type(first) is list:
                return FrozenList(columns.values())
            return v.from_parts(type(first), columns)
    raise RegionError(f"an item is picked from a sequence that holds {v.describe(first)}")


def number_at(items: Sequence[Any], index: TracedArray) -> TracedArray:
    if would_round(items):
        raise RegionError("an item is picked from floats and ints that no float can hold")
    picked = as_traced(items)[index]
    picked.weak = all(map(is_weak, items))
    return chosen(picked, items)


def value_at(table: dict[Any, Any], key: TracedArray) -> Any:
    """What `table[key]` gives, if its keys are ints."""
    if not table or not all(type(x) is int and v.is_number(x) for x in table):
        raise RegionError("a dict is indexed by a traced int")
    keys = np.array(list(table))
    order = np.argsort(keys)
    place = np.minimum(np.searchsorted(keys[order], key), len(keys) - 1)
    p.check(to_operand(as_traced(keys[order])[place] == key), KeyError, "a key is not in the dict")
    return item_at(list(table.values()), as_traced(order)[place])


def row_at(items: Sequence[Any], index: TracedArray) -> TracedArray:
    table = as_traced(list(items))
    table.storage.is_argument = True  # a write to this copy would be lost
    for storage in (v.traced(x).storage for x in items):
        if not storage.is_argument:
            table.storage.may_be(storage)
    return chosen(table[index])
