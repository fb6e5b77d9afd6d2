"""A program that runs as one native call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler import to_loops
from ..compiler.llvm.kernel import Assembly, emit_kernel
from ..compiler.target import host_target
from ..ir import Program, memoized
from ..ir.dims import row_of
from ..options import Options, current_options
from . import arena
from .heap import Chunks
from .lock import compiling

if TYPE_CHECKING:
    from .native import Native

Array = np.ndarray[Any, Any]
Run = Callable[[tuple[Array, ...]], int]


class Kernel:
    """A program's loops, and the machine code that is made of them on first use."""

    def __init__(self, program: Program, options: Options) -> None:
        with compiling:
            self.lowered = to_loops(program, options)
        self.output_types = program.output_types
        self.constants = tuple(self.lowered.constants.values())
        self._assembly: Assembly | None = None
        self._run: Run | None = None

    @property
    def assembly(self) -> Assembly:
        with compiling:
            self._assembly = self._assembly or emit_kernel(self.lowered, host_target())
        return self._assembly

    def load(self) -> Native:
        with compiling:
            from .native import native_code  # which imports Numba

            count = len(self.lowered.arguments) + bool(self.assembly.arena_bytes)
            return native_code(self.assembly, count)

    @property
    def run(self) -> Run:
        """Takes the inputs, constants and outputs, all C-contiguous, and gives a status."""
        if self._run is None:
            function, nbytes = self.load().function, self.assembly.arena_bytes
            self._run = _with_arena(function, nbytes) if nbytes else function
        return self._run

    def exception(self, status: int) -> Exception:
        return self.assembly.failures[status - 1].exception()

    def __call__(self, *arrays: Array) -> list[Array]:
        inputs = (np.asarray(array, order="C") for array in arrays)
        outputs = [np.empty(*type) for type in self.output_types]
        chunks = [np.zeros((), np.int64)] * self.lowered.gives_tapes
        if status := self.run((*inputs, *self.constants, *outputs, *chunks)):
            raise self.exception(status)
        if chunks:
            taken = [x for x in (*arrays, *self.constants) if row_of(x.dtype)]
            owner = Chunks(int(chunks[0]), taken)
            for output in outputs:
                if row_of(output.dtype):
                    output["owner"] = owner
        return outputs


def _with_arena(function: Run, nbytes: int) -> Run:
    def run(arrays: tuple[Array, ...]) -> int:
        memory = arena.borrow(nbytes)
        status = function((*arrays, memory))
        arena.give_back(memory)
        return status

    return run


@memoized
def _kernel(program: Program, options: Options) -> Kernel:
    return Kernel(program, options)


def kernel_for(program: Program) -> Kernel:
    """The one kernel of a program under the current options."""
    return _kernel(program, current_options())
