"""Without `jit`, Python takes one side of each tied `if`. Several cut space into many pieces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg


def logistic_loss(w, rows, labels, peek):
    total = 0.0
    for row, label in zip(rows, labels, strict=True):
        z = row @ w
        positive = 0.0
        if peek(z > 0):
            positive = z
        total = total + positive - label * z + np.log1p(np.exp(-abs(z)))
    return total


def drawn(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(6, 3)), rng.integers(0, 2, 6)


@pytest.mark.parametrize("seed", range(4))
def test_a_loop_of_tied_branches(seed):
    rows, labels = drawn(seed)
    arguments = np.zeros(3), rows, labels, lambda holds: holds
    assert_allclose(fg.grad(logistic_loss)(*arguments), (0.5 - labels) @ rows)
    assert_allclose(fg.hessian(logistic_loss)(*arguments), rows.T @ rows / 4)


@pytest.mark.parametrize("seed", range(4))
def test_tied_branches_that_only_values_can_decide(seed):
    def by_table(holds):
        return {"True": 1, "False": 0}[repr(bool(holds))]

    rows, labels = drawn(seed)
    with pytest.raises(fg.TracingError):
        fg.jit(lambda w: logistic_loss(w, rows, labels, by_table))(np.zeros(3))
    gradient = fg.grad(logistic_loss)(np.zeros(3), rows, labels, by_table)
    assert_allclose(gradient, (0.5 - labels) @ rows)
