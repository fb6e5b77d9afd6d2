"""Random numbers: seeds and draws with traced parameters."""

from __future__ import annotations

import random
import sys
from typing import Any

import numpy as np

from ... import primitives as p
from ..guards.library_calls import note_draw
from ..tracer.conversion import as_traced, holds_tracer, to_operand
from ..tracer.overrides import Function
from ..tracer.values import known_value
from .numpy_calls import call_library

_SOURCES = ("BitGenerator", "Generator", "RandomState", "SeedSequence")


def _source_types() -> tuple[type, ...]:
    module = sys.modules.get("numpy.random")  # NumPy imports it on first use
    return random.Random, *(getattr(module, name) for name in _SOURCES if module)


def is_random(function: Any) -> bool:
    """Whether it makes, seeds or draws from a source of random numbers."""
    owner, kinds = getattr(function, "__self__", None), _source_types()
    if isinstance(function, type):
        return issubclass(function, kinds)
    is_numpys = (getattr(function, "__module__", None) or "").startswith("numpy.random")
    return is_numpys or isinstance(owner, kinds) or getattr(function, "__name__", "") == "rvs"


def call_random(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name, owner = function.__name__, getattr(function, "__self__", None)
    note_draw(function)
    if isinstance(function, type) or name in ("default_rng", "seed"):
        args, kwargs = _known(args), {key: _known(value) for key, value in kwargs.items()}
        return function(*args, **kwargs)
    if isinstance(owner, random.Random):
        return function(*args, **kwargs)
    if name in _RESCALED and holds_tracer([*args, *kwargs.values()]):
        return _RESCALED[name](function, *args, **kwargs)
    return call_library(function, *args, **kwargs)


def _known(seed: Any) -> Any:
    if not holds_tracer(seed):
        return seed
    return known_value(
        to_operand(seed), "a seed", "Draw outside, and pass the numbers in."
    ).tolist()


def _rescaled(standard: Function, shift: Any, scale: Any, size: Any) -> Any:
    """NumPy shifts and scales a standard draw too, so the numbers are the same."""
    shift, scale = as_traced(shift).astype(float), as_traced(scale).astype(float)
    p.check(to_operand(~np.any(scale < 0)), ValueError, "scale < 0")
    shape = np.broadcast_shapes(shift.shape, scale.shape) if size is None else size
    draws = standard(size=shape)
    return (np.broadcast_to(shift, draws.shape) + np.broadcast_to(scale, draws.shape) * draws)[()]


_RESCALED: dict[str, Function] = {
    "exponential": lambda draw, scale=1.0, size=None: _rescaled(draw, 0.0, scale, size),
    "lognormal": lambda draw, mean=0.0, sigma=1.0, size=None: np.exp(
        _rescaled(draw.__self__.normal, mean, sigma, size)
    ),
    "normal": lambda draw, loc=0.0, scale=1.0, size=None: _rescaled(draw, loc, scale, size),
    "uniform": lambda draw, low=0.0, high=1.0, size=None: _rescaled(
        draw, low, np.subtract(as_traced(high), low), size
    ),
}
