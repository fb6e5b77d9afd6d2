import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg
from funcgrad.ir import Primitive

every_mode = pytest.mark.parametrize("mode", [fg.jacfwd, fg.jacrev, fg.jacobian])
A, X = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])


@every_mode
def test_blocks_nest_as_the_result_and_then_the_arguments(mode):
    def function(a, rest):
        return {"y": a @ rest["x"] * rest["s"], "at": np.argmax(a), "z": [rest["s"] ** 2]}, "aux"

    found, aux = mode(function, (0, 1), has_aux=True)(A, {"x": X, "s": 2.0})
    expected = {
        "y": (2 * np.eye(2)[:, :, None] * X, {"x": 2 * A, "s": A @ X}),
        "at": (0 * A, {"x": 0 * X, "s": 0.0}),
        "z": [(0 * A, {"x": 0 * X, "s": 4.0})],
    }
    assert aux == "aux"
    fg.tree.map(lambda x, y: assert_array_equal(x, y, strict=True), found, expected)


@every_mode
def test_empty_and_constant_functions(mode):
    assert mode(np.sin)(np.zeros(0)).shape == (0, 0)
    assert mode(lambda x: x[:0])(X).shape == (0, 3)
    assert mode(lambda x: x.sum() + X)(np.zeros(0)).shape == (3, 0)
    assert_array_equal(mode(lambda x: A)(X), np.zeros((2, 3, 3)), strict=True)


@every_mode
def test_float32_stays_float32(mode):
    single = X.astype(np.float32)
    assert_array_equal(mode(np.square)(single), np.diag(2 * single), strict=True)


def test_the_dtype_of_jacobian_does_not_depend_on_its_mode():
    for function in (lambda x: x @ X, lambda x: x * A):
        assert fg.jacobian(function)(X.astype(np.float32)).dtype == np.float64


@every_mode
def test_the_program_neither_grows_with_the_size_nor_stores_the_basis(mode):
    small, large = (str(fg.trace(mode(np.cumsum))(np.ones(n))) for n in (3, 300))
    assert small.count("\n") == large.count("\n")
    assert "iota" in large and "<" not in large


@pytest.mark.parametrize("rows", [2, 9])
def test_jacobian_batches_over_the_smaller_side(rows):
    program = str(fg.trace(fg.jacobian(lambda x: np.ones((rows, 3)) @ x))(X))
    assert f"iota(size={min(rows, 3)})" in program
    assert f"iota(size={max(rows, 3)})" not in program


def test_jacobian_takes_the_mode_that_works(monkeypatch):
    monkeypatch.delattr(Primitive.registry["reduce"], "transpose")
    with pytest.raises(fg.TracingError, match=r"test_jacobians.py:\d+: reduce has no transpose"):
        fg.jacrev(np.sum)(X)
    assert fg.jacobian(np.sum)(X).tolist() == [1, 1, 1]


def test_the_hessian_of_several_arguments():
    def function(x, s):
        return s**2 * (x @ x), s

    ((xx, xs), (sx, ss)), aux = fg.hessian(function, (0, 1), has_aux=True)(X, 3.0)
    assert_allclose(xx, 18 * np.eye(3))
    assert_allclose([xs, sx], [12 * X] * 2)
    assert (ss, aux) == (28, 3)
