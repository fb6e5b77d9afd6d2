"""Primitives that are trivial on numbers, and matter only where a derivative is taken as a limit.

A limit runs the program on values that are infinitely close to those of the call.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..ir import Operand, Primitive, bind, type_of
from ..ir.traits import Traits, per_element, single_pass
from .linear import elementwise, elementwise_primitive
from .shape import zeros


def _marker(name: str) -> Primitive:
    traits = elementwise(identity=True, takes_complex=True)
    primitive = elementwise_primitive(name, lambda x, **_: x, traits)
    primitive.infer = lambda x, **_: x
    primitive.jvp = lambda xs, dxs, **params: (bind(primitive, *xs, **params), dxs[0])
    return primitive


point_p = _marker("point")
"""Marks where a derivative is taken. A limit moves it, in a direction that `seed` picks."""

choice_p = _marker("choice")
"""Marks an extreme that is wanted only for its place. Of several that tie, the first wins."""

crowd_p = _marker("crowd")
"""Marks a `tied` that stands for a tie of three or more, although it compares only two."""

refinement_p = _marker("refinement")
"""Marks a costly flag that only rules doubts out. A fast kernel may take it to be true."""

rarity_p = _marker("rarity")
"""Marks a value that is nearly always zero. A fast kernel leaves out the code for any other."""

standard_p = _marker("standard")
"""The value that a limit approaches, without the infinitesimal rest."""

tied_p = elementwise_primitive("tied", np.equal, elementwise(), np.dtype(bool))
"""An equality that picks a convention, where the user's own may select another formula."""

tolerance_p = _marker("tolerance")
"""Marks a comparison with a tolerance, which takes points that are merely close for the same."""

patience_p = _marker("patience")
"""Marks a solver's will to go on, which is false at points that the user did not ask for."""

settle_p = Primitive(
    "settle",
    Traits(
        cost=per_element(1000), linear=None, speculatable=False, library=True, takes_complex=True
    ),
    multiple_results=True,
)
"""Maps `(clash, doubt, pole, *arguments, *slopes)` to the `count` slopes of a `derivative`."""

settle_p.infer = lambda *types, count, **_: list(types[-count:])


def _staged(name: str, jvp: Callable[..., tuple[Operand, Operand | None]]) -> Primitive:
    """One that gives its first operand's type, and lasts only until its program's `jvp` is made."""
    primitive = Primitive(name, single_pass(None, takes_complex=True))
    primitive.infer, primitive.jvp = lambda x, *_: x, jvp
    primitive.evaluate = lambda x, *_: x
    return primitive


tangent_p = _staged("tangent", lambda _, dxs: (dxs[0], None))
"""The tangent of its operand, as a value."""

tangent_p.evaluate = np.zeros_like

graft_p = _staged("graft", lambda xs, _: (xs[0], xs[1]))
"""Takes `(value, tangent)`, and gives the value with that tangent."""

undecided_p = _staged("undecided", lambda xs, _: (xs[0], zeros(type_of(xs[0]))))
"""Takes `(value, mask, *causes)`, and marks the ties that the tangents of the causes left."""
