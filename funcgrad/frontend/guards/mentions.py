"""The names in a code object, for functions that run without hooks."""

from __future__ import annotations

import dis
import functools
from collections import deque
from types import CodeType


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """The global variables, the attributes and the imported modules that code names."""
    variables: set[str] = set()
    attributes: set[str] = set()
    modules: set[str] = set()
    pending = deque([code])
    while pending:
        code = pending.popleft()
        pending += [each for each in code.co_consts if isinstance(each, CodeType)]
        attributes |= {each for each in code.co_consts if type(each) is str}  # for `getattr`
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                modules |= {instruction.argval, instruction.argval.partition(".")[0]}
            elif instruction.opcode in dis.hasname:
                is_variable = instruction.opname.endswith(("GLOBAL", "GLOBALS", "NAME"))
                (variables if is_variable else attributes).add(instruction.argval)
    return frozenset(variables), frozenset(attributes), frozenset(modules)
