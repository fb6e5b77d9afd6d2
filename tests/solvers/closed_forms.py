"""Comparing a function that calls a solver with a formula for its exact result."""

import os

import numpy as np
import pytest

import funcgrad as fg

POINT = np.array([0.7, 1.3])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
long_mode = pytest.mark.skipif(not os.environ.get("HIDDEN_JUMPS"), reason="slow to compile")

TRANSFORMS = {
    "grad": fg.value_and_grad,
    "jit": lambda f: fg.jit(fg.value_and_grad(f)),
    "forward": fg.jacfwd,
    "hessian": fg.hessian,
    "reverse twice": lambda f: fg.jacrev(fg.grad(f)),
    "vmap": lambda f: lambda p: fg.vmap(fg.value_and_grad(f))(np.stack([p, 1.1 * p])),
    "grad of vmap": lambda f: fg.grad(lambda p: fg.vmap(f)(np.stack([p, 1.1 * p])).sum()),
    "loop": lambda f: fg.grad(lambda p: fg.fori_loop(0, 2, lambda _, q: q + f(q) / 50, p)[0]),
}


def assert_exact(f, formula, transforms="grad", p=POINT, tolerance=1e-7):
    """The formula is differentiated by funcgrad too, through plain arithmetic."""
    for name in transforms.split(", "):
        found, expected = (fg.tree.ravel(TRANSFORMS[name](g)(np.array(p)))[0] for g in (f, formula))
        scale = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(
            found, expected, rtol=0, atol=scale, equal_nan=False, err_msg=name
        )


def assert_undefined(f, p=POINT, transforms=(fg.grad, fg.jacfwd)):
    for transform in transforms:
        assert np.isnan(transform(f)(np.array(p))).any()
