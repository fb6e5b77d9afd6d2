"""`scipy.stats` for traced arrays, with SciPy's signatures. Plain arrays go to SciPy itself.

>>> import funcgrad as fg
>>> from funcgrad.scipy.stats import norm, poisson
>>> fg.grad(lambda loc: norm.logpdf(3.0, loc, scale=2.0))(1.0)
np.float64(0.5)
>>> fg.grad(lambda mu: poisson(mu).logpmf(4))(2.0)
np.float64(1.0)
"""

from __future__ import annotations

from typing import Any

from ._stats.families import FAMILIES

_BY_NAME = {family._name: family for family in FAMILIES.values()}

__all__ = sorted(_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _BY_NAME:
        return _BY_NAME[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
