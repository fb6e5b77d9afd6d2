"""Finding the `funcgrad.scipy` version of what SciPy was asked to do with a traced value."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from ...lazy import importing

COUNTERPARTS = {
    f"scipy.{name}": f"funcgrad.scipy.{name}" for name in ("linalg", "special", "stats")
}
"""For a module of SciPy's, the name of ours. It is imported when a traced value first needs it.

A function there stands for SciPy's of the same name, and a method of an object there (`norm`) for
that method of SciPy's object, frozen (`norm(0, 2)`) or not.
"""


def counterpart(function: Any) -> Callable[..., Any] | None:
    owner = getattr(function, "__self__", function)
    distribution, parameters, keywords = _thawed(owner)
    for theirs, ours in COUNTERPARTS.items():
        members = vars(sys.modules[theirs]) if theirs in sys.modules else {}
        is_frozen = distribution and theirs == "scipy.stats"
        names = [distribution] if is_frozen else _names_of(owner, members)
        if not names or importlib.util.find_spec(ours) is None:
            continue
        with importing:
            module = importlib.import_module(ours)
        found = next((getattr(module, name) for name in names if hasattr(module, name)), None)
        if owner is not function:
            found = getattr(found, function.__name__, None)
        if found is None or found == function or not callable(found):
            return None
        return functools.partial(_frozen, found, parameters, keywords) if distribution else found
    return None


def _frozen(method: Callable[..., Any], parameters: Any, keywords: Any, x: Any) -> Any:
    return method(x, *parameters, **keywords)


def _names_of(value: Any, members: dict[str, Any]) -> list[str]:
    return [name for name, member in list(members.items()) if member is value]


def _thawed(owner: Any) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    """The name and parameters of a frozen distribution."""
    kind = type(owner).__name__
    if kind in ("rv_continuous_frozen", "rv_discrete_frozen"):
        return owner.dist.name, owner.args, owner.kwds
    if kind == "multivariate_normal_frozen":
        return "multivariate_normal", (owner.mean, owner.cov), {}
    return "", (), {}
