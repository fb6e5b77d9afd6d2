"""The checker of hand-written derivatives, on the cases that fool fixed steps and tolerances."""

import math
import warnings

import numpy as np
import pytest
from scipy import sparse

from funcgrad.testing import GradientError, UndecidedWarning, check_derivative

HARD = {
    "log at 1e-7": (np.log, lambda x: 1 / x, 1e-7),
    "square at 1e12": (lambda x: x * x, lambda x: 2 * x, 1e12),
    "abs at 1e-8": (abs, np.sign, 1e-8),
    "large offset": (lambda x: 1e12 + np.sin(x), np.cos, 1.0),
    "small square": (lambda x: 1e-9 * x * x, lambda x: 2e-9 * x, 1.0),
    "exp at 1e-12": (np.exp, np.exp, 1e-12),
    "sqrt at 1e20": (np.sqrt, lambda x: 0.5 / np.sqrt(x), 1e20),
    "sin at 1e12": (np.sin, np.cos, 1e12),
    "oscillation": (lambda x: np.sin(1e7 * x), lambda x: 1e7 * np.cos(1e7 * x), 0.3),
    "ripple": (lambda x: x + 1e-6 * np.sin(1e6 * x), lambda x: 1 + np.cos(1e6 * x), 1.0),
    "edge that raises": (lambda x: math.log(x - 1), lambda x: 1 / (x - 1), 1 + 1e-9),
    "edge of the reals": (lambda x: (x - 1) ** 0.5, lambda x: 0.5 / (x - 1) ** 0.5, 1 + 1e-9),
    "cancellation": (lambda x: np.log(1 + x), lambda x: 1 / (1 + x), 1e-12),
    "float32 inside": (lambda x: float(np.sin(np.float32(x))), np.cos, 0.7),
    "float32 log": (np.log, lambda x: 1 / x, np.float32(1e-7)),
    "float32 oscillation": (
        lambda x: np.sin(1e4 * x),
        lambda x: 1e4 * np.cos(1e4 * x),
        np.float32(1),
    ),
}


@pytest.mark.parametrize(("f", "df", "x"), HARD.values(), ids=HARD)
def test_the_right_derivative_is_accepted(f, df, x):
    assert check_derivative(f, df, x).verdict == "right"


@pytest.mark.parametrize("factor", [0.5, -1, np.nan, np.inf])
@pytest.mark.parametrize(("f", "df", "x"), HARD.values(), ids=HARD)
def test_a_wrong_derivative_is_rejected(f, df, x, factor):
    with pytest.raises(GradientError):
        check_derivative(f, lambda x: factor * df(x), x)


@pytest.mark.parametrize(
    ("f", "slope", "x"),
    [(np.cos, 0, 0.0), (np.sin, None, np.pi / 2), (np.floor, 0, 2.5), (lambda x: x * abs(x), 0, 0)],
)
def test_a_zero_slope_is_decided(f, slope, x):
    df = np.cos if slope is None else lambda x: slope
    assert check_derivative(f, df, x).verdict == "right"
    with pytest.raises(GradientError):
        check_derivative(f, lambda x: df(x) + 1e-3, x)


def share(winners):
    return winners / winners.sum()


UNDECIDED = [
    (abs, np.sign, 0.0, "kink"),
    (np.max, lambda x: np.array([0.5, 0.5]), np.ones(2), "kink"),
    (
        lambda x: x.max() + x.min(),
        lambda x: share(x == x.max()) + share(x == x.min()),
        np.zeros(3),
        "kink",
    ),
    (np.median, lambda x: np.argsort(np.argsort(x)) == 2, np.ones(5), "kink"),
    (np.floor, lambda x: 0, 2.0, "jump"),
    (np.sqrt, lambda x: np.inf, 0.0, "domain edge"),
    (np.log, lambda x: np.nan, -1.0, "domain edge"),
    (lambda x: 1e20 + np.sin(x), np.cos, 1.0, "rounding noise"),
    (lambda x: np.log(1 + np.exp(-x)), lambda x: -1 / (1 + np.exp(x)), 40.0, "rounding noise"),
    (
        lambda x: x * np.log(1 + np.exp(-x)),
        lambda x: np.log1p(np.exp(-x)) - x / (1 + np.exp(x)),
        34.0,
        "rounding noise",
    ),
    (lambda x: 1 + 1e-17 * np.sin(1e17 * x), lambda x: np.cos(1e17 * x), 1e-17, "rounding noise"),
    (lambda x: x + 1e-6 * np.sin(1e6 * x), lambda x: 1, 1.0, "different slopes"),
]


@pytest.mark.parametrize(("f", "df", "x", "reason"), UNDECIDED)
def test_undecided_warns_with_the_reason(f, df, x, reason):
    with pytest.warns(UndecidedWarning, match=reason) as caught:
        report = check_derivative(f, df, x)
    assert report.verdict == "undecided"
    assert reason in report.reason
    assert caught[0].filename == __file__


