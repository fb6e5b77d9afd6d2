"""Following a NaN or an infinity, element by element, back to where it arose."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ..ir import Source
from ..primitives.ties import settle_p
from .influence import is_elementwise, reached_by, read_for
from .nodes import Node, to_user
from .rules import Array, Rules
from .run import Cotangents, Loop, Operation, Run, Value, fitted, total
from .singular import singularity_at, worst_singularity
from .wording import expression, name_of_operation, summary, written_operands

Direction = Literal["forward", "backward"]
Masks = dict[Value, Array]
"""For each value, its NaN and infinite elements that reach the result."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NonFinite:
    """Where a NaN or an infinity arose: in a value ("forward") or a gradient ("backward").

    `value` is the offending number, at `index` of its array. The `operands` of an elementwise
    operation are those of that element. `steps` has the step of each loop around the operation,
    outermost first, and `node` is the node that is or contains it. At a singular point, `advice`
    says how else to write the function.

    >>> import funcgrad as fg
    >>> found = fg.explain(lambda x: 1 + np.sqrt(x - 2))(2.0).first_nonfinite()
    >>> found.direction, found.operation, found.operands, found.value
    ('backward', 'sqrt', (np.float64(0.0),), np.float64(inf))
    """

    direction: Direction
    operation: str
    source: Source
    operands: tuple[Any, ...]
    value: Any
    index: tuple[int, ...]
    expression: str
    steps: tuple[int, ...] = ()
    node: Node | None = None
    advice: str = ""

    @property
    def step(self) -> int | None:
        """The step of the innermost loop, or `None` outside loops."""
        return self.steps[-1] if self.steps else None

    def __repr__(self) -> str:
        subject = self.expression
        if self.direction == "backward":
            subject = f"the gradient through {subject}"
        where = f" at index {list(self.index)}" if self.index else ""
        if self.steps:
            where += f", in step {' of step '.join(map(str, reversed(self.steps)))} of the loop"
        return (
            f"{self.source}: in {self.operation}, {self.direction}: "
            f"{subject} is {summary(self.value)}{where}{self.advice and '. '}{self.advice}"
        )


Found = tuple[NonFinite, Operation] | None
"""Where it arose, and the operation of the current run that is or contains that place."""


def first_nonfinite(run: Run, owners: dict[Value, Node]) -> NonFinite | None:
    with np.errstate(all="ignore"):
        masks: Masks = {}
        _mark(masks, run.outputs, [np.array(True)] * len(run.outputs), "forward")
        found = _follow_values(run, masks)
        for x in run.inputs:
            if x in masks and x in owners:
                node, index = owners[x], _first(masks[x])
                value, text = x.array[index], f"the input {node.name}"
                return NonFinite("forward", "input", node.source, (), value, index, text, (), node)
        if not masks:
            _mark(masks, run.inputs, [np.array(True)] * len(run.inputs), "backward")
            limits = [x.gradient[masks[x]] for x in masks if x.is_limit and x.gradient is not None]
            found = _at_singularity(run, limits[0][0]) if limits else _follow_gradients(run, masks)
        elif found is not None and found[1].equation.primitive is settle_p:
            found = _at_singularity(run, found[0].value) or found
    if found is not None:
        nodes = (node for node in owners.values() if node._applied is found[1])
        return dataclasses.replace(found[0], node=next(nodes, None))
    for x, mask in masks.items():  # a constant result, or its cotangent
        if x in owners:
            node, index = owners[x], _first(mask)
            direction: Direction = "backward" if np.isfinite(x.array[index]) else "forward"
            value = (x.array if direction == "forward" else node.gradient)[index]
            place = node.operation, node.source
            return NonFinite(direction, *place, (), value, index, node.name, (), node)
    return None


def _at_singularity(run: Run, value: Any) -> Found:
    """A limit that is not finite is put down to the place that called for it."""
    if (place := worst_singularity(run)) is None:
        return None
    operation, loops = place.operation, [loop for loop, _ in place.loops]
    finding = _finding("backward", operation, [np.full(place.mask.shape, value)], [place.mask])
    steps = tuple(step for _, step in place.loops)
    return dataclasses.replace(finding, steps=steps), [*loops, operation][0]


def _mark(masks: Masks, values: Sequence[Value], reach: Cotangents, direction: Direction) -> None:
    for value, mask in zip(values, reach, strict=True):
        array = value.array if direction == "forward" else value.gradient
        if (bad := _nonfinite_within(array, mask)) is not None:
            masks[value] = bad | masks.get(value, False)


def _nonfinite_within(array: Array | None, mask: Array | None) -> Array | None:
    if array is None or mask is None:
        return None
    bad = np.asarray(fitted(np.asarray(mask), array.shape) & ~np.isfinite(array))
    return bad if bad.any() else None


