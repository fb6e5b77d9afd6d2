"""Public functions that are SciPy's on plain arrays, and its overrides on traced ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from ..frontend.tracer.conversion import holds_tracer
from ..frontend.tracer.overrides import dispatch, overrides

P = ParamSpec("P")


def public_override(original: Callable[..., Any]) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Register an override, and give a function that calls SciPy where nothing is traced."""

    def register(override: Callable[P, Any]) -> Callable[P, Any]:
        overrides(original)(override)

        @functools.wraps(override)
        def either(*args: P.args, **kwargs: P.kwargs) -> Any:
            if holds_tracer([*args, *kwargs.values()]):
                return dispatch(original, *args, **kwargs)
            return original(*args, **kwargs)

        return either

    return register
