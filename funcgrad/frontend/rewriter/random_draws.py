"""Random numbers: draws with traced parameters, and draws that a kept program would repeat."""

from __future__ import annotations

import contextlib
import random
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import current_source
from ..tracer.conversion import as_traced, holds_tracer, to_operand
from ..tracer.overrides import Function
from ..tracer.state import state
from ..tracer.values import known_value
from .numpy_calls import call_library


class Repeater(NamedTuple):
    """A transform that traces a draw once and reuses its numbers."""

    name: str
    seeded: dict[int, Any]  # generators that the function seeds, which repeat without it too


_NOT_DRAWS = frozenset({"get_state", "getstate", "set_state", "setstate"})
_SOURCES = ("BitGenerator", "Generator", "RandomState", "SeedSequence")


def warning_of_draws(transform: str) -> contextlib.AbstractContextManager[None]:
    """Inside the block, warn that `transform`, such as "jit", freezes a draw."""
    return state.having(repeater=Repeater(transform, {}))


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
    if isinstance(function, type) or name in ("default_rng", "seed"):
        args, kwargs = _known(args), {key: _known(value) for key, value in kwargs.items()}
        result = function(*args, **kwargs)
        source = result if name != "seed" else owner or np.random.normal.__self__  # type: ignore[attr-defined]
        _note_sources([source], seed=next(iter([*args, *kwargs.values()]), None))
        return result
    if name == "spawn":
        _note_sources(children := function(*args, **kwargs), seed=owner)
        return children
    source = kwargs.get("random_state") if name == "rvs" else owner
    if name == "rvs" and source is None:
        source = getattr(owner, "random_state", None)
    if name not in _NOT_DRAWS and (repeater := state.repeater) and not _is_fixed(source, repeater):
        message = (
            f"the random draw {name}() is frozen: {repeater.name} makes it once, while tracing, "
            "and reuses those numbers. Draw outside, and pass the numbers in as an argument."
        )
        warnings.warn_explicit(message, UserWarning, *current_source())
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


def _is_fixed(seed: Any, repeater: Repeater) -> bool:
    if isinstance(seed, _source_types()):
        return id(seed) in repeater.seeded
    return seed is not None


def _note_sources(sources: list[Any], seed: Any) -> None:
    if (repeater := state.repeater) is not None:
        is_fixed = _is_fixed(seed, repeater)
        for source in sources:
            if is_fixed:
                repeater.seeded[id(source)] = source
            else:
                repeater.seeded.pop(id(source), None)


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
