"""The Gauss-Kronrod rule of 21 points, on the unit interval."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from ..support import EPSILON, Array, finite_or_zero


def _rule(count: int) -> tuple[Array, Array, Array]:
    """The nodes, their weights, and the weights of the `count` among them that are Gauss's."""
    gauss, gauss_weights = legendre.leggauss(count)
    # The others are the roots of the polynomial whose product with Legendre's of degree `count` is
    # orthogonal to all up to that degree.
    x, w = legendre.leggauss(2 * count)
    basis = legendre.legvander(x, count + 1)
    products = (basis[:, :-1].T * w * basis[:, count]) @ basis
    stieltjes = np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1)
    nodes = np.sort(np.concatenate([gauss, legendre.legroots(stieltjes).real]))
    nodes = (nodes - nodes[::-1]) / 2
    weights = np.linalg.solve(legendre.legvander(nodes, 2 * count).T, np.eye(len(nodes))[0])
    coarse = np.zeros(len(nodes))
    coarse[1::2] = gauss_weights / 2
    return (1 + nodes) / 2, weights, coarse


NODES, _WEIGHTS, _GAUSS_WEIGHTS = _rule(10)

WITH_RIMS = np.array([2.0**-20, *NODES, 1 - 2.0**-20])  # two more, just inside the ends
_BASIS = legendre.legvander(2 * WITH_RIMS - 1, len(NODES) - 1)
_TO_RIMS = _BASIS[[0, -1]] @ np.linalg.inv(_BASIS[1:-1])


class Estimate(NamedTuple):
    value: Array
    error: Array
    mass: Array  # the integral of the absolute value


def estimate(samples: Array) -> Estimate:
    """From an integrand at the `NODES` or at those `WITH_RIMS`, along the first axis.

    The rims show what the two rules both miss: a jump beyond the last node, or the even steps of a
    staircase. In either case the polynomial through the nodes does not lead to them.
    """
    has_rims = len(samples) > len(NODES)
    values = samples[1:-1] if has_rims else samples

    def total(terms: Array, weights: Array = _WEIGHTS) -> Array:
        return np.sum(weights.reshape(-1, *[1] * (values.ndim - 1)) * terms, axis=0)

    value, mass = total(values), total(abs(values))
    # The Gauss rule's error far exceeds Kronrod's. This is QUADPACK's way of allowing for that.
    spread, gap = total(abs(values - value)), abs(total(values, _WEIGHTS - _GAUSS_WEIGHTS))
    error = spread * np.minimum(1, 200 * gap / np.maximum(spread, 1e-300)) ** 1.5
    for k in (0, -1) if has_rims else ():
        missed = NODES[0] * abs(samples[k] - total(values, _TO_RIMS[k]))
        error = np.maximum(error, finite_or_zero(missed))
    return Estimate(value, np.maximum(error, 50 * EPSILON * mass), mass)
