"""Rewrite the lists at the end of docs/supported.md from the code.

python scripts/list_supported.py
"""

import importlib
import textwrap
from pathlib import Path

import numpy as np

from funcgrad.frontend.tracer import supported_functions
from funcgrad.frontend.tracer.array import _SAME_AS_FUNCTION
from funcgrad.frontend.tracer.overrides import find_override, loadable_modules
from funcgrad.scipy._solver_calls import SUPPORTED

PAGE = Path(__file__).parents[1] / "docs" / "supported.md"
MARKER = "<!-- scripts/list_supported.py writes everything below. -->\n"
SUBMODULES = ["scipy.sparse.linalg", "scipy.spatial.distance", "scipy.spatial.transform"]


def sections():
    """The names under each heading."""
    paths = [name.split(".")[1:] for name in supported_functions()]
    plain = [".".join(path) for path in paths if len(path) != 2]
    ufuncs = [name for name in plain if isinstance(getattr(np, name, None), np.ufunc)]

    def members(owner):
        return [path[1] for path in paths if len(path) == 2 and path[0] == owner]

    yield "NumPy's ufuncs", ufuncs
    yield "NumPy's functions", [name for name in plain if name not in ufuncs]
    yield "Methods of arrays", {*members("ndarray"), *_SAME_AS_FUNCTION}
    for module in ("linalg", "fft"):
        yield f"`numpy.{module}`", members(module)
    for name in sorted([*(x for x in loadable_modules() if x.startswith("scipy.")), *SUBMODULES]):
        if names := traced_names(importlib.import_module(name)):
            yield f"`{name}`", names


def traced_names(module):
    """The public names of one of SciPy's modules that take traced values."""
    members = {name: vars(module).get(name) for name in module.__all__}
    return [
        name
        for name, member in members.items()
        if find_override(member) or any(member is each for each in SUPPORTED)
    ]


def current_page():
    text = PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER
    for heading, names in sections():
        listed = ", ".join(f"`{name}`" for name in sorted(names))
        text += f"\n## {heading}\n\n{textwrap.fill(listed, 100)}\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
