"""SciPy's functions that NumPy's protocols do not reach, for traced and plain arrays alike."""

import importlib
from types import ModuleType

from ..frontend.tracer.overrides import loads_overrides

__all__ = ["linalg", "special", "stats"]


def __getattr__(name: str) -> ModuleType:
    # As in SciPy, a submodule is imported at first use: `stats` is slow to load.
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@loads_overrides("scipy.fft")
def _load_fft() -> None:
    from . import _fft  # noqa: F401


@loads_overrides("scipy.integrate")
def _load_integrate() -> None:
    from . import _integrate  # noqa: F401


@loads_overrides("scipy.interpolate")
def _load_interpolate() -> None:
    from . import _interpolate  # noqa: F401


@loads_overrides("scipy.linalg")
def _load_linalg() -> None:
    from . import _linalg  # noqa: F401


@loads_overrides("scipy.ndimage")
def _load_ndimage() -> None:
    from . import _ndimage  # noqa: F401


@loads_overrides("scipy.optimize")
def _load_optimize() -> None:
    from . import _optimize  # noqa: F401


@loads_overrides("scipy.signal")
def _load_signal() -> None:
    from . import _signal  # noqa: F401


@loads_overrides("scipy.sparse")
def _load_sparse() -> None:
    from . import _sparse  # noqa: F401


@loads_overrides("scipy.spatial")
def _load_spatial() -> None:
    from . import _spatial  # noqa: F401


@loads_overrides("scipy.special")
def _load_special() -> None:
    from . import special  # noqa: F401


@loads_overrides("scipy.stats")
def _load_stats() -> None:
    from . import stats  # noqa: F401
