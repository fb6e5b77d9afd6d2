"""Which exceptions a running frame would catch, read from its bytecode."""

from __future__ import annotations

import bisect
import dis
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

Name = list[str]  # a variable and the attributes that are read from it

_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_PLUMBING = ("CALL", "PRECALL", "SWAP", "BUILD_TUPLE", "EXTENDED_ARG", "NOP", "NOT_TAKEN")


class _Listing:
    """The instructions of rewritten code, in which each attribute is read by a hook."""

    def __init__(self, code: CodeType) -> None:
        found: Any = dis.Bytecode(code)
        self.entries, self.instructions = found.exception_entries, list(found)
        self.offsets = [each.offset for each in self.instructions]

    def _from(self, offset: int) -> list[dis.Instruction]:
        return self.instructions[bisect.bisect_left(self.offsets, offset) :]

    def handled(self, offset: int) -> Iterator[Name | None]:
        """What the handlers around an instruction name. `None` may be any class."""
        seen = set()
        while entry := next((x for x in self.entries if x.start <= offset < x.end), None):
            if (offset := entry.target) in seen:
                return
            seen.add(offset)
            first, *rest = self._from(offset)
            if first.opname == "PUSH_EXC_INFO":
                yield from self._clauses(rest)

    def _clauses(self, rest: list[dis.Instruction]) -> Iterator[Name | None]:
        while True:
            first = next(x for x in rest if not _is_plumbing(x))
            if first.opname == "POP_TOP":  # a bare `except`
                yield None
            end = next((k for k, x in enumerate(rest) if x.opname == "CHECK_EXC_MATCH"), None)
            # In a `finally` or a `with`, the next match is that of another statement.
            if (
                end is None
                or not first.opname.startswith("LOAD")
                or _line(rest[end]) > _line(first)
            ):
                return
            yield from _names(rest[:end])
            rest = self._from(next(x for x in rest[end:] if "JUMP" in x.opname).argval)


def _is_plumbing(instruction: dis.Instruction) -> bool:
    return instruction.opname in _PLUMBING or type(instruction.argval) is FunctionType


def _line(instruction: dis.Instruction) -> int:
    return getattr(instruction.positions, "lineno", None) or 0


def _names(expression: list[dis.Instruction]) -> list[Any]:
    names: list[Name] = []
    hook = ""
    for each in expression:
        if type(each.argval) is FunctionType:
            hook = each.argval.__name__
        elif each.opname.startswith(_LOADS):
            names.append([each.argval])
        elif each.opname == "LOAD_CONST" and hook == "read_attribute":
            names[-1].append(each.argval)
        elif each.opname not in (*_PLUMBING, "LOAD_CONST") or hook == "read_item":
            return [None]
    return names


_listings: dict[int, _Listing] = {}  # by id, since code objects from different files can be equal


def _listing(code: CodeType) -> _Listing:
    if id(code) not in _listings:
        _listings[id(code)] = _Listing(code)
        weakref.finalize(code, _listings.pop, id(code), None).atexit = False
    return _listings[id(code)]


def may_catch(frame: FrameType, kind: type[BaseException]) -> bool:
    """Whether an `except` around the frame's current instruction may match this class."""
    if not frame.f_code.co_exceptiontable:
        return False
    for name in _listing(frame.f_code).handled(frame.f_lasti):
        if name is None:
            return True
        scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
        found: Any = next((scope[name[0]] for scope in scopes if name[0] in scope), None)
        for attribute in name[1:]:
            found = getattr(found, attribute, None)
        try:
            if issubclass(kind, found):
                return True
        except TypeError:  # not what it seemed
            return True
    return False
