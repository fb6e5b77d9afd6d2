"""General eigenvalues, roots, and the factorisations of complex matrices at awkward points."""

import numpy as np
import pytest
import scipy.linalg
from scipy import special

import funcgrad as fg

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_draws_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def complex_normal(*shape):
    return RNG.normal(size=(*shape, 2)) @ [1, 1j]


def assert_slopes(function, x, direction, *, compiled=True, step=1e-6):
    """Both modes against central differences of the plain call."""
    above, below = (fg.tree.leaves(function(x + h * direction)) for h in (step, -step))
    slopes = [(y - z) / (2 * step) for y, z in zip(above, below, strict=True)]
    weights = [complex_normal(*np.shape(y)) for y in slopes]

    def both(x):
        def weighted(x):
            pairs = zip(fg.tree.leaves(function(x)), weights, strict=True)
            return sum(np.sum(y * w).real for y, w in pairs)

        return fg.jvp(function, (x,), (direction,)), fg.grad(weighted)(x)

    for (values, tangents), gradient in [both(x), fg.jit(both)(x)] if compiled else [both(x)]:
        for y, z in zip(fg.tree.leaves(values), fg.tree.leaves(function(x)), strict=True):
            np.testing.assert_allclose(y, z, 1e-9, 1e-12)
        for y, z in zip(fg.tree.leaves(tangents), slopes, strict=True):
            np.testing.assert_allclose(y, z, 1e-5, 1e-6)
        expected = sum(np.sum(y * w).real for y, w in zip(slopes, weights, strict=True))
        assert np.sum(gradient * direction).real == pytest.approx(expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (np.linalg.eig, (2, 5, 5)),
        (np.linalg.eigh, (2, 5, 5)),
        (lambda a: np.linalg.eigh(a, "U"), (30, 30)),
        (np.linalg.svd, (4, 4)),
        (lambda a: np.linalg.svd(a, full_matrices=False), (9, 3)),
        (np.linalg.qr, (3, 5)),
    ],
)
def test_vectors_have_the_derivatives_of_the_phases_that_numpy_gives_them(function, shape):
    x, direction = complex_normal(2, *shape)
    assert_slopes(function, x, direction, compiled=len(shape) == 3)


def test_eigenvectors_of_real_matrices():
    def without_signs(a):  # rounding picks the sign of a complex pair
        values, vectors = np.linalg.eig(a)
        return values, vectors**2

    assert_slopes(without_signs, *RNG.normal(size=(2, 6, 6)))
    a = RNG.normal(size=(4, 4))
    assert_slopes(without_signs, a + a.T, RNG.normal(size=(4, 4)), compiled=False)
    assert fg.vjp(np.linalg.eigvals, a + a.T)[0].dtype == np.linalg.eigvals(a + a.T).dtype
    assert fg.jit(np.linalg.eigvals)(a.astype(np.float32)).dtype == np.complex64


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit], ids=["interpreted", "compiled"])
def test_where_rounding_decides_a_phase_only_what_depends_on_it_is_refused(wrap):
    blocks = scipy.linalg.block_diag([[5.0]], [[1, 2j], [-2j, 0.5]])
    coupling, probe = complex_normal(3, 3), complex_normal(3)

    def state(t):
        return np.linalg.eigh(blocks + t * coupling)[1][:, 0]

    def overlap(t):
        return abs(state(t) @ probe) ** 2

    h = 1e-4
    slope, bend = (overlap(h) - overlap(-h)) / (2 * h), (overlap(h) + overlap(-h) - 2 * overlap(0))
    for derivative in (fg.grad, fg.jacfwd):
        assert wrap(derivative(overlap))(0.0) == pytest.approx(slope, 1e-6)
        assert fg.jacfwd(derivative(overlap))(0.0) == pytest.approx(bend / h**2, 1e-4)
        with pytest.raises(fg.TracingError, match="phase"):
            wrap(derivative(lambda t: (state(t) @ probe).real))(0.0)


