"""Writing instructions in a way that suits every version of Python."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bytecode import Instr

Step = tuple[Any, ...]  # an instruction's name and, if it has one, its argument


def apply(hook: str, count: int, *constants: Any) -> Iterator[Step]:
    """Replace the top `count` values by `hooks[hook](*those, *constants)`."""
    yield "LOAD_HOOK", hook
    yield from (("SWAP", depth) for depth in range(count + 1, 1, -1))
    yield from (("LOAD_CONST", constant) for constant in constants)
    arguments = count + len(constants) - 1  # the first one takes the place of a method's `self`
    if sys.version_info < (3, 12):
        yield "PRECALL", arguments
    yield "CALL", arguments


def jump_if_true(label: Any) -> Step:
    """Pop a bool, and jump ahead if it is true."""
    return "POP_JUMP_FORWARD_IF_TRUE" if sys.version_info < (3, 12) else "POP_JUMP_IF_TRUE", label


def with_real_bools(items: Iterable[Any]) -> Iterator[Any]:
    """From 3.13 a jump takes only a real bool, and would not ask a traced one for its truth."""
    for item in items:
        is_branch = isinstance(item, Instr) and item.name.endswith(("_IF_TRUE", "_IF_FALSE"))
        if is_branch and sys.version_info >= (3, 13):
            yield Instr("TO_BOOL", location=item.location)
        yield item


def instructions(steps: Iterable[Step], hooks: Mapping[str, Any], location: Any) -> list[Instr]:
    steps = [("LOAD_CONST", hooks[x[1]]) if x[0] == "LOAD_HOOK" else x for x in steps]
    return [Instr(*step, location=location) for step in steps]
