"""Decides which loops become streams, and builds them."""

from __future__ import annotations

import functools
import itertools
from collections import Counter

from ....options import Options
from ...loop_ir.algebra import BOOL, INT64, Algebra, equals
from ...loop_ir.expressions import Affine, Apply, Buffer, Expr
from ...loop_ir.nodes import Assert, Block, For, Node, Statement, Store, Switch, neutral, walk
from ...loop_ir.program import LoopProgram
from ...loop_ir.stream import Stream
from .addresses import Address
from .step import Step

_LARGEST_BODY = 1500  # expressions
_FOLDS = {
    "add": "add",
    "subtract": "add",
    "multiply_add": "add",
    "maximum": "maximum",
    "minimum": "minimum",
}
_BOOLEAN_FOLDS = {"bitwise_or": "maximum", "bitwise_and": "minimum"}


def vectorise(program: LoopProgram, options: Options) -> None:
    readers = _readers(program.body) + Counter(program.outputs)
    blocks = [program.body, *(block for node in walk(program.body) for block in node.blocks())]
    for block in blocks:
        for position, node in enumerate(block):
            if isinstance(node, For) and _is_candidate(node, options):
                inside = _readers(node.body)
                private = {buffer for buffer in node.writes() if readers[buffer] == inside[buffer]}
                block[position] = _as_stream(node, private) or node


def _readers(block: Block) -> Counter[Buffer]:
    return Counter(load.buffer for node in walk(block) for load in node.loads)


def _is_candidate(loop: For, options: Options) -> bool:
    nodes = list(walk(loop.body))
    if loop.most < options.shortest_stream or not all(map(_is_scalar, nodes)):
        return False
    switches = (node for node in loop.body if isinstance(node, Switch))
    costs = (sum(x.weight for node in walk([switch]) for x in node.exprs) for switch in switches)
    is_small = sum(len(node.exprs) for node in nodes) <= _LARGEST_BODY
    return is_small and all(cost <= 2 * options.cheap_branch for cost in costs)


def _is_scalar(node: Node) -> bool:
    if isinstance(node, Statement):
        return not (node.domain or node.starts or node.running or node.op == "multiply")
    # A lone branch is a checkpoint.
    return isinstance(node, Assert) or (isinstance(node, Switch) and len(node.branches) > 1)


def _as_stream(loop: For, private: set[Buffer]) -> Node | None:
    step = Step(loop, backwards=False)
    strides = [address.regular.stride for address in (*step.found.values(), *step.memory)]
    if strides.count(-1) > strides.count(1):  # as in a backward pass
        step = Step(loop, backwards=True)
    statements = _statements(step, private)
    if statements is None:
        return None
    algebra, (before, during, after) = step.algebra, _deferred_checks(step)
    statements += during
    for statement in statements:
        statement.domain = (loop.most,)
    fast = [*before, Stream((loop.most,), statements, count=loop.count), *after]
    if not equals(guard := step.guard.whole(), True):
        fast = [Switch(algebra.apply("convert", guard, dtype=INT64), [[loop], fast])]
    takes_a_step = algebra.apply("greater", loop.count, algebra.constant(0, INT64), dtype=BOOL)
    return Switch(algebra.apply("convert", takes_a_step, dtype=INT64), [[], fast])


def _deferred_checks(step: Step) -> tuple[Block, list[Statement], Block]:
    """What to do before, in and after the stream, to report a failure once it has ended.

    Where exceptions of several types compete, that of the earliest step is raised.
    """
    algebra, has_rivals = step.algebra, len({failure.kind for _, failure in step.checks}) > 1
    passed = step.count if has_rivals else algebra.constant(True, BOOL)
    before, during, results = Block(), list[Statement](), list[Expr]()
    for holds, _ in step.checks:
        record = Buffer(passed.dtype, 1)
        start, end = (algebra.load(record, Affine(0), version=k) for k in (0, 1))
        found = algebra.apply("select", holds, passed, step.number) if has_rivals else holds
        before.append(Statement((), [Store(start, passed)]))
        during.append(Statement((), [Store(end, found)], "minimum"))
        results.append(end)
    if has_rivals:
        last = algebra.apply("subtract", step.count, algebra.constant(1, INT64))
        earliest = functools.reduce(functools.partial(algebra.apply, "minimum"), results, last)
        results = [algebra.apply("greater", x, earliest, dtype=BOOL) for x in results]
    pairs = zip(results, step.checks, strict=True)
    return before, during, [Assert(holds, failure) for holds, (_, failure) in pairs]


