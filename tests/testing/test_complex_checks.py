"""The checkers, the strategies and `explain` on complex values."""

import cmath

import numpy as np
import pytest
from hypothesis import find

import funcgrad as fg
from funcgrad.testing import GradientError, check_derivative, check_grads, fuzz_grads, strategies

Z = np.array([1 + 2j, -0.5 + 0.25j])


def test_right_derivatives_pass_in_every_mode_and_order():
    def mixed(z, x, w):
        return np.fft.fft(z.conj() * x) / w, abs(z).sum()

    assert check_grads(mixed, (Z, 0.7, 1 - 1j), order=2).verdict == "right"
    assert check_grads(np.sin, (Z.astype(np.complex64),)).verdict == "right"
    report = check_grads(np.linalg.eigvals, (np.array([[2.0, 1.0], [0.5, -1.0]]),))
    assert report.verdict == "right" and report.uncompiled is None


def test_a_rule_in_pytorchs_convention_is_caught_and_named():
    @fg.custom_vjp
    def square(z):
        return z * z

    square.defvjp(lambda z: (z * z, z), lambda z, c: (2 * z.conj() * c,))
    with pytest.raises(GradientError, match=r"(?s)args\[0\]\[\d\]\.(real|imag).*rule of square"):
        check_grads(square, (Z,), modes=("rev",))


def test_a_hand_written_derivative_is_refused():
    with pytest.raises(TypeError, match="complex numbers"):
        check_derivative(np.sin, np.cos, 1j)


def test_fuzzing_and_strategies():
    with fg.disable_jit():
        assert fuzz_grads(lambda z: z * z.conj() + z, Z, max_examples=5).verdict == "right"
        assert fuzz_grads(lambda t: cmath.exp(1j * t), 0.5, max_examples=5).verdict == "right"
    found = find(strategies.arrays(3, "unit", np.complex64), lambda z: z.imag.any())
    assert (found.shape, found.dtype) == ((3,), np.complex64)
    a = find(strategies.positive_definite(3, dtype=complex), lambda a: abs(a.imag).max() > 0.1)
    assert np.array_equal(a, a.conj().T) and np.linalg.eigvalsh(a).min() > 0


def test_explain_shows_complex_values_and_their_derivatives():
    graph = fg.explain(lambda t, z: (np.exp(1j * t) * z).imag)(0.0, 2 + 1j)
    assert [node.operation for node in graph.nodes[2:]] == ["multiply", "exp", "multiply", "imag"]
    assert (graph["t"].gradient, graph["z"].gradient) == (2, -1j)
    assert graph.edges[0].derivative == 1j
    assert sum(path.product for path in graph.paths("t")) == 2
    assert "(2+1j)" in str(graph)
    spectrum = fg.explain(lambda z: np.log(np.fft.fft(z))[1].real)(np.ones(2, complex))
    assert spectrum.first_nonfinite().operation == "log"
    with pytest.raises(fg.TracingError, match="complex number"):
        fg.explain(np.sin)(1j)


def test_sparse_derivatives_take_real_functions_that_are_complex_inside():
    def power(x):
        return abs(np.fft.fft(x * (1 + 2j), axis=0)) ** 2

    x = np.arange(1.0, 7.0).reshape(2, 3)
    found = fg.sparse_jacobian(power)(x)
    np.testing.assert_allclose(found.toarray(), fg.jacfwd(power)(x).reshape(6, 6))
    assert found.nnz == 12
    with pytest.raises(fg.TracingError, match="real arguments and results"):
        fg.sparse_jacobian(lambda x: x * 1j)(x)
