"""Cutting a function's instructions into the blocks of its control-flow graph."""

from __future__ import annotations

import enum
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from bytecode.instr import CellVar, Instr, Label, TryBegin, TryEnd

from .graph import RETURN, Block, Kind

_READS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "DELETE_DEREF")
_ASSIGNS = ("STORE_FAST", "STORE_DEREF")
_LOOP_END = 1 if sys.version_info < (3, 13) else 2  # instructions


class Held(enum.Enum):
    """What a place on the stack holds."""

    VALUE = enum.auto()
    NULL = enum.auto()
    EXCEPTION = enum.auto()  # Python's own record of one that is being handled


@dataclass(eq=False)
class Piece:
    """A block, with its instructions."""

    label: Label
    items: list[Any] = field(default_factory=list)
    block: Block = field(default_factory=Block)
    tries: dict[TryBegin, Instr] = field(default_factory=dict)  # and the first that each covers
    stack: list[Held] | None = None  # as it starts; `None` if nothing leads here

    @property
    def code(self) -> list[Instr]:
        return [item for item in self.items if isinstance(item, Instr)]

    @property
    def can_pause(self) -> bool:
        """Whether the frame can be copied here, and go on elsewhere."""
        return self.stack is not None and Held.EXCEPTION not in self.stack and not self.ends_loop

    @property
    def ends_loop(self) -> bool:
        """Whether it pops a spent iterator. Python skips over that by counting instructions."""
        return next((x.name for x in self.items if isinstance(x, Instr)), None) == "END_FOR"


def _kind(instruction: Instr) -> Kind:
    if instruction.name.endswith(("_IF_TRUE", "_IF_FALSE")):
        return Kind.BRANCH
    return {"FOR_ITER": Kind.NEXT, "YIELD_VALUE": Kind.YIELD}.get(instruction.name, Kind.CODE)


def cut(items: Sequence[Any], names: Sequence[str]) -> list[Piece]:
    """The pieces by their blocks' numbers. The stack's slots come after those of `names`."""
    pieces = [Piece(Label(), stack=[Held.VALUE]), *_pieces(items)]
    numbers = {piece.label: k for k, piece in enumerate(pieces)}
    for k, piece in enumerate(pieces[1:], 1):
        _link(piece, k, numbers)
        _note_variables(piece, names)
    _follow_stack(pieces, numbers)
    for piece in pieces:
        block = piece.block
        block.stack = range(len(names), len(names) + len(piece.stack or ()))
        if block.kind is Kind.NEXT and pieces[block.successors[1]].ends_loop:
            block.successors[1] += 1
    return pieces


def _pieces(items: Sequence[Any]) -> Iterator[Piece]:
    """An instruction that is not of kind `CODE` gets a piece to itself."""
    piece, covering, has_ended = Piece(Label()), None, False
    for item in items:
        kind = _kind(item) if isinstance(item, Instr) else Kind.CODE
        if isinstance(item, Label):
            yield piece
            piece, has_ended = Piece(item), False
            continue
        if isinstance(item, TryBegin | TryEnd):
            covering = item if isinstance(item, TryBegin) else None
        else:
            if has_ended or (kind is not Kind.CODE and piece.code):
                yield piece
                piece = Piece(Label())
            piece.block.kind = kind
            piece.block.line = piece.block.line or item.lineno or 0
            if covering is not None:
                piece.tries.setdefault(covering, item)
            has_ended = kind is not Kind.CODE or item.has_jump() or item.is_final()
        piece.items.append(item)
        has_ended |= piece.ends_loop and len(piece.code) == _LOOP_END
    yield piece


def _link(piece: Piece, number: int, numbers: dict[Any, int]) -> None:
    block, last = piece.block, next(reversed(piece.code), None)
    block.handlers = {numbers[each.target] for each in piece.tries}
    if last is None or not last.is_final():
        block.successors += [number + 1] if number + 1 < len(numbers) else []
    elif last.name == "RETURN_VALUE":
        block.successors.append(RETURN)
    if last is not None and isinstance(last.arg, Label):
        block.successors.insert(0 if last.name.endswith("_IF_FALSE") else 1, numbers[last.arg])


def _note_variables(piece: Piece, names: Sequence[str]) -> None:
    block = piece.block
    for instruction in piece.code:
        name = instruction.arg.name if isinstance(instruction.arg, CellVar) else instruction.arg
        if instruction.name.startswith(_READS + _ASSIGNS) and isinstance(name, str):
            slot = names.index(name)
            if instruction.name.startswith(_ASSIGNS):
                block.assigns.add(slot)
            elif slot not in block.assigns:
                block.reads.add(slot)


def _follow_stack(pieces: list[Piece], numbers: dict[Any, int]) -> None:
    pending: list[tuple[int, list[Held]]] = [(RETURN + 1, [])]
    while pending:
        number, stack = pending.pop()
        if (piece := pieces[number]).stack is not None:
            continue
        piece.stack = stack
        for instruction in piece.code:
            for each in (each for each, first in piece.tries.items() if first is instruction):
                depth: Any = each.stack_depth
                pushed = [Held.EXCEPTION] * (1 + each.push_lasti)
                pending.append((numbers[each.target], stack[:depth] + pushed))
            if isinstance(instruction.arg, Label):
                pending.append((numbers[instruction.arg], _after(instruction, stack, jump=True)))
            stack = _after(instruction, stack, jump=False)
        if number + 1 in piece.block.successors:
            pending.append((number + 1, stack))


def _after(instruction: Instr, before: list[Held], *, jump: bool) -> list[Held]:
    name, stack = instruction.name, before.copy()
    if name == "SWAP":
        depth: Any = instruction.arg
        stack[-1], stack[-depth] = stack[-depth], stack[-1]
        return stack
    change = 1 if name == "RETURN_GENERATOR" else instruction.stack_effect(jump)
    if change > 0:  # from 3.15, an iterator has a NULL on top of it
        return stack + [Held.NULL if name in ("PUSH_NULL", "GET_ITER") else Held.VALUE] * change
    del stack[len(stack) + change :]
    if name.startswith("CALL"):
        stack[-1] = Held.VALUE
    return stack
