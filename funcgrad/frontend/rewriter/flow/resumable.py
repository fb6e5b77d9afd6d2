"""Making a function's frame a value, so that a part of it can be run several times, or not at all.

The function runs as it is until it comes to a loop, or to a branch on a traced value. There it
packs its variables and its stack, and hands them to the `driver`. That runs the rest one block at
a time with the stepper, a second copy of the code which starts at any block and stops at the next.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from bytecode import Bytecode
from bytecode.instr import CellVar, Compare, FreeVar, Instr, Label

from ..instructions import Step, apply, instructions, jump_if_true, with_real_bools
from .blocks import Held, Piece, cut
from .graph import RETURN, FlowGraph, Kind
from .plan import TOTAL, Plan, Unbound

_SEE_THE_FRAME = frozenset("_getframe breakpoint currentframe dir eval exec locals".split())
_COMPREHENSIONS = frozenset({"<dictcomp>", "<genexpr>", "<listcomp>", "<setcomp>"})
_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_LOAD_CELL = "LOAD_CLOSURE" if sys.version_info < (3, 13) else "LOAD_FAST"
_BLOCK = "the block"


def can_resume(code: CodeType, listing: Bytecode) -> bool:
    """Whether the code has jumps, and does nothing that ties it to one frame."""
    found = [item for item in listing if isinstance(item, Instr)]
    return (
        not code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        and _SEE_THE_FRAME.isdisjoint(code.co_names)
        and any(each.has_jump() for each in found)
        and all(each.name != "SEND" for each in found)
    )


def _shares(code: CodeType, name: str) -> Iterator[str]:
    """The names of the inner functions that close over a variable."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and name in inner.co_freevars:
            yield from (inner.co_name, *_shares(inner, name))


