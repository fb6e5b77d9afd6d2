"""Contractions as sums, which fuse with other work. Large matrix products do not come here."""

from __future__ import annotations

import math

from ...primitives.contraction import Labels, Spec, label_extents, label_groups
from ..loop_ir.expressions import Expr
from .arrays import Formula
from .lowering import Lowering, lowers
from .reductions import diagonal_along, fold_looped, fold_unrolled
from .unrolling import MOST_PRODUCTS
from .views import laid_along, spread, transpose


@lowers("contract")
def contract(lowering: Lowering, x: Formula, y: Formula, *, spec: Spec, absorbing: bool) -> Formula:
    extents = label_extents(spec, x, y)
    if 0 in extents.values():
        shape = tuple(extents[label] for label in spec[2])
        return lowering.filled(shape, lowering.algebra.constant(0, x.dtype))
    return _as_sum(lowering, x, y, spec, absorbing, is_sparse(x, y, spec, absorbing))


def is_sparse(x: Formula, y: Formula, spec: Spec, absorbing: bool) -> bool:
    """Whether each sum has one term that is not zero, as with a Jacobian's basis."""
    return absorbing and any(map(_is_diagonal, (x, y), spec, [label_groups(spec)[2]] * 2))


def _is_diagonal(x: Formula, labels: Labels, summed: list[int]) -> bool:
    looped = [label for label, is_looped in zip(labels, x.looped, strict=True) if is_looped]
    loops = [loop for loop, label in enumerate(looped) if label in summed]
    return any(all(diagonal_along(part, loop) for part in x.parts) for loop in loops)


def _as_sum(
    lowering: Lowering, x: Formula, y: Formula, spec: Spec, absorbing: bool, is_sparse: bool
) -> Formula:
    extents, out = label_extents(spec, x, y), spec[2]
    # Loops in the order of the largest array walk its memory, and fuse with its other users.
    by_size = sorted(spec, key=lambda part: math.prod(extents[label] for label in part))[::-1]
    labels = list(dict.fromkeys(label for part in by_size for label in part))
    labels.sort(key=lambda label: label in by_size[0])
    shape = tuple(extents[label] for label in labels)
    looped = lowering.unrolling.looped(shape, MOST_PRODUCTS)
    place = laid_along if is_sparse else spread  # with one term to a sum, little is repeated
    x, y = (
        place(lowering, operand, shape, [labels.index(label) for label in own], looped)
        for operand, own in zip((x, y), spec, strict=False)
    )
    domain = x.domain
    axes = [axis for axis, label in enumerate(labels) if label not in out]
    sums_in_loop = any(looped[axis] for axis in axes)  # then the loop adds NumPy's initial 0.0

    def sum_of_products(numbers: list[int]) -> Expr:
        pairs = [(x.parts[number], y.parts[number]) for number in numbers]
        total: Expr = lowering.algebra.constant(0, x.dtype, absent=absorbing or sums_in_loop)
        for pair in pairs:
            if absorbing:
                total = lowering.apply("add", domain, total, lowering.apply("scale", domain, *pair))
            else:
                total = lowering.apply("multiply_add", domain, *pair, total)
        return total

    result = fold_looped(lowering, fold_unrolled(x, axes, sum_of_products), "add", axes)
    kept = [label for label in labels if label in out]
    return transpose(lowering, result, axes=[kept.index(label) for label in out])
