"""One table of cases for every supported operation.

To add a row, write one line in a `rows_<topic>.py` in this folder. A new file is found by its name.

    from case_table import case, index, real, signed
    case(np.arctan2, signed(5), signed(5))
    case(lambda x, i: np.take(x, i, axis=1), real(2, 4), index(3, below=4))

After the function, which may return a tree of arrays, comes one draw for each argument: any
function from a random generator to an array. Floats are drawn as float64, and run in both widths.
They also run as complex numbers, which a row must get right or refuse with a `TypeError`.
Keep them near 1 in size, well conditioned and away from kinks. `pytest tests/cases -k rows_<topic>`
runs a file's rows through value, jvp, vjp, second order and vmap, interpreted and compiled.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROWS = []


class Row(NamedTuple):
    name: str
    function: Callable
    draws: tuple
    plain: Callable
    order: int
    forward: bool
    static: bool


def case(function, *draws, plain=None, order=2, forward=True, static=True):
    """Add a row.

    `plain` is the oracle, where calling `function` on ndarrays would itself run funcgrad. `order`
    is the highest derivative that exists, and `forward` is false where only reverse mode does.
    `static` is false where values decide a shape, which jit must refuse and vmap cannot try.
    """
    caller = inspect.currentframe().f_back
    label = getattr(function, "__qualname__", getattr(function, "__name__", ""))
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        label = f"{owner.__name__}.{function.__name__}"
    elif label.endswith("<lambda>"):
        label = "+".join([name for name in function.__code__.co_names if name != "np"][:3])
    name = f"{Path(caller.f_code.co_filename).stem}:{caller.f_lineno}:{label}"
    ROWS.append(Row(name, function, draws, plain or function, order, forward, static))


def real(*shape, low=0.2, high=0.9):
    return lambda rng: rng.uniform(low, high, shape)


def signed(*shape, low=0.2, high=0.9):
    return lambda rng: rng.uniform(low, high, shape) * rng.choice([-1, 1], shape)


def complex_valued(draw):
    """Its imaginary parts are as large as its real ones."""
    return lambda rng: draw(rng) + 1j * draw(rng)


def index(*shape, below, low=0):
    return lambda rng: rng.integers(low, below, shape)


def mask(*shape):
    return lambda rng: rng.random(shape) < 0.5


def matrix(*shape):
    """Its singular values are evenly spaced from 1 to 2."""

    def draw(rng):
        u, _, vh = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
        return u * np.linspace(1, 2, u.shape[-1]) @ vh

    return draw


def positive_definite(*shape):
    return lambda rng: (a := matrix(*shape)(rng)) @ a.mT
