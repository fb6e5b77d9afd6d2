"""A program that runs as one native call."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler import to_loops
from ..compiler.llvm.kernel import Assembly, emit_kernel
from ..compiler.target import host_target
from ..ir import Program, memoized
from ..ir.dims import row_of
from ..lazy import cached_property
from ..options import Options, current_options
from ..singular import GIVES_UP, Variant, first_variant
from . import arena
from .heap import Chunks
from .lock import compiling

if TYPE_CHECKING:
    from .native import Native

Array = np.ndarray[Any, Any]
Run = Callable[[tuple[Array, ...]], int]

_MOST_SKIPS = 255


class Kernel:
    """A program's loops, and the machine code that is made of them on first use.

    It may give a call up to a more careful kernel, which is compiled when that first happens.
    """

    def __init__(self, variant: Variant, options: Options) -> None:
        with compiling:
            self.lowered = to_loops(variant.program, options)
        self.lowered.has_plain_products = variant.has_plain_products
        self.output_types = variant.program.output_types
        self.calls_special = any(each.traits.special for each in variant.program.primitives)
        self._careful_variant, self._options = variant.fallback, options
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
            run = _with_arena(function, nbytes) if nbytes else function
            self._run = self._with_fallback(run) if GIVES_UP in self.assembly.failures else run
        return self._run

    @cached_property
    def fallback(self) -> Kernel:
        assert self._careful_variant is not None
        return Kernel(self._careful_variant(), self._options)

    @property
    def complete(self) -> Kernel:
        """The kernel that gives up no call."""
        return self if self._careful_variant is None else self.fallback.complete

    def _with_fallback(self, function: Run) -> Run:
        """A kernel that keeps giving up is tried ever more seldom. Threads may race to count."""
        gives_up, skips, patience = self.assembly.failures.index(GIVES_UP) + 1, 0, 0
        start = len(self.lowered.inputs)
        stop = start + len(self.constants)

        def run(arrays: tuple[Array, ...]) -> int:
            nonlocal skips, patience
            if skips > 0:
                skips -= 1
            elif (status := function(arrays)) != gives_up:
                patience = 0
                return status
            else:
                skips, patience = patience, min(2 * patience + 1, _MOST_SKIPS)
            careful = self.fallback
            if status := careful.run((*arrays[:start], *careful.constants, *arrays[stop:])):
                raise careful.exception(status)
            return 0

        return run

    def exception(self, status: int) -> Exception:
        return self.assembly.failures[status - 1].exception()

    def __call__(self, *arrays: Array) -> list[Array]:
        inputs = (np.asarray(array, order="C") for array in arrays)
        outputs = [np.empty(*type) for type in self.output_types]
        chunks = [np.zeros((), np.int64)] * self.lowered.gives_tapes
        # Under its `errstate`, a routine of SciPy's would leave an exception pending in the kernel.
        special = sys.modules["scipy.special"] if self.calls_special else None
        with special.errstate(all="ignore") if special else contextlib.nullcontext():
            status = self.run((*inputs, *self.constants, *outputs, *chunks))
        if status:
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


def _run(program: Program, arrays: Sequence[Array]) -> list[Array]:
    return kernel_for(program)(*arrays)


@memoized
def _kernel(program: Program, options: Options) -> Kernel:
    return Kernel(first_variant(program, _run), options)


def kernel_for(program: Program) -> Kernel:
    """The one kernel of a program under the current options."""
    return _kernel(program, current_options())
