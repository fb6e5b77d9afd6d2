"""A program that runs as one native call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler import to_loops
from ..compiler.emit.kernel import Assembly, emit_kernel
from ..compiler.target import host_target
from ..ir import Program, memoized
from . import arena

Array = np.ndarray[Any, Any]


class Kernel:
    def __init__(self, program: Program) -> None:
        self.lowered = to_loops(program)
        self.output_types = program.output_types
        self.constants = tuple(self.lowered.constants.values())

    @functools.cached_property
    def assembly(self) -> Assembly:
        return emit_kernel(self.lowered, host_target())

    @functools.cached_property
    def run(self) -> Callable[[tuple[Array, ...]], int]:
        """Takes the inputs, constants and outputs, all C-contiguous, and gives a status."""
        from .native import native_code  # which imports Numba

        nbytes = self.assembly.arena_bytes
        native = native_code(self.assembly, len(self.lowered.arguments) + bool(nbytes))

        def with_arena(arrays: tuple[Array, ...]) -> int:
            memory = arena.borrow(nbytes)
            status = native((*arrays, memory))
            arena.give_back(memory)
            return status

        return with_arena if nbytes else native

    def exception(self, status: int) -> Exception:
        return self.assembly.failures[status - 1].exception()

    def __call__(self, *arrays: Array) -> list[Array]:
        inputs = (np.asarray(array, order="C") for array in arrays)
        outputs = [np.empty(*type) for type in self.output_types]
        if status := self.run((*inputs, *self.constants, *outputs)):
            raise self.exception(status)
        return outputs


@memoized
def kernel_for(program: Program) -> Kernel:
    return Kernel(program)
