"""Which elements of an operation's operands affect which elements of its results."""

from __future__ import annotations

import numpy as np

from ..ir import Primitive, has_derivative
from ..primitives.linear import convert_p
from .rules import Array, Rules
from .run import Cotangents, Operation, Value


def is_elementwise(operation: Operation) -> bool:
    return operation.equation.primitive.traits.elementwise


def read_for(operation: Operation, masks: Cotangents) -> list[Array | None]:
    """For each operand, the elements that the masked elements of the results were made from."""
    if (indicator := _indicator(operation)) is not None:
        weights = np.asarray(masks[0], operation.results[0].array.dtype)
        return [None if share is None else share != 0 for share in indicator.pull([weights])]
    return [masks[0] if is_elementwise(operation) else np.array(True)] * len(operation.operands)


def reached_by(operation: Operation, masks: Cotangents) -> list[Array | None]:
    """For each result, the elements that the masked elements of the operands went into."""
    if (indicator := _indicator(operation)) is not None:
        weights = [
            np.zeros_like(x.array) if mask is None else mask.astype(x.array.dtype)
            for x, mask in zip(indicator.operands, masks, strict=True)
            if x.live
        ]
        return [
            None if y is None else y != 0 for y in indicator.rule.push(indicator.residuals, weights)
        ]
    if is_elementwise(operation):
        return [np.any([mask for mask in masks if mask is not None], axis=0)]
    return [np.array(True)] * len(operation.results)


def _indicator(operation: Operation) -> Operation | None:
    """A copy of an operation, whose derivative is nonzero where an element is moved or picked.

    Sums and products get ones, so that no zero, infinity or sign can obscure that.
    """
    equation, traits = operation.equation, operation.equation.primitive.traits
    folded = Primitive.registry.get(equation.params.get("op", ""), equation.primitive)
    chooses = folded.traits.selects
    moves = traits.linear and traits.speculatable and not (traits.elementwise or traits.library)
    floats = [has_derivative(x.array.dtype) for x in operation.operands]
    if not any(floats) or not (chooses or moves or equation.primitive is convert_p):
        return None
    operands = [
        Value(np.ones_like(x.array) if is_float and not chooses else x.array, is_float)
        for x, is_float in zip(operation.operands, floats, strict=True)
    ]
    return Operation(equation, operands, Rules())