class Resumable:
    """Assembles the function and its stepper from a listing that has the other hooks in it."""

    def __init__(
        self, code: CodeType, listing: Bytecode, hooks: Mapping[str, Any], stack_size: int
    ) -> None:
        self.listing, self.hooks = listing, hooks
        self.cells, self.free = code.co_cellvars, code.co_freevars
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.variables = [*dict.fromkeys([*code.co_varnames, *self.cells]), TOTAL]
        self.pieces = cut([x for item in listing for x in self._normalised(item)], self.variables)
        depth = max(len(piece.stack or ()) for piece in self.pieces)
        self.names = [*self.variables, *(f"the value {k} of an expression" for k in range(depth))]
        self.stack_size = stack_size + len(self.names) + len(self.free)
        cells = {
            self.names.index(name): _COMPREHENSIONS.issuperset(_shares(code, name))
            for name in self.cells
        }
        graph = FlowGraph([piece.block for piece in self.pieces])
        self.plan = Plan(code.co_filename, self.names, cells, graph, self._stepper)
        self.location = next(x.location for x in listing if isinstance(x, Instr) and x.lineno)

    def _normalised(self, item: Any) -> list[Any]:
        """Leave no variable unbound and no NULL on the stack, unless it is there on every run."""
        name = getattr(item, "name", None)
        steps: list[Step] = []
        if name == "LOAD_FAST_AND_CLEAR":
            steps = [("LOAD_FAST", item.arg)]
        elif name == "DELETE_FAST":
            steps = [("LOAD_FAST", item.arg), *apply("loaded", 1), ("POP_TOP",)]
            steps += [("LOAD_CONST", Unbound(item.arg)), ("STORE_FAST", item.arg)]
        elif name == "STORE_FAST_STORE_FAST":
            steps = [("STORE_FAST", variable) for variable in item.arg]
        elif name == "RETURN_CONST":
            steps = [("LOAD_CONST", item.arg), ("RETURN_VALUE",)]
        elif name == "LOAD_SPECIAL":
            method = f"__{item.arg.name.strip('_').lower()}__"
            steps = [*apply("special_method", 1, method), ("PUSH_NULL",)]
        return instructions(steps, self.hooks, item.location) if steps else [item]

    @property
    def can_pause_at_yields(self) -> bool:
        return all(piece.can_pause for piece in self.pieces if piece.block.kind is Kind.YIELD)

    def function(self) -> CodeType:
        """The code that a call starts."""
        items: list[Any] = []
        exits: dict[int, Label] = {}
        for k, piece in enumerate(self.pieces[1:], 1):
            test: list[Step] = []
            if piece.can_pause and k in self.plan.graph.loops:
                test = [*apply("wants_loop", 0, self.is_generator)]
            elif piece.can_pause and piece.block.kind is Kind.BRANCH and not self.is_generator:
                test = [("COPY", 1), *apply("is_traced", 1)]
            if test:
                test.append(jump_if_true(exits.setdefault(k, Label())))
            items += [piece.label, *self._at(piece, test), *with_real_bools(piece.items)]

        arguments = {*self.listing.argnames, *self.cells}
        unbind = [
            step
            for name in self.names
            if name not in arguments
            for step in [("LOAD_CONST", Unbound(name)), ("STORE_FAST", name)]
        ]
        first = next(k for k, x in enumerate(items) if getattr(x, "name", None) == "RESUME")
        items[first + 1 : first + 1] = instructions(unbind, self.hooks, self.location)
        closure = [(_LOAD_CELL, FreeVar(name)) for name in self.free]
        hand_over = [*closure, ("BUILD_TUPLE", len(closure)), *apply("drive", 3, self.plan)]
        return self._assembled(self._like_listing(), items + self._exits(exits, hand_over))

    def _stepper(self) -> CodeType:
        exits = {k: Label() for k, piece in enumerate(self.pieces) if piece.can_pause}
        start: list[Step] = [("COPY_FREE_VARS", len(self.free))] if self.free else []
        items: list[Any] = instructions([*start, ("RESUME", 0)], self.hooks, self.location)
        body: list[Any] = []
        for k, piece in enumerate(self.pieces[1:], 1):
            body.append(piece.label)
            if k in exits and piece.block.kind is Kind.BRANCH:
                body += self._at(piece, [("COPY", 1), *apply("is_traced", 1)])
                body += self._at(piece, [jump_if_true(exits[k])])
            elif k in exits:
                entry = Label()
                items += self._entry(k, entry)
                body += [*self._at(piece, [("JUMP_FORWARD", exits[k])]), entry]
            body += [self._in_stepper(item, exits[RETURN]) for item in with_real_bools(piece.items)]
        listing = self._like_listing()
        listing.argnames = [*self.names, _BLOCK]
        listing.argcount, listing.posonlyargcount, listing.kwonlyargcount = (
            len(self.names) + 1,
            0,
            0,
        )
        listing.flags &= ~_NOT_PLAIN
        return self._assembled(listing, items + body + self._exits(exits, [("BUILD_TUPLE", 2)]))

    @staticmethod
    def _in_stepper(item: Any, returning: Label) -> Any:
        name = getattr(item, "name", "")
        if name == "RETURN_VALUE":
            return Instr("JUMP_FORWARD", returning, location=item.location)
        if "_FAST" in name and isinstance(item.arg, CellVar):  # every cell is an argument here
            return Instr(name, item.arg.name, location=item.location)
        return item

    def _entry(self, number: int, label: Label) -> list[Any]:
        """If this is the block to run, put its stack in place and go there."""
        piece, other = self.pieces[number], Label()
        steps: list[Step] = [("LOAD_FAST", _BLOCK), ("LOAD_CONST", number)]
        steps += [("COMPARE_OP", Compare.NE), jump_if_true(other)]
        for held, slot in zip(piece.stack or (), piece.block.stack, strict=True):
            steps.append(("PUSH_NULL",) if held is Held.NULL else ("LOAD_FAST", self.names[slot]))
        return [*self._at(piece, [*steps, ("JUMP_FORWARD", label)]), other]

    def _exits(self, labels: Mapping[int, Label], finish: Iterable[Step]) -> list[Any]:
        """For each block, code that puts its number and the slots on the stack for `finish`."""
        items: list[Any] = []
        end = Label()
        for number, label in labels.items():
            piece = self.pieces[number]
            steps: list[Step] = []
            for held, slot in reversed([*zip(piece.stack or (), piece.block.stack, strict=True)]):
                steps.append(("STORE_FAST", self.names[slot]))
                if held is Held.NULL:
                    steps += [("LOAD_CONST", None), ("STORE_FAST", self.names[slot])]
            steps += [("LOAD_CONST", number), ("JUMP_FORWARD", end)]
            items += [label, *self._at(piece, steps)]
        slots = [
            ("LOAD_CLOSURE", CellVar(name))
            if name in self.cells and sys.version_info < (3, 13)
            else ("LOAD_FAST", name)
            for name in self.names
        ]
        steps = [*slots, ("BUILD_TUPLE", len(slots)), *finish, ("RETURN_VALUE",)]
        return [*items, end, *instructions(steps, self.hooks, self.location)]

    def _at(self, piece: Piece, steps: Iterable[Step]) -> list[Instr]:
        location = next((x.location for x in piece.code if x.lineno), self.location)
        return instructions(steps, self.hooks, location)

    def _like_listing(self) -> Bytecode:
        listing = Bytecode()
        listing._copy_attr_from(self.listing)
        return listing

    def _assembled(self, listing: Bytecode, items: list[Any]) -> CodeType:
        listing[:] = items
        return listing.to_code(stacksize=self.stack_size, compute_exception_stack_depths=False)
