"""The call of a compiled program, which is what `jit` binds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from ..control.call import call_p
from ..ir import Operand, Program, bind, evaluate
from .kernel import kernel_for

# A user's setting and no part of a trace, so it follows contexts such as asyncio's tasks.
is_jit_disabled = ContextVar(
    "is_jit_disabled",
    default=os.environ.get("FUNCGRAD_DISABLE_JIT", "").lower() not in ("", "0", "false", "no"),
)


@call_p.rule
def _call_evaluate(*arrays: Any, program: Program) -> list[Any]:
    if is_jit_disabled.get():
        return evaluate(program, arrays)
    return list(kernel_for(program)(*arrays))


def call(program: Program, operands: Sequence[Operand]) -> list[Operand]:
    return bind(call_p, *operands, program=program)