def test_a_slope_drowned_by_another_is_not_called_right():
    with pytest.warns(UndecidedWarning, match=r"x\[1\]"):
        check_derivative(lambda x: 1e20 * x[0] + np.sin(x[1]), lambda x: [1e20, 0.1], np.ones(2))


def cubic(x):
    return np.sum(x * x * x + x)


def cubic_gradient(index=0, factor=1.0):
    def gradient(x):
        slopes = 3 * x * x + 1
        slopes[index] *= factor
        return slopes

    return gradient


@pytest.mark.parametrize("index", [0, 123, 617, 999])
def test_one_part_in_a_million_in_one_component_of_a_thousand(index):
    x = np.random.default_rng(index).normal(size=1000)
    assert check_derivative(cubic, cubic_gradient(), x).verdict == "right"
    with pytest.raises(GradientError, match=rf"x\[{index}\] is wrong"):
        check_derivative(cubic, cubic_gradient(index, 1 + 1e-6), x)


def test_a_million_parameters_take_hundreds_of_evaluations():
    x, calls = np.random.default_rng(0).normal(size=10**6), []

    def counted(x):
        calls.append(None)
        return np.sum(x * x)  # the rounding of `x @ x` depends on BLAS's threads

    assert check_derivative(counted, lambda x: 2 * x, x).evaluations == len(calls) < 200
    calls.clear()
    with pytest.raises(GradientError, match=r"x\[654321\] is wrong"):
        check_derivative(counted, lambda x: np.where(np.arange(x.size) == 654321, x, 2 * x), x)
    assert len(calls) < 500


@pytest.mark.parametrize("size", [5, 200])
@pytest.mark.parametrize("index", [0, 2, -1])
def test_mixed_scales(size, index):
    x = np.logspace(-12, 20, size)
    assert check_derivative(lambda x: np.sum(np.log(x)), lambda x: 1 / x, x).verdict == "right"
    factors = np.ones(size)
    factors[index] = 1.0001
    with pytest.raises(GradientError, match=rf"x\[{index % size}\] is wrong"):
        check_derivative(lambda x: np.sum(np.log(x)), lambda x: factors / x, x)


def test_a_kink_in_one_component_does_not_hide_a_fault_in_another():
    x = np.linspace(0.5, 1.5, 101)
    with pytest.raises(GradientError, match=r"x\[7\] is wrong"):
        check_derivative(
            lambda x: np.sum(abs(x - 1)), lambda x: np.sign(x - 1) + 0.01 * (np.arange(101) == 7), x
        )


def test_a_derivative_that_is_wrong_only_at_zero():
    with pytest.raises(GradientError):
        check_derivative(np.sin, lambda x: np.cos(x) if x else 0.0, 0.0)


def test_the_message_names_the_entry_and_both_values():
    def gradient(p):
        return {"w": p["b"] * np.array([[1.0, 1.0], [1.5, 1.0]]), "b": p["w"].sum()}

    with pytest.raises(GradientError) as caught:
        check_derivative(lambda p: p["b"] * p["w"].sum(), gradient, {"w": np.eye(2), "b": 2})
    assert isinstance(caught.value, AssertionError)
    message = " ".join(str(caught.value).split())
    assert "x['w'][1, 0] is wrong (order 1" in message
    assert "derivative 3 finite differences 2 (error estimate" in message


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_jacobians(form):
    matrix, x = np.array([[1.0, 2.0], [0.0, 4.0]]), np.array([0.3, 0.7])
    assert check_derivative(lambda x: matrix @ x, lambda x: form(matrix), x).verdict == "right"
    with pytest.raises(GradientError, match=r"result\[\d\] with respect to x\[0\]"):
        check_derivative(lambda x: matrix @ x, lambda x: form(matrix.T), x)


def test_a_list_of_numbers_may_have_an_array_as_gradient():
    report = check_derivative(lambda x: x[0] * x[1], lambda x: np.array(x[::-1]), [2.0, 3.0])
    assert report.verdict == "right"


def test_a_derivative_of_another_shape_is_wrong():
    with pytest.raises(GradientError, match=r"shape \(3,\), but needs \(3, 3\)"):
        check_derivative(np.sin, np.cos, np.ones(3))


def test_the_input_survives_a_function_that_writes_and_warns():
    def f(x):
        if x[0] != 1:
            warnings.warn("moved", stacklevel=1)
        x *= 2
        return x.sum()

    x = np.ones(2)
    assert check_derivative(f, lambda x: np.full(2, 2.0), x).verdict == "right"
    assert x.tolist() == [1, 1]


def test_an_exception_at_the_point_itself_is_the_users():
    with pytest.raises(ValueError, match=r"domain|positive"):
        check_derivative(math.log, lambda x: 1 / x, -1.0)
