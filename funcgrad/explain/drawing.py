"""Pictures, drawn by Graphviz."""

from __future__ import annotations

from ..ir import current_source
from ..lazy import importing

FORMATS = ("svg", "png", "pdf")

_HOW_TO_INSTALL = (
    "Drawing needs the graphviz package (pip install graphviz) and Graphviz's dot "
    "program (apt install graphviz, brew install graphviz or conda install graphviz). "
    "print(graph), to_dot() and to_mermaid() need neither."
)


def draw(dot: str, format: str) -> bytes:
    """Raises `ImportError` without the package, and `FileNotFoundError` without the program."""
    try:
        with importing:
            import graphviz
    except ImportError:
        message = f"{current_source()}: the graphviz package is missing. {_HOW_TO_INSTALL}"
        raise ImportError(message) from None
    if format == "png":
        dot = dot.replace("graph [", "graph [dpi=144, ", 1)
    try:
        return graphviz.pipe("dot", format, dot.encode())
    except graphviz.ExecutableNotFound:
        message = f"{current_source()}: dot is not on the PATH. {_HOW_TO_INSTALL}"
        raise FileNotFoundError(message) from None
