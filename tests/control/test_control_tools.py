"""Sparse derivatives and `explain`, through the tapes of nested loops."""

import numpy as np
import pytest
from control_cases import CASES, POINTS

import funcgrad as fg

NESTED = [case for case in CASES if "tape" in case.__name__ or "triangle" in case.__name__]

pytestmark = pytest.mark.parametrize("case", NESTED, ids=lambda case: case.__name__)


def loss_of(case):
    return lambda x: np.sum(np.sin(case(fg, x)))


def test_a_sparse_hessian_is_the_dense_one(case):
    loss = loss_of(case)
    with fg.disable_jit():
        found, expected = fg.sparse_hessian(loss)(POINTS[1]), fg.hessian(loss)(POINTS[1])
    np.testing.assert_allclose(found.toarray(), expected, rtol=1e-10, atol=1e-12)


def test_explain_follows_a_second_derivative(case):
    def curvature(x):
        return np.sum(fg.grad(loss_of(case))(x) ** 2)

    with fg.disable_jit():
        graph, (value, slope) = (
            fg.explain(curvature)(POINTS[1]),
            fg.value_and_grad(curvature)(POINTS[1]),
        )
    np.testing.assert_allclose(graph["result"].value, value, rtol=1e-12)
    np.testing.assert_allclose(graph["x"].gradient, slope, rtol=1e-10, atol=1e-12)
    assert graph.first_nonfinite() is None and "loop" in str(graph)
