"""Writing and reading tapes. As a value, a tape is its address: an int64 like any other."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...ir import ArrayType, Program
from ..loop_ir.algebra import INT64
from ..loop_ir.expressions import Affine, Buffer, Expr
from ..loop_ir.nodes import Close, Measure, Open, Region, Reserve, walk
from .arrays import Formula, MemRef, stored_dtype, strides_in_order
from .writer import Writer


def _rows(writer: Writer, row: ArrayType) -> MemRef:
    """The rows of a tape that has no memory yet. The first axis stands for any number of them."""
    inner = range(row.ndim) if writer.shares_tapes else writer.unrolling.memory_order(row.shape)
    shape, tape = (1, *row.shape), Buffer(stored_dtype(row.dtype), row.size, is_tape=True)
    return MemRef(tape, shape, strides_in_order(shape, [0, *(axis + 1 for axis in inner)]))


def reserved(writer: Writer, row: ArrayType, count: Expr) -> MemRef:
    """Room to write so many rows."""
    rows = _rows(writer, row)
    writer.block.append(Reserve(rows.buffer, count))
    return rows


def extend(writer: Writer, rows: MemRef, count: Expr, kept: Expr) -> None:
    writer.block.append(Reserve(rows.buffer, count, kept))


def closed(writer: Writer, rows: MemRef, count: Expr) -> Formula:
    """The tape, once so many rows are written."""
    address = writer.allocate((), INT64)
    writer.block.append(Close(writer.algebra.load(rows.buffer, Affine(0)), count, address.buffer))
    return writer.read(address)


def opened(writer: Writer, tape: Formula, row: ArrayType, count: Expr) -> MemRef:
    """The first `count` rows, to be read."""
    rows = _rows(writer, row)
    writer.block.append(Open(rows.buffer, tape.parts[0], count))
    return rows


def length_of(writer: Writer, tape: Formula) -> Expr:
    length = writer.allocate((), INT64)
    writer.block.append(Measure(tape.parts[0], length.buffer))
    return writer.read(length).parts[0]


@contextlib.contextmanager
def freed_after(writer: Writer, program: Program) -> Iterator[None]:
    """Free the tapes that are made inside, unless `program`, which makes them, gives any."""
    start = len(writer.block)
    yield
    steps = writer.block[start:]
    is_kept = any(type.is_tape for type in program.output_types)
    if not is_kept and any(isinstance(node, Reserve) for node in walk(steps)):
        writer.block[start:] = [Region(steps)]
