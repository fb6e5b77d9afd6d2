"""The values of tapes, which the interpreter and kernels hand to each other as they are.

A tape is the address of its rows, which lie in C order after an int64 that counts them, and the
object that keeps that memory alive. A row that is itself a tape is stored as its address. Past its
last row a tape reads as zeros, so `zeros` makes a tape too: the one at address 0.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from .dims import ArrayType
from .program import Operand

Array = np.ndarray[Any, Any]

HEADER_BYTES = 8


def tape_at(address: int, owner: object, type: ArrayType) -> Array:
    tape = np.empty((), type.dtype)
    tape["address"], tape["owner"][()] = address, owner
    return tape


def unused_tape(type: ArrayType) -> Array:
    """What stands for a tape that only another branch writes and reads."""
    return tape_at(0, None, type)


def is_unused(tape: Operand) -> bool:
    return isinstance(tape, np.ndarray) and tape["owner"][()] is None


def length_of(tape: Array) -> int:
    address = int(tape["address"])
    return address and ctypes.c_int64.from_address(address - HEADER_BYTES).value


def write_rows(rows: Array, type: ArrayType) -> Array:
    """A tape with a copy of an array's rows."""
    contents = rows["address"] if type.row.is_tape else rows
    memory = np.empty(HEADER_BYTES + contents.nbytes, np.uint8)
    memory[:HEADER_BYTES].view(np.int64)[0] = len(rows)
    np.ndarray(contents.shape, contents.dtype, memory, HEADER_BYTES)[...] = contents
    owner = (memory, rows) if type.row.is_tape else memory
    return tape_at(memory.ctypes.data + HEADER_BYTES, owner, type)


def read_rows(tape: Array, count: int) -> Array:
    """A copy of the first `count` rows."""
    row = ArrayType((), tape.dtype).row
    rows = np.zeros((count, *row.shape), row.dtype)
    contents = rows["address"] if row.is_tape else rows
    found = np.empty((min(count, length_of(tape)), *row.shape), contents.dtype)
    ctypes.memmove(found.ctypes.data, int(tape["address"]), found.nbytes)
    contents[: len(found)] = found
    if row.is_tape:
        rows["owner"] = tape["owner"]
    return rows
