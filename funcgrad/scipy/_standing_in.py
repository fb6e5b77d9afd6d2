"""Makes one public function of SciPy's own and its stand-in for traced arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from ..frontend.tracer.conversion import holds_tracer
from ..frontend.tracer.registry import dispatch, implements

P = ParamSpec("P")


def stands_in_for(original: Callable[..., Any]) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Register a stand-in, and give a function that calls SciPy where nothing is traced."""

    def register(stand_in: Callable[P, Any]) -> Callable[P, Any]:
        implements(original)(stand_in)

        @functools.wraps(stand_in)
        def either(*args: P.args, **kwargs: P.kwargs) -> Any:
            if holds_tracer([*args, *kwargs.values()]):
                return dispatch(original, *args, **kwargs)
            return original(*args, **kwargs)

        return either

    return register
