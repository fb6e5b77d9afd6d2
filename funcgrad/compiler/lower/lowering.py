"""Walks a program, applies each primitive's rule, and knows which arrays are still needed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeVar

from ...ir import Equation, Operand, Program, Var, type_of
from ...options import Options
from ...primitives.slicing import window_p
from ..loop_ir.expressions import Affine, Buffer
from ..loop_ir.nodes import Swap
from ..passes.products import prepare_products
from .arrays import Formula, MemRef, as_memref
from .library import call_library
from .unrolling import Unrolling
from .writer import Writer

Rule = TypeVar("Rule", bound=Callable[..., Any])

_SMALLEST_SWAPPED = 64  # elements

RULES: dict[str, Callable[..., Any]] = {}
"""By primitive: `rule(lowering, *formulas, **params)` gives the formula of each result."""


def lowers(name: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES[name] = rule
        return rule

    return register


def _stencil_inputs(program: Program) -> set[Var]:
    """The arrays that are read several times over through shifted windows."""
    read: Counter[Var] = Counter()
    for equation in program.equations:
        if equation.primitive is window_p and isinstance(x := equation.operands[0], Var):
            read[x] += equation.outputs[0].size
    return {var for var, count in read.items() if count > 2.5 * var.size}


class Lowering(Writer):
    def __init__(self, unrolling: Unrolling, options: Options, *, shares_tapes: bool) -> None:
        super().__init__(unrolling, options, shares_tapes=shares_tapes)
        self.swapped: set[Buffer] = set()
        self._live: dict[Var, Formula] = {}  # what a later equation of this program reads
        self._readers: defaultdict[Buffer, list[Var]] = defaultdict(list)  # of owned buffers

    def run(self, program: Program, arguments: Sequence[Formula]) -> list[Formula]:
        program, outer = prepare_products(program, self.options), (self._live, self._readers)
        self._live, self._readers = {}, defaultdict(list)
        last_uses, stencils = program.last_uses, _stencil_inputs(program)
        self._define(program.inputs, arguments, last_uses)
        for position, equation in enumerate(program.equations):
            operands = self._formulas(equation.operands)
            for operand in equation.operands:
                if isinstance(operand, Var) and last_uses[operand] == position:
                    self._live.pop(operand, None)
            results = self._lower(equation, operands)
            if not stencils.isdisjoint(equation.outputs):
                results = list(map(self._computed_once, results))
            self._define(equation.outputs, results, last_uses)
        outputs = self._formulas(program.outputs)
        self._live, self._readers = outer
        return outputs

    def _computed_once(self, x: Formula) -> Formula:
        parts = (self.made_cheap(part, x.domain) if part.cost > 3 else part for part in x.parts)
        return x._replace(parts=tuple(parts))

    def _formulas(self, operands: Sequence[Operand]) -> list[Formula]:
        return [self._live[x] if isinstance(x, Var) else self.constant(x) for x in operands]

    def _define(
        self, variables: Sequence[Var], formulas: Sequence[Formula], used: dict[Var, int]
    ) -> None:
        for var, formula in zip(variables, formulas, strict=True):
            if var in used:
                self._live[var] = formula
                for buffer in formula.buffers() & self.owned:
                    self._readers[buffer].append(var)

    def _lower(self, equation: Equation, operands: list[Formula]) -> Sequence[Formula]:
        primitive = equation.primitive
        if primitive.name not in RULES and (primitive.traits.library or primitive.traits.opaque):
            given, made = (list(map(type_of, xs)) for xs in (equation.operands, equation.outputs))
            return call_library(self, primitive, equation.params, operands, given, made)
        if not primitive.multiple_results:
            (output,) = equation.outputs
            if 0 in output.shape:
                return [self.filled(output.shape, self.algebra.constant(0, output.dtype))]
            if primitive.name not in RULES:
                return [self.elementwise(primitive.name, *operands, dtype=output.dtype)]
        result = RULES[primitive.name](self, *operands, **equation.params)
        return result if primitive.multiple_results else [result]

    def elementwise(self, op: str, *operands: Formula, dtype: Any = None) -> Formula:
        shape, last_dtype, looped, _ = operands[-1]
        dtype, domain = last_dtype if dtype is None else dtype, operands[0].domain
        assert all(x.looped == looped for x in operands), (op, operands)
        rows = zip(*(x.parts for x in operands), strict=True)
        parts = [self.apply(op, domain, *row, dtype=dtype) for row in rows]
        return Formula(shape, dtype, looped, tuple(parts))

    def owned_memref(self, x: Formula, taken: Container[Buffer]) -> MemRef | None:
        """Where the array is, if it fills a buffer of this block's that is not `taken`."""
        ref = as_memref(x)
        is_free = ref and ref.buffer in self.owned and ref.buffer not in taken
        return ref if ref and is_free and ref.is_whole else None

    def writable(
        self, arrays: Sequence[Formula], others: Sequence[Formula]
    ) -> tuple[list[MemRef], list[Formula]]:
        """Put `arrays` in memory that may be overwritten, and keep `others` from reading it.

        It is an array's own memory where possible, so that a small update has a small cost.
        """
        refs: list[MemRef] = []
        for x in arrays:
            ref = self.owned_memref(x, [taken.buffer for taken in refs])
            refs.append(ref if ref and self._evict_readers(ref.buffer) else self.copy(x))
        buffers = {ref.buffer for ref in refs}
        return refs, [self.apart_from(buffers, x) for x in others]

    def is_spare(self, x: Formula) -> bool:
        """Whether the array fills a buffer of this block's that no later equation reads."""
        ref = self.owned_memref(x, ())
        return ref is not None and self._live.keys().isdisjoint(self._readers[ref.buffer])

    def disposable(self, arrays: Sequence[Formula]) -> list[MemRef]:
        """The memory of those arrays that may be overwritten without being copied first."""
        refs: dict[Buffer, MemRef] = {}
        for x in arrays:
            if (ref := self.owned_memref(x, refs)) and self._evict_readers(ref.buffer):
                refs[ref.buffer] = ref
        return list(refs.values())

    def homes(self, arrays: Sequence[Formula]) -> list[MemRef]:
        """Memory to assign each array to: where it is, if it is large and that is ours."""
        refs: dict[Buffer, MemRef] = {}
        for x in arrays:
            ref = self.owned_memref(x, refs) if x.domain else None
            ref = ref or self.allocate(x.shape, x.dtype)
            refs[ref.buffer] = ref
        return list(refs.values())

    def _evict_readers(self, buffer: Buffer) -> bool:
        """Store what is still needed of a buffer elsewhere, unless a copy of it all is cheaper."""
        readers = self._readers[buffer] = [x for x in self._readers[buffer] if x in self._live]
        if sum(self._live[var].size for var in readers) >= buffer.size:
            return False
        for var in self._readers.pop(buffer):
            self._live[var] = self.apart_from({buffer}, self._live[var])
        return True

    def assign(self, refs: Sequence[MemRef], formulas: Sequence[Formula]) -> None:
        """Write each array to its memref, as if all at once: they may read what they replace.

        This ends a block, so a large array that is in other memory of ours trades places with it.
        """
        moves = self._moves(refs, formulas)
        sources = {source for target, source in moves.items() if source is not target}
        buffers, pending = sources.union(ref.buffer for ref in refs), []
        for ref, x in zip(refs, formulas, strict=True):
            if ref.buffer in moves:
                continue
            places = self.read(ref, x.looped)
            parts = [
                new
                if new is old and ref.buffer not in sources
                else self.apart_from(buffers, x._replace(parts=(new,))).parts[0]
                for new, old in zip(x.parts, places.parts, strict=True)
            ]
            pending.append((ref, x._replace(parts=tuple(parts))))
        for target in moves:
            if (source := moves[target]) is not target:
                self._swap(target, source)
                moves.update({later: source for later, at in moves.items() if at is target})
        for ref, x in pending:
            self.write(ref, x)

    def _moves(self, refs: Sequence[MemRef], formulas: Sequence[Formula]) -> dict[Buffer, Buffer]:
        """For each buffer that needs no store, the one that holds its next contents."""
        pairs = list(zip(refs, formulas, strict=True))
        moves = {ref.buffer: ref.buffer for ref, x in pairs if as_memref(x) == ref}
        large = [(ref, x) for ref, x in pairs if self._is_worth_swapping(ref, x)]
        for ref, x in large:
            found = None if ref.buffer in moves else self.owned_memref(x, moves.values())
            if found and found._replace(buffer=ref.buffer) == ref:
                moves[ref.buffer] = found.buffer
        for ref, x in large:
            if ref.buffer not in moves and self._reads_elsewhere(x, ref):
                # A stencil cannot be written over its input, so two buffers take turns.
                fresh = ref._replace(buffer=Buffer(ref.buffer.dtype, ref.buffer.size))
                self.write(fresh, x)
                moves[ref.buffer] = fresh.buffer
        return moves

    def _is_worth_swapping(self, ref: MemRef, x: Formula) -> bool:
        is_large = bool(x.domain) and x.size >= _SMALLEST_SWAPPED
        return is_large and ref.is_whole and ref.buffer in self.owned

    def _reads_elsewhere(self, x: Formula, ref: MemRef) -> bool:
        """Whether a step of the loops over `x` reads elements of `ref` that another one writes."""
        own = {load.at for part in self.read(ref, x.looped).parts for load in part.loads()}
        loads = [load for part in x.parts for load in part.loads()]
        # What was stored only for being costly fuses with the write, so its reads count too.
        stored = {place.buffer: expr for (expr, _), place in self._stored.maps[0].items()}
        for load in loads:
            loads += stored.pop(load.buffer).loads() if load.buffer in stored else ()
        of_ref = (load for load in loads if load.buffer is ref.buffer)
        return any(load.axes and (load.lookups or load.at not in own) for load in of_ref)

    def _swap(self, *pair: Buffer) -> None:
        self.block.append(Swap(*(self.algebra.load(buffer, Affine(0)) for buffer in pair)))
        self.swapped.update(pair)
        for buffer in pair:
            buffer.version += 1
