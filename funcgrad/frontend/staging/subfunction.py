"""Calling users' loop bodies and branches, and comparing the trees that they return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ... import tree
from ...ir import Operand, TracingError, current_source, evaluate
from ..tracer import from_operand, to_operand
from .boundary import Template, opened, separate
from .stage import Arguments, Input, stage
from .transformed import Function


def call_on_copies(
    fun: Function,
    *args: Any,
    read_only: Sequence[Any] = (),
    keywords: Mapping[str, Any] | None = None,
) -> Any:
    """Record `fun(*args, *read_only, **keywords)`. It may assign into all but `read_only`."""
    own = args, dict(keywords or {})
    leaves, template = separate((own, tuple(read_only)))
    operands, writable = [to_operand(leaf) for leaf in leaves], len(separate(own)[0])

    def arrange(tracers: list[Any]) -> Arguments:
        (positional, named), shared = template.fill(tracers)
        return positional + shared, named

    pairs = enumerate(zip(leaves, operands, strict=True))
    inputs = [Input.of(leaf, x, x)._replace(writable=k < writable) for k, (leaf, x) in pairs]
    staged = stage(fun, inputs, arrange)
    outputs = evaluate(staged.program, [*staged.captured, *operands])
    return results_of(staged.result, outputs, staged.weak)


def results_of(template: Template, operands: Sequence[Operand], weak: Sequence[bool]) -> Any:
    """Operands as the caller's tree, in which the `weak` ones stand for Python scalars."""
    pairs = zip(operands, weak, strict=True)
    return template.fill(from_operand(x, weak=flag, fresh=True) for x, flag in pairs)


def require_functions(transform: str, *functions: Any) -> None:
    for fun in functions:
        if not callable(fun):
            raise TypeError(
                f"{current_source()}: {transform} takes a function where it got a "
                f"{type(fun).__name__}. Check the order of the arguments, and pass f, not f(x)."
            )


def matching_arrays(template: Template, value: Any, root: str, rule: str) -> list[Any]:
    """The arrays of a tree that must nest as `template` does, and have its static leaves."""
    value = opened(value)
    arrays, found = separate(value)
    try:
        parts = template.structure.subtrees(value, root)
    except ValueError as error:
        raise TracingError(f"{current_source()}: {rule}: {error}.") from None
    for k, (part, path) in enumerate(zip(parts, template.structure.paths(root), strict=True)):
        nesting = tree.flatten(part)[1]
        if nesting.kind is not None:
            problem = f"should be a leaf, but nests as {nesting}"
        elif template.statics.get(k) != found.statics.get(k):
            before, after = (
                repr(x.statics[k]) if k in x.statics else "an array" for x in (template, found)
            )
            problem = f"should be {before}, but is {after}"
        else:
            continue
        raise TracingError(f"{current_source()}: {rule}: {path} {problem}.")
    return arrays
