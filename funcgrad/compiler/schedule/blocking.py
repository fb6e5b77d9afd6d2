"""Plans each matrix product: its table of offsets, and the blocks that threads share out."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..loop_ir.algebra import INT64
from ..loop_ir.expressions import Buffer, Load
from ..loop_ir.nodes import walk
from ..loop_ir.product import (
    BLOCK_LINES,
    FEWER_ROWS,
    LONGEST_STRETCH,
    MORE_ROWS,
    Blocking,
    Plan,
    Product,
    Table,
)
from ..loop_ir.program import LoopProgram
from ..loop_ir.tiles import Cut, Tiles
from ..target import CACHE_LINE

_TASK_PRODUCTS = 2**18
_ENOUGH_BLOCKS = 8
_ROWS_UNIT = math.lcm(FEWER_ROWS, MORE_ROWS)
_SHORT_BLOCK, _TALL_BLOCK = 96, 240  # rows


def plan_products(program: LoopProgram) -> None:
    for node in walk(program.body):
        if isinstance(node, Product) and not node.plans:
            node.plans = [_plan(program, node, _block_columns(node), is_shared_out=True)]
        elif isinstance(node, Tiles):
            for member, axis in node.members.items():
                if isinstance(member, Product):
                    member.plans = _strip_plans(program, member, axis, node.cut)


def _strip_plans(program: LoopProgram, product: Product, axis: int, cut: Cut) -> list[Plan]:
    """For most strips, and for the last. One routine runs both, so their blocks have one width."""
    lengths = dict.fromkeys((cut.length, cut.last(product.domain[axis])))
    strips = [_shortened(product, axis, length) for length in lengths]
    width = _block_columns(strips[0])
    return [_plan(program, strip, width, is_shared_out=False) for strip in strips]


def _shortened(product: Product, axis: int, length: int) -> Product:
    domain = tuple(length if k == axis else n for k, n in enumerate(product.domain))
    return dataclasses.replace(product, domain=domain)


def _plan(program: LoopProgram, product: Product, width: int, *, is_shared_out: bool) -> Plan:
    (a, b), c, (matrices, rows, terms, columns) = product.pairs[0], product.result, product.groups

    def offsets(load: Load, axes: Sequence[int], starts: Sequence[int] = (0,)) -> Any:
        found = np.array(starts, np.int64)
        for axis in axes:
            found = np.add.outer(found, load.at.stride(axis) * np.arange(product.domain[axis]))
        return found.ravel()

    a_starts, b_starts = (
        [x.at.offset - side[0].at.offset for x in side] for side in zip(*product.pairs, strict=True)
    )
    table = Table(
        a_matrices=offsets(a, matrices),
        b_matrices=offsets(b, matrices),
        c_matrices=offsets(c, matrices),
        a_rows=offsets(a, rows),
        c_rows=offsets(c, rows),
        a_terms=offsets(a, terms, a_starts),
        b_terms=offsets(b, terms, b_starts),
        b_columns=offsets(b, columns),
    )
    holder = Buffer(INT64, sum(map(len, table)))
    program.constants[holder] = np.concatenate(table) * c.dtype.itemsize
    is_adjacent = bool(np.all(np.diff(table.b_columns) == 1))
    return Plan(holder, _blocking(product, width, is_adjacent, is_shared_out))


def _block_columns(product: Product) -> int:
    """Wide blocks load least, unless too many of their columns are padding."""
    columns, line = product.sides[-1], CACHE_LINE // product.result.dtype.itemsize
    widths = (lines * line for lines in BLOCK_LINES)
    return min(widths, key=lambda width: math.ceil(columns / width) * (width + line / 2))


def _blocking(product: Product, width: int, is_adjacent: bool, is_shared_out: bool) -> Blocking:
    matrices, rows, terms, columns = product.sides
    across = matrices * math.ceil(columns / width)
    # Each block copies its columns of B, which takes longer if they are not adjacent.
    down = math.ceil(rows / (_SHORT_BLOCK if is_adjacent and is_shared_out else _TALL_BLOCK))
    if is_shared_out:
        down = max(down, math.ceil(min(_ENOUGH_BLOCKS, product.work // _TASK_PRODUCTS) / across))
    block_rows = _ROWS_UNIT * math.ceil(rows / down / _ROWS_UNIT)
    blocks = across * math.ceil(rows / block_rows)
    in_a_task = math.ceil(_TASK_PRODUCTS * blocks / product.work) if is_shared_out else blocks
    return Blocking(
        *product.sides,
        accumulates=product.accumulates,
        is_adjacent=is_adjacent,
        block_rows=block_rows,
        block_columns=width,
        stretch=math.ceil(terms / math.ceil(terms / LONGEST_STRETCH)),
        blocks=blocks,
        task_blocks=min(blocks, in_a_task),
    )