def _first(mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def _in_step(found: Found, step: int, loop: Loop) -> Found:
    return found and (dataclasses.replace(found[0], steps=(step, *found[0].steps)), loop)


def _finding(
    direction: Direction, operation: Operation, arrays: Cotangents, masks: Cotangents
) -> NonFinite:
    array, mask = next(pair for pair in zip(arrays, masks, strict=True) if pair[1] is not None)
    assert array is not None and mask is not None
    index = _first(mask)
    given = [operation.operands[k].array for k in written_operands(operation)]
    operands = tuple(x[index] if is_elementwise(operation) else to_user(x) for x in given)
    words = [summary(x) for x in operands]
    if name_of_operation(operation) in ("power", "square") and words[0].startswith("-"):
        words[0] = f"({words[0]})"
    text = expression(operation, words, operation.results[0].array.ndim)
    name, source = name_of_operation(operation), operation.equation.source
    place = (
        singularity_at(operation) if direction == "backward" and np.isnan(array[index]) else None
    )
    advice = place.advice if place else ""
    return NonFinite(direction, name, source, operands, array[index], index, text, advice=advice)


def _follow_values(run: Run, masks: Masks) -> Found:
    """Propagate the masks from results to operands, and find the first masked operation."""
    earliest: tuple[Operation, Cotangents, Found] | None = None
    for operation in reversed(run.operations):
        tainted = [masks.get(x) for x in operation.results]
        if all(mask is None for mask in tainted):
            continue
        if isinstance(operation, Loop):
            inside, reach = _values_in_loop(operation, tainted)
        elif operation.equation.primitive.traits.custom_rule:
            inputs = [Value(x.array) for x in operation.operands]
            body = Run(operation.equation.params["program"], inputs, Rules())
            inside, reach = _values_in(body, tainted)
            inside = inside and (inside[0], operation)
        else:
            inside, reach = None, read_for(operation, tainted)
        _mark(masks, operation.operands, reach, "forward")
        earliest = operation, tainted, inside
    if earliest is None:
        return None
    operation, masked, inside = earliest
    arrays = [x.array for x in operation.results]
    return inside or (_finding("forward", operation, arrays, masked), operation)


def _values_in(run: Run, tainted: Cotangents) -> tuple[Found, list[Array | None]]:
    masks: Masks = {}
    _mark(masks, run.outputs, tainted, "forward")
    return _follow_values(run, masks), [masks.get(x) for x in run.inputs]


def _values_in_loop(loop: Loop, tainted: Cotangents) -> tuple[Found, list[Array | None]]:
    found: Found = None
    constants: list[Array | None] = [None] * loop.carry.start
    carry, ys = list(tainted[: loop.carried]), tainted[loop.carried :]
    xs = [np.zeros(x.array.shape, bool) for x in loop.given[loop.carry.stop :]]
    for step in reversed(range(loop.count)):
        given = carry + loop.rows_of(ys, step)
        if any(mask is not None and mask.any() for mask in given):
            inside, reach = _values_in(loop.step(step), given)
            found = _in_step(inside, step, loop) or found
            constants, carry = list(map(total, constants, reach)), reach[loop.carry]
            _store_rows(xs, loop.row(step), reach[loop.carry.stop :])
    return found, [*[None] * loop.offset, *constants, *carry, *xs]


def _store_rows(stacks: list[Array], row: int, masks: Cotangents) -> None:
    for stack, mask in zip(stacks, masks, strict=True):
        stack[row] = False if mask is None else fitted(np.asarray(mask), stack.shape[1:])


def _follow_gradients(run: Run, masks: Masks) -> Found:
    """Propagate the masks from operands to results, and find the last masked operation."""
    latest: tuple[Operation, Cotangents, Cotangents] | None = None
    for operation in run.operations:
        wanted = [masks.get(x) for x in operation.operands]
        if all(x is None for x in wanted) or all(x is None for x in operation.gradients):
            continue
        shares = operation.pull(operation.gradients)
        tainted = list(map(_nonfinite_within, shares, wanted))
        if all(mask is None for mask in tainted):
            continue
        if isinstance(operation, Loop):
            inside, reach = _gradients_in_loop(operation, tainted)
        else:
            inside, reach = None, reached_by(operation, tainted)
        _mark(masks, operation.results, reach, "backward")
        latest = operation, shares, tainted
    if latest is None:
        return None
    operation, _, masked = latest
    if inside is None and is_elementwise(operation):
        # The derivative may only be passing on what the forward pass left in an operand.
        earlier: Masks = {}
        _mark(earlier, operation.operands, reach * len(masked), "forward")
        inside = _follow_values(run, earlier)
    return inside or (_finding("backward", *latest), operation)


def _gradients_in_loop(loop: Loop, tainted: Cotangents) -> tuple[Found, list[Array | None]]:
    found: Found = None
    given = list(tainted[loop.offset :])
    constants, carry, xs = given[: loop.carry.start], given[loop.carry], given[loop.carry.stop :]
    ys = [np.zeros(y.array.shape, bool) for y in loop.results[loop.carried :]]
    for step in range(loop.count):
        run, masks = loop.step(step), Masks()
        _mark(masks, run.inputs, constants + carry + loop.rows_of(xs, step), "backward")
        found = _in_step(_follow_gradients(run, masks), step, loop) or found
        carry = [masks.get(x) for x in run.outputs[: loop.carried]]
        _store_rows(ys, loop.row(step), [masks.get(x) for x in run.outputs[loop.carried :]])
    return found, [*carry, *ys]
