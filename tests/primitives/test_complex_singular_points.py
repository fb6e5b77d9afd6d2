"""Complex functions that are smooth at a point where one of their steps is not."""

import numpy as np
import pytest

import funcgrad as fg

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 3, 3, 2)) @ [1, 1j]
H = A + A.conj().T


def through_eigh(t):
    w, v = np.linalg.eigh(np.diag([1.0, 1.0, 2.0]) + t * H)
    return np.sum((v * np.exp(-1j * (w - 1))) @ v.conj().T * B).real


def through_eig(t):
    w, v = np.linalg.eig(np.eye(3) + t * A)
    return np.sum((v * np.log(w)) @ np.linalg.inv(v) * B).real


def through_svd(t):
    u, _, vh = np.linalg.svd(np.eye(3) + t * A)
    return np.sum(u @ vh * B).real


FUNCTIONS = [
    through_eigh,
    through_eig,
    through_svd,
    lambda t: np.sum(np.linalg.eigvals(np.eye(3) + t * A) ** 2).imag,
    lambda t: abs(t * (1 + 2j)) ** 2 + t,
    lambda t: np.linalg.norm(t * A) ** 2 + np.std(t * A) ** 2,
    lambda t: np.cos(np.sqrt(t * (1 + 2j))).imag,
    lambda t: np.square(np.power(t * (1 + 2j), np.full(1, 0.5)))[0].imag,
    lambda t: np.cos(np.arccos(1 + t * 1j)).imag,
    lambda t: np.sinc(t * (1 + 2j)).imag + ((1 + t * 1j) * (t * 1j) ** 3).imag,
    lambda t: (abs(t * 1j + t * t) * np.exp(1j * np.angle(t * 1j + t * t))).imag,
    lambda t: np.prod(np.roots(np.array([1, -2, 1]) + t * A[0])).imag,
]


def slope(function, h=1e-4):
    return pytest.approx((function(h) - function(-h)) / (2 * h), 1e-4, 1e-4)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("derivative", [fg.grad, fg.jacfwd])
def test_the_slope_is_right_or_nan(derivative, function):
    found = derivative(function)(0.0)
    assert np.isnan(found) or found == slope(function)


@pytest.mark.parametrize("function", FUNCTIONS[3:10])
def test_the_second_derivative_is_right_or_nan(function):
    found = fg.hessian(function)(0.0)
    assert np.isnan(found) or found == slope(fg.grad(function))


@pytest.mark.parametrize("function", [through_eigh, through_eig])
def test_a_matrix_function_has_its_gradient_at_repeated_eigenvalues(function):
    assert fg.grad(function)(0.0) == slope(function)
