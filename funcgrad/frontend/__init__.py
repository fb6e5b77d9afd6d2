"""From a Python function to a program. Nothing here knows how a program is compiled."""

from . import numpy  # noqa: F401 (importing NumPy's functions registers them)
from .tracer.overrides import loads_overrides


@loads_overrides("pandas")
def _load_pandas() -> None:
    from . import pandas  # noqa: F401