def test_a_defective_eigenvalue_has_no_slope_but_a_repeated_one_may():
    def squares(a):
        return np.sum(np.linalg.eigvals(a) ** 2).real

    np.testing.assert_allclose(fg.grad(squares)(np.eye(3)), 2 * np.eye(3))
    assert np.isnan(fg.grad(squares)(np.array([[1.0, 1.0], [0.0, 1.0]]))).any()
    with pytest.raises(np.linalg.LinAlgError):
        fg.jit(np.linalg.eigvals)(np.array([[np.nan]]))


def test_roots():
    assert_slopes(np.roots, complex_normal(6), complex_normal(6))
    assert_slopes(np.roots, RNG.normal(size=6), RNG.normal(size=6), compiled=False)
    through_zero = np.array([1.0, -3.0, 2.0, 0.0])
    np.testing.assert_allclose(fg.jit(np.roots)(through_zero), np.roots(through_zero))
    assert fg.jacfwd(np.roots)(through_zero)[-1, -1] == pytest.approx(-0.5)
    np.testing.assert_allclose(fg.vjp(np.roots, np.array([0.0, 2.0, 1.0]))[0], [-0.5])
    with pytest.raises(ValueError, match="leading zeros"):
        fg.jit(np.roots)(np.array([0.0, 2.0, 1.0]))


def test_scipys_solvers_conjugate_where_scipy_does():
    def solutions(a):
        b, definite = a[:, :2], a @ a.conj().T + np.eye(4)
        structured = [scipy.linalg.solve(a, b, assume_a=kind) for kind in ("sym", "her")]
        factors = scipy.linalg.lu_factor(a)
        return (
            structured,
            scipy.linalg.solve(definite, b, assume_a="pos"),
            [
                scipy.linalg.cho_solve(scipy.linalg.cho_factor(definite, x), b)
                for x in (True, False)
            ],
            [scipy.linalg.solve_triangular(a, b, trans) for trans in "NTC"],
            [scipy.linalg.lu_solve(factors, b, trans) for trans in (0, 1, 2)],
            scipy.linalg.expm(3 * a),
            np.linalg.solve(a.real, b),
        )

    assert_slopes(solutions, complex_normal(4, 4), complex_normal(4, 4))


def test_singular_complex_matrices():
    for size in (2, 5):
        a = complex_normal(size, size)
        a[:, 0] = 0
        assert_slopes(np.linalg.det, a, complex_normal(size, size))
        for function in (np.linalg.inv, np.linalg.cholesky):
            with pytest.raises(np.linalg.LinAlgError):
                fg.jit(function)(a)


def test_the_faddeeva_functions_slope_keeps_its_digits_far_out():
    mpmath = pytest.importorskip("mpmath")
    z = np.array([0.5 + 0.5j, 9.9, 10.1, 12j, 1e6 + 1j, -30 + 5j, 11 - 10.5j, 3 - 2j])
    with mpmath.workdps(50):
        exact = [mpmath.diff(lambda z: mpmath.exp(-z * z) * mpmath.erfc(-1j * z), x) for x in z]
    found = fg.jit(fg.vmap(fg.grad(special.wofz, holomorphic=True)))(z)
    np.testing.assert_allclose(found, np.array(exact, complex), 1e-11)


def test_the_voigt_profile_in_its_limits():
    values = [0.0, 1e-9, 1e-3, 0.7, -0.7, np.inf]
    args = [x.ravel() for x in np.meshgrid(values, values[:4], values[:4])]
    np.testing.assert_allclose(
        fg.jit(special.voigt_profile)(*args), special.voigt_profile(*args), 1e-12
    )
    bend = fg.grad(fg.grad(special.voigt_profile, 1), 1)(0.0, 0.0, 1.0)
    assert bend == pytest.approx(-2 / np.pi)  # the heat equation: the Lorentzian's own curvature