def _statements(step: Step, private: set[Buffer]) -> list[Statement] | None:
    """What the step stores and folds, or `None` if another step may depend on that."""
    algebra, memory = step.algebra, step.memory
    others = [*(holds for holds, _ in step.checks), *step.guard.conditions]

    def loads(roots: list[Expr], places: list[Address]) -> set[Address]:
        positions = (x for address in places for x in address.load(algebra).operands)
        found = (x for root in (*roots, *positions) for x in root.loads())
        return {step.found[x] for x in found if x in step.found}

    # A scalar that only the step itself reads, after writing it, has been forwarded.
    read = loads([*others, *memory.values()], list(memory))
    private = private - {address.buffer for address in read}
    memory = {address: x for address, x in memory.items() if address.buffer not in private}
    folds = {}
    for address, value in memory.items():
        old = address.load(algebra)
        if value is not old and (fold := _as_fold(algebra, value, old)):
            folds[address] = fold
    values = {
        address: folds[address][1] if address in folds else x
        for address, x in memory.items()
        if x is not address.load(algebra)
    }
    read = loads([*others, *values.values()], list(values))
    for address in read.intersection(folds):
        values[address] = memory[address]
        del folds[address]
    for address in values.keys() - folds.keys():
        if address.lookups or not address.moves:
            return None
    places = [*values, *(x for x in step.found.values() if x in read and x not in values)]
    for x, y in itertools.combinations(places, 2):
        if x.buffer is not y.buffer or x not in values:
            continue
        commute = x in folds and y in folds and folds[x][0] == folds[y][0]
        if commute and step.stale.isdisjoint((x, y)):
            continue
        if x.lookups or y.lookups or not step.guard.require_apart(x.regular, y.regular):
            return None
    return [
        Statement(
            (),
            [Store(address.load(algebra, 1), x)],
            folds[address][0] if address in folds else None,
        )
        for address, x in sorted(values.items(), key=lambda item: item[0] in read)
    ]


def _as_fold(algebra: Algebra, value: Expr, old: Expr) -> tuple[str, Expr] | None:
    """The operation and the term, if the value is `old` with that term folded in."""

    def has_old(x: Expr) -> bool:
        return x is old or old in x.below

    def term(x: Expr, op: str) -> Expr | None:
        if x is old:
            return algebra.constant(neutral(op, x.dtype), x.dtype, absent=False)
        if not isinstance(x, Apply):
            return None
        *first, last = x.operands
        if x.op == "select" and not has_old(first[0]):
            sides = term(first[1], op), term(last, op)
            return sides[0] and sides[1] and algebra.apply("select", first[0], *sides)  # type: ignore[arg-type]
        if (_BOOLEAN_FOLDS if x.dtype == BOOL else _FOLDS).get(x.op) != op:
            return None
        other = algebra.apply("multiply", *first) if x.op == "multiply_add" else first[0]
        if x.op == "subtract":
            last = algebra.apply("negative", last)
        running, new = (other, last) if has_old(other) else (last, other)
        if has_old(new):
            return None
        if running is old:
            return new
        return (so_far := term(running, op)) and algebra.apply(op, so_far, new)

    if not has_old(value):
        return None
    found = ((op, term(value, op)) for op in ("maximum", "minimum", "add"))
    return next(((op, x) for op, x in found if x is not None), None)
