"""The cases of the checker study: right derivatives at smooth points, and planted wrong rules."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import funcgrad as fg


class Case(NamedTuple):
    family: str
    f: Callable  # of one array
    x: np.ndarray
    modes: tuple = ("fwd", "rev")


SMOOTH = [
    np.sin,
    np.cos,
    np.tanh,
    np.arctan,
    np.arcsinh,
    np.square,
    lambda x: np.exp(x / 4),
    lambda x: np.log(1 + x * x),
    lambda x: np.sqrt(2 + np.sin(x)),
    lambda x: 1 / (1 + np.exp(-x)),
    lambda x: np.logaddexp(0, x),
    lambda x: x / (2 + np.cos(x)),
    lambda x: x * x[::-1],
    lambda x: x + np.mean(x),
    np.cumsum,
]
ON_MATRICES = [
    lambda a: np.tanh(a @ a.T),
    lambda a: np.log(np.sum(np.exp(a), axis=0)),
    lambda a: np.exp(a) / np.sum(np.exp(a), axis=1, keepdims=True),
    lambda a: (a - a.mean()) / a.std(),
    lambda a: np.sum(np.sqrt(np.sum(a * a, axis=1))),
    lambda a: np.prod(a, axis=1),
    lambda a: np.max(a, axis=0) * np.min(a),
    lambda a: np.sum(np.maximum(a, 0) @ np.cos(a.T)),
]
SCALE_FREE = [np.log, np.sqrt, np.abs, np.cbrt, lambda x: x**1.5, lambda x: 1 / x, np.log1p]
NEAR_ONE = [np.arcsin, np.arctanh, lambda x: np.log(1 - x), lambda x: np.sqrt(1 - x * x)]
CANCELLING = [
    lambda x: np.exp(x) - 1,
    lambda x: np.log(1 + x),
    lambda x: 1 - np.cos(x),
    lambda x: np.sqrt(1 + x) - 1,
]
LOSSES = [
    lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
    lambda x: np.log(np.sum(np.exp(x))),
    lambda x: np.mean(np.sin(x) * np.roll(x, 1)),
]


def pick(random, options):
    return options[random.integers(len(options))]


def decades(random, low, high, size=None):
    return 10 ** random.uniform(low, high, size)


def compositions(random, wide):
    steps = [pick(random, SMOOTH) for _ in range(random.integers(1, 5))]
    steps += [np.sum] * random.integers(2)
    x = random.normal(size=random.integers(1, 6))
    return lambda x: functools.reduce(lambda y, step: step(y), steps, x), x


def matrices(random, wide):
    return pick(random, ON_MATRICES), random.normal(size=random.integers(2, 4, 2))


def mixed_scales(random, wide):
    return pick(random, SCALE_FREE), decades(random, -12, 20, 3)


def oscillation(random, wide):
    frequency = decades(random, 1, 8 if wide else 3)
    return lambda x: np.sin(frequency * x), random.normal(size=2)


def domain_edge(random, wide):
    return pick(random, NEAR_ONE), 1 - decades(random, -11 if wide else -3, -1, 2)


def large_offset(random, wide):
    offset, f = decades(random, 1, 12 if wide else 3), pick(random, [np.sin, np.exp, np.arctan])
    return lambda x: offset + f(x), random.normal(size=2)


def cancellation(random, wide):
    return pick(random, CANCELLING), decades(random, -9 if wide else -3, -1, 2)


def many_inputs(random, wide):
    return pick(random, LOSSES), random.normal(size=random.integers(40, 200))


RIGHT = [compositions] * 6 + [matrices] * 3 + [mixed_scales] * 3 + [oscillation, domain_edge] * 2
RIGHT += [large_offset, cancellation] * 2 + [many_inputs]


def right_case(number):
    """Every fourth case is in float32, within ranges that its seven digits can express."""
    random, wide = np.random.default_rng([0, number]), number % 4 != 3
    family = pick(random, RIGHT)
    f, x = family(random, wide)
    return Case(family.__name__.replace("_", " "), f, x.astype(np.float64 if wide else np.float32))


def with_factor(f, factor):
    """`f`, with its derivative multiplied by `factor`."""

    @fg.custom_jvp
    def planted(x):
        return f(x)

    @planted.defjvp
    def _(primals, tangents):
        value, tangent = fg.jvp(f, primals, tangents)
        return value, factor * tangent

    return planted


def with_pullback(f, pull_back):
    @fg.custom_vjp
    def planted(x):
        return f(x)

    planted.defvjp(lambda x: (f(x), None), lambda _, cotangent: (pull_back(cotangent),))
    return planted


FACTORS = {"sign": -1.0, "factor 2": 2.0, "factor 1.01": 1.01, "factor 1 + 1e-6": 1 + 1e-6}
FAULTS = [*FACTORS, "NaN", "transposition", "missing broadcast sum"]


def planted_case(number):
    """One wrong rule inside a function whose input and output have random scales."""
    random = np.random.default_rng([1, number])
    fault = FAULTS[number % len(FAULTS)]
    dtype = np.float32 if number % 4 == 3 and fault != "factor 1 + 1e-6" else np.float64
    size, modes = random.integers(2, 5), ("rev",)
    matrix = random.normal(size=(size, size)).astype(dtype) / 2
    if fault == "transposition":
        planted = with_pullback(lambda x: matrix @ x, lambda cotangent: matrix @ cotangent)
    elif fault == "missing broadcast sum":
        planted = with_pullback(lambda x: x + matrix, lambda cotangent: cotangent[0])
    else:
        planted = with_factor(pick(random, SMOOTH), FACTORS.get(fault, np.nan))
        modes = ("fwd", "rev")
    after, total = pick(random, SMOOTH[:5]), pick(random, [np.sum, np.ravel])
    unit, gain = (decades(random, -9, 9) if random.integers(2) else 1.0 for _ in range(2))
    x = (unit * random.normal(size=size)).astype(dtype)
    return Case(fault, lambda x: gain * total(after(planted(x / unit))), x, modes)
