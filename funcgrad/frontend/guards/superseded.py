"""Keeping libraries away from the memory of an ndarray whose contents are now traced."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from ... import tree
from ..tracer.conversion import holds_tracer
from ..tracer.errors import refusal
from ..tracer.ownership import is_any_superseded
from ..tracer.sparse import is_sparse
from .exposure import INERT, hides_superseded


def require_sound(*values: Any) -> None:
    """Refuse to let a library compute with an ndarray that a traced array has superseded.

    The hooks replace one that is given directly, but not one inside an object.
    """
    if not is_any_superseded():
        return
    leaves = tree.leaves([list(x) if type(x) is deque else x for x in values if not _is_bare(x)])
    hiding = [x for x in leaves if not _is_bare(x)]
    if hiding and holds_tracer(values):  # which makes a traced matrix of a sparse one
        hiding = [x for x in hiding if not is_sparse(x)]
    if hiding and hides_superseded(*hiding):
        raise refusal(
            "an array that was given traced values reaches a library inside another object, where "
            "funcgrad cannot follow it. Pass the array itself."
        )


def _is_bare(value: Any) -> bool:
    return type(value) in INERT or (type(value) is np.ndarray and value.dtype != object)
