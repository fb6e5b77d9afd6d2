"""Check funcgrad's derivatives of a function in each mode, one order after another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..api.derivatives import jvp, vjp
from ..api.jit import disable_jit, jit
from ..frontend.staging.linearization import Linearization
from ..ir import TracingError
from ..runtime.call import is_jit_disabled
from .comparison import Comparison
from .probes import random_weights
from .report import Report
from .tree_vector import TreeVector, Vector, conjugated, to_vector
from .vector_function import Candidate, LinearMap, VectorFunction

Flat = Callable[..., list[Any]]
"""A function from float leaves to a list of float leaves."""


class Derivative:
    """One mode's product with a function's Jacobian, interpreted and compiled."""

    def __init__(self, function: Flat, mode: str, target: VectorFunction, order: int) -> None:
        self.function, self.mode, self._inputs = function, mode, target.inputs
        self._label = f"order {order}, mode {mode}"
        self.seeds, self.results = target.inputs, target.outputs
        if mode == "rev":
            self.seeds, self.results = self.results, self.seeds
        self.fastest: Callable[..., list[Any]] = disable_jit()(self.product)

    def product(self, leaves: Sequence[Any], seeds: list[Any]) -> list[Any]:
        if self.mode == "fwd":
            return jvp(self.function, tuple(leaves), tuple(seeds))[1]
        return self._trace(list(leaves))(seeds)

    def interpreted(self) -> Candidate:
        def linearize(point: Vector) -> LinearMap:
            with disable_jit():
                apply = self._trace(self._inputs.split(point))
            return disable_jit()(lambda vector: to_vector(apply(self.seeds.split(vector))))

        return Candidate(f"{self._label}, interpreted", linearize, self.mode == "rev")

    def _trace(self, leaves: list[Any]) -> Callable[[list[Any]], Any]:
        if self.mode == "rev":
            pullback = vjp(self.function, *leaves)[1]
            return lambda seeds: conjugated(pullback(conjugated(seeds)))
        # This is `jvp`, traced once for all tangents.
        linearized = Linearization(self.function, leaves, {}, range(len(leaves)), has_aux=False)
        return lambda tangents: linearized.forward_with(tangents)[1]

    def compiled(self) -> Candidate:
        """Raises `TracingError` where `jit` cannot trace what `grad` can."""
        kernel = jit(self.product)

        def linearize(point: Vector) -> LinearMap:
            leaves = self._inputs.split(point)
            return lambda vector: to_vector(kernel(leaves, self.seeds.split(vector)))

        linearize(self._inputs.vector)(np.zeros(self.seeds.vector.size))
        self.fastest = kernel
        return Candidate(f"{self._label}, compiled", linearize, self.mode == "rev")


def _next_order(
    derivatives: Sequence[Derivative], inputs: TreeVector, order: int
) -> tuple[Flat, VectorFunction]:
    """The products of all modes with fixed random vectors, as one function to differentiate.

    Differentiating that in each mode covers every nesting of modes with one kernel a mode.
    """
    random = np.random.default_rng(order)
    seeds = [
        each.seeds.split(random_weights(random, each.seeds.vector.size)) for each in derivatives
    ]

    def joined(products: Sequence[Callable[..., list[Any]]], *leaves: Any) -> list[Any]:
        pairs = zip(products, seeds, strict=True)
        return [x for product, seed in pairs for x in product(list(leaves), seed)]

    sampled = functools.partial(joined, [each.fastest for each in derivatives])
    outputs = TreeVector(sampled(*inputs.split(inputs.vector)), "")
    outputs.paths = [
        f"({'jvp of' if each.mode == 'fwd' else f'order-{order} vjp for'} {path})"
        for each in derivatives
        for path in each.results.paths
    ]
    traced = functools.partial(joined, [each.product for each in derivatives])
    return traced, VectorFunction(sampled, inputs, outputs)


def check_orders(
    function: Flat, inputs: TreeVector, outputs: TreeVector, order: int, modes: Sequence[str]
) -> Report:
    """Check each order against differences of the one below, and the first against `function`."""
    target = VectorFunction(disable_jit()(function), inputs, outputs)
    checked: list[str] = []
    reasons, evaluations, uncompiled = [], 0, None
    for level in range(1, order + 1):
        derivatives = [Derivative(function, mode, target, level) for mode in modes]
        candidates = [each.interpreted() for each in derivatives]
        for each in derivatives if not is_jit_disabled.get() else ():
            try:
                candidates.append(each.compiled())
            except TracingError as error:
                uncompiled = uncompiled or str(error)
        comparison = Comparison(target, candidates)
        reason = comparison.run()
        if len(modes) == 2:
            comparison.check_transposition()
        if reason is not None:
            reasons.append(f"at order {level}, {reason}")
        checked += [candidate.label for candidate in candidates]
        evaluations += target.evaluations
        if level < order:
            evaluations += _check_nearby(target, candidates[-1])
            function, target = _next_order(derivatives, inputs, level)
    verdict = "undecided" if reasons else "right"
    return Report(verdict, reasons[0] if reasons else None, tuple(checked), evaluations, uncompiled)


def _check_nearby(target: VectorFunction, candidate: Candidate) -> int:
    """Check a derivative near the point, since the next order takes its differences there."""
    weights = random_weights(np.random.default_rng(0), target.point.size)
    point = target.point + weights * np.where(target.point == 0, 1, target.point) / 64
    nearby = target.at(point)
    if not np.isfinite(nearby.centre).all():
        return 1
    Comparison(nearby, [candidate._replace(label=f"{candidate.label}, near the point")]).run()
    return nearby.evaluations
