"""Copying a code object with hooks in it."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

from bytecode import Bytecode
from bytecode.instr import UNSET, Compare, Instr

from .flow.resumable import Resumable, can_resume
from .instructions import Step, apply, instructions, with_real_bools

# Up to 3.12 a call's stack is [NULL, callee, *args] or [function, first, *rest], and nothing at
# the call tells which. We put `operator.call` for each NULL, so that a hook can look.
_NULL_COMES_FIRST = sys.version_info < (3, 13)
_NULL: Step = ("LOAD_CONST", operator.call) if _NULL_COMES_FIRST else ("PUSH_NULL",)
_HOOK_STACK = 4  # the most that a hook adds to the stack's depth

_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
}
_LOADS = frozenset({"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF"})
_CALLS = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_CALL_PREFIXES = frozenset({"KW_NAMES", "PRECALL"})
_UNARY = {"UNARY_NEGATIVE": "neg", "UNARY_POSITIVE": "pos", "UNARY_INVERT": "invert"}

# These read or change a value in ways that no hook follows. Each has its depths on the stack.
_EXPOSING = {
    "CONVERT_VALUE": (1,),
    "DELETE_ATTR": (1,),
    "DELETE_SUBSCR": (2,),
    "FORMAT_SIMPLE": (1,),
    "FORMAT_WITH_SPEC": (2,),
    "MATCH_MAPPING": (1,),
    "MATCH_SEQUENCE": (1,),
}
_UNPACKING = frozenset({"DICT_MERGE", "DICT_UPDATE", "LIST_EXTEND", "SET_UPDATE"})


def rewrite(
    code: CodeType, hooks: Mapping[str, Any], nested: Callable[[CodeType], CodeType]
) -> CodeType:
    """The code with `hooks` in it, at the same file and lines. `nested` rewrites inner code."""
    listing = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    items: list[Any] = []
    prefixes: list[Step] = []  # nothing may come between these and their call
    previous = Instr("NOP")
    for item in listing:
        if not isinstance(item, Instr):
            items.append(item)
        elif item.name in _CALL_PREFIXES:
            prefixes.append((item.name, item.arg))
        else:
            if item.name in _CALLS:
                steps, prefixes = (
                    [*_before_call(item, previous), *prefixes, _step(item), *_after_result()],
                    [],
                )
            elif isinstance(item.arg, CodeType) and item.arg.co_flags & inspect.CO_OPTIMIZED:
                steps = [(item.name, nested(item.arg))]
            elif item.name == "IS_OP" and _is_builtin(previous):
                # Python would inline its own copy of `any` or `tuple`, and bypass our override.
                steps = [("POP_TOP",), ("POP_TOP",), ("LOAD_CONST", False)]
            else:
                steps = list(_replacement(item.name, item.arg))
            previous = item
            items += instructions(steps, hooks, item.location) or [item]
    listing[:] = items
    stack_size = code.co_stacksize + _HOOK_STACK
    if can_resume(code, listing):
        resumable = Resumable(code, listing, hooks, stack_size)
        if resumable.can_pause_at_yields:
            return resumable.function()
    listing[:] = with_real_bools(items)
    return listing.to_code(stacksize=stack_size, compute_exception_stack_depths=False)


def _is_builtin(instruction: Any) -> bool:
    return instruction.name == "LOAD_COMMON_CONSTANT" and instruction.arg.name.startswith("BUILTIN")


def _step(instruction: Instr) -> Step:
    return _as_it_is(instruction.name, instruction.arg)


def _as_it_is(name: str, arg: Any) -> Step:
    return (name,) if arg is UNSET else (name, arg)


def _after_result() -> list[Step]:
    return [("BUILD_LIST", 1), *apply("take_ownership", 1)]


def _show(hook: str, *depths: int) -> Iterator[Step]:
    """Call a hook on each of the values at these depths, and leave the stack as it is."""
    for depth in depths:
        yield from [("COPY", depth), *apply(hook, 1), ("POP_TOP",)]


def _show_pair(hook: str) -> list[Step]:
    """Call a hook on the top two values, and leave the stack as it is."""
    return [("COPY", 2), ("COPY", 2), *apply(hook, 2), ("POP_TOP",)]


def _has_null(call: Instr, previous: Instr) -> bool:
    """Whether a call is surely not one of the compiler's own, which have no NULL.

    Those have no further argument, or leave a `with` block with Nones, or follow a swap.
    """
    if call.arg == 0:
        is_called = isinstance(previous.arg, tuple) and previous.arg[:1] == (True,)
        return previous.name == "LOAD_METHOD" or (is_called and previous.name != "LOAD_CONST")
    leaves_block = call.arg == 2 and previous.name == "LOAD_CONST" and previous.arg is None
    return not leaves_block and previous.name != "SWAP"


def _before_call(call: Instr, previous: Instr) -> Iterator[Step]:
    """Rewrite the callee, which lies under the arguments."""
    count: Any = call.arg
    if call.name == "CALL_FUNCTION_EX":
        count = 2 if sys.version_info >= (3, 14) else 1 + (count & 1)
        yield from _show("unpacked", count)
    depth = count + (call.name == "CALL_KW") + 2
    if not _NULL_COMES_FIRST:
        yield from [("SWAP", depth), *apply("callee", 1), ("SWAP", depth)]
        return
    yield from [("COPY", depth), ("COPY", depth), *apply("callee_after", 2)]
    yield from [("SWAP", depth), ("POP_TOP",)]
    # With a real NULL, Python calls Python without C, whose stack a deep recursion would overflow.
    if call.name == "CALL_FUNCTION_EX" or _has_null(call, previous):
        yield from [("PUSH_NULL",), ("SWAP", depth + 1), ("POP_TOP",)]


def _as_callee() -> list[Step]:
    """Put the value on top where a call expects its callee."""
    return [_NULL, ("SWAP", 2)] if _NULL_COMES_FIRST else [_NULL]


def _replacement(name: str, arg: Any) -> Iterator[Step]:
    """What takes an instruction's place. Nothing means that it stays."""
    if name in _LOADS:
        yield from [(name.removesuffix("_BORROW"), arg), *apply("loaded", 1)]
    elif name in _PAIRS:
        for half, variable in zip(_PAIRS[name], arg, strict=True):
            yield from list(_replacement(half, variable)) or [(half, variable)]
    elif name == "PUSH_NULL" and _NULL_COMES_FIRST:
        yield _NULL
    elif name == "LOAD_GLOBAL":
        yield from [(name, (False, arg[1])), *apply("read_global", 1, arg[1])]
        yield from _as_callee() if arg[0] else ()
    elif name == "STORE_GLOBAL":
        yield from [*apply("write_global", 1, arg), (name, arg)]
    elif name in ("LOAD_ATTR", "LOAD_METHOD"):
        is_called, attribute = arg if isinstance(arg, tuple) else (name == "LOAD_METHOD", arg)
        yield from apply("read_attribute", 1, attribute)
        yield from _as_callee() if is_called else ()
    elif name == "DELETE_GLOBAL":
        yield from [("LOAD_CONST", None), *apply("write_global", 1, arg), ("POP_TOP",)]
        yield name, arg
    elif name == "LOAD_SUPER_ATTR":
        yield from apply("read_super", 3, arg[2])
        yield from _as_callee() if arg[0] else ()
    elif name == "IMPORT_NAME":
        yield from [(name, arg), *apply("imported", 1)]
    elif name == "IMPORT_FROM":
        yield from [(name, arg), ("COPY", 2), *apply("read_imported", 2, arg)]
    elif name in _EXPOSING:
        yield from [*_show("exposed", *_EXPOSING[name]), _as_it_is(name, arg)]
        yield from apply("formatted", 1) if name.startswith("FORMAT") else ()
    elif name == "FORMAT_VALUE":
        yield from [*_show("exposed", 2 if arg & 4 else 1), (name, arg), *apply("formatted", 1)]
    elif name in _UNPACKING:
        yield from [*_show("unpacked", 1), (name, arg)]
    elif name == "LIST_APPEND":
        yield from [("COPY", arg + 1), *apply("append", 2), ("POP_TOP",)]
    elif name == "STORE_ATTR":
        yield from [*apply("write_attribute", 2, arg), ("POP_TOP",)]
    elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and arg.name == "SUBSCR"):
        yield from apply("read_item", 2)
    elif name == "STORE_SUBSCR":
        yield from [*apply("write_item", 3), ("POP_TOP",)]
    elif name in ("BINARY_SLICE", "STORE_SLICE"):
        yield from [("BUILD_SLICE", 2), *_replacement(name.replace("SLICE", "SUBSCR"), None)]
    elif name == "BINARY_OP":
        yield from apply(arg.name, 2)
    elif name in _UNARY:
        yield from apply("unary", 1, _UNARY[name])
    elif name == "CALL_INTRINSIC_1" and arg.name == "INTRINSIC_UNARY_POSITIVE":
        yield from _replacement("UNARY_POSITIVE", None)
    elif name in ("UNPACK_SEQUENCE", "UNPACK_EX"):
        yield from [*apply("unpacked", 1), (name, arg)]
    elif name == "MATCH_CLASS":
        yield from [("SWAP", 2), ("COPY", 3), *apply("pattern_class", 2)]
        yield from [("SWAP", 2), (name, arg)]
    elif name == "PUSH_EXC_INFO":
        yield from [(name,), *apply("caught", 1)]
    elif name == "CHECK_EXC_MATCH":
        yield from [*apply("handled_classes", 1), (name,)]
    elif name == "CONTAINS_OP":
        yield from [*_show_pair("searched"), (name, arg)]
    elif name == "COMPARE_OP":
        plain = Compare[arg.name.removesuffix("_CAST")]  # from 3.13, it may also make a bool
        yield from _show_pair("compared")
        yield from [*apply("with_current", 1), (name, plain), *_after_result()]
        yield from apply("truth", 1) if plain is not arg else ()
    elif name in ("TO_BOOL", "UNARY_NOT"):
        yield from apply("truth" if name == "TO_BOOL" else "negation", 1)
    elif name.endswith(("_IF_TRUE", "_IF_FALSE")) and sys.version_info < (3, 13):
        yield from [*apply("truth", 1), (name, arg)]
    elif name.endswith("_OR_POP"):
        jump = "POP_JUMP_FORWARD" + name.removeprefix("JUMP").removesuffix("_OR_POP")
        yield from [("COPY", 1), *_replacement(jump, arg), ("POP_TOP",)]
    elif name in ("GET_ITER", "GET_YIELD_FROM_ITER"):
        yield from [*apply("iterable", 1), _as_it_is(name, arg)]
    elif name == "IS_OP":
        yield from apply("is_not" if arg else "is", 2)
    elif name == "BUILD_STRING":
        yield from [("BUILD_TUPLE", arg), *apply("built_text", 1)]
    elif name == "BEFORE_WITH" or (
        name == "LOAD_SPECIAL" and arg.name.strip("_").lower() in ("enter", "exit")
    ):
        yield from [*_show("exposed", 1), *apply("context_manager", 1), _as_it_is(name, arg)]
