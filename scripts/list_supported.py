"""Rewrite the lists at the end of docs/supported.md from the code.

python scripts/list_supported.py
"""

import importlib
import pkgutil
import textwrap
from pathlib import Path

import numpy as np

import funcgrad.scipy
from funcgrad.frontend.tracer import supported_functions
from funcgrad.frontend.tracer.array import _SAME_AS_FUNCTION
from funcgrad.frontend.tracer.overrides import find_override
from funcgrad.scipy._solver_calls import SUPPORTED

PAGE = Path(__file__).parents[1] / "docs" / "supported.md"
MARKER = "<!-- scripts/list_supported.py writes everything below. -->\n"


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
    for module in pkgutil.iter_modules(funcgrad.scipy.__path__):
        if not module.name.startswith("_"):
            name = f"scipy.{module.name}"
            ours, theirs = map(importlib.import_module, [f"funcgrad.{name}", name])
            lent = [x for x in theirs.__all__ if isinstance(getattr(ours, x, None), np.ufunc)]
            yield f"`{name}`", {*ours.__all__, *lent}
    for name in ("integrate", "optimize"):
        theirs = importlib.import_module(f"scipy.{name}")
        public = {x: getattr(theirs, x) for x in theirs.__all__}
        yield (
            f"`scipy.{name}`",
            [x for x, f in public.items() if find_override(f) or f in SUPPORTED],
        )


def current_page():
    text = PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER
    for heading, names in sections():
        listed = ", ".join(f"`{name}`" for name in sorted(names))
        text += f"\n## {heading}\n\n{textwrap.fill(listed, 100)}\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
