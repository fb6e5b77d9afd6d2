"""Colours, reuse, refusals, and SciPy's solvers."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import integrate, optimize, sparse

import funcgrad as fg
from funcgrad.api import sparse as derivatives
from funcgrad.options import using_options
from funcgrad.sparsity import plan
from funcgrad.sparsity.colouring import colour, colour_symmetric


def banded(x, reach=1):
    return np.convolve(np.sin(x), np.arange(1.0, 2 * reach + 2), "same")


def arrowhead(x):
    return np.concatenate([[np.sum(x**3)], x[1:] ** 2 * x[0]])


def grid(x):
    u = np.pad(x.reshape(20, 20), 1)
    return np.sin(u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def assert_equal(found, expected):
    assert type(found) is sparse.csr_array
    np.testing.assert_allclose(found.toarray(), np.reshape(expected, found.shape), 1e-11, 1e-12)


@pytest.fixture
def plans(monkeypatch):
    made = []

    def make_plan(*args, **kwargs):
        made.append(plan.make_plan(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(derivatives, "make_plan", make_plan)
    return made


@pytest.mark.parametrize(
    ("f", "is_hessian", "counts"),
    [
        (np.sin, False, (1, 0)),
        (banded, False, (3, 0)),
        (lambda x: banded(x, 2), False, (5, 0)),
        (lambda x: np.append(x**2, np.sum(x**3)), False, (0, 2)),
        (lambda x: x[1:] * x[0], False, (2, 0)),
        (arrowhead, False, (2, 1)),
        (grid, False, (7, 0)),
        (rosenbrock, True, (3, 0)),
        (lambda x: np.sum(np.sin(x[1:] * x[0])), True, (2, 0)),
    ],
)
def test_colours(f, is_hessian, counts, plans):
    x = np.linspace(0.5, 2, 400)
    ours, dense = (fg.sparse_hessian, fg.hessian) if is_hessian else (fg.sparse_jacobian, fg.jacfwd)
    assert_equal(ours(f)(x), dense(f)(x))
    assert plans[0].colouring.counts == counts


@pytest.mark.parametrize("seed", range(12))
def test_any_matrix_is_recovered_from_its_passes(seed):
    random = np.random.default_rng(seed)
    size = random.integers(2, 150)
    present = random.random((size, size)) < random.choice([0.02, 0.1, 0.9])
    present[random.integers(size, size=seed % 3)] = True
    present[:, random.integers(size, size=seed % 4)] = True
    matrix = present * random.normal(size=present.shape)
    for dense, method in (matrix, colour), (matrix + matrix.T, colour_symmetric):
        colouring = method(sparse.csr_array(dense != 0))
        seeds = [
            x == np.arange(n)[:, None] for x, n in zip(colouring, colouring.counts, strict=False)
        ]
        results = np.append(seeds[0] @ dense.T, seeds[1] @ dense)
        np.testing.assert_array_equal(results[colouring.places], dense[dense != 0])


@using_options(most_sparse_batch=1500)
def test_colours_take_turns_when_they_are_many():
    x = np.linspace(0, 1, 400)
    assert_equal(fg.sparse_jacobian(grid)(x), fg.jacfwd(grid)(x))


def test_results_are_canonical_and_fresh_through_the_fast_path():
    both, x = fg.jit(lambda x: (banded(x), fg.sparse_jacobian(banded)(x))), np.arange(30.0)
    for _ in range(4):
        value, matrix = both(x)
        np.testing.assert_allclose(value, banded(x), atol=1e-14)
        assert_equal(matrix, fg.jacfwd(banded)(x))
        assert sparse.csr_array((matrix.data, matrix.indices, matrix.indptr)).has_canonical_format
        matrix.data[::2] = 0
        matrix.eliminate_zeros()
    assert both._caller.__name__ == "fast_path"


def test_the_pattern_is_kept_until_the_function_changes(plans):
    weights, x = np.arange(100.0) % 2, np.ones(100)
    jacobian = fg.sparse_jacobian(lambda t, x, order: t * weights * x[order] ** 2, argnums=1)
    order = np.arange(100)
    for t in (0.0, 1.0, 2.0):
        assert_equal(jacobian(t, x, order), np.diag(2 * t * weights))
    assert len(plans) == 1
    weights[50] = 7
    assert_equal(jacobian(1.0, x, order), np.diag(2 * weights))
    order[:] = order[::-1]
    assert_equal(jacobian(1.0, x, order), np.diag(2 * weights)[:, ::-1])
    assert [each.pattern.nnz for each in plans] == [50, 51, 51]


def test_callbacks_and_rules_are_not_stale(plans):
    def scaled(x):
        @fg.custom_jvp
        def f(x):
            return x

        now = factor
        f.defjvp(lambda xs, dxs: (xs[0], fg.pure_callback(lambda x: now * x, x, xs[0]) * dxs[0]))
        return f(x)

    jacobian = fg.sparse_jacobian(scaled)
    for factor in (2.0, 3.0):
        assert_equal(jacobian(np.ones(3)), factor * np.eye(3))
    assert len(plans) == 1


def test_trees_are_raveled_and_float32_stays():
    def f(a, b):
        return {"product": a["u"] * b, "shifted": a["v"][1:]}

    a, b = {"u": np.float32([1, 2]), "v": np.float32([3, 4])}, np.float32(5)
    found = fg.sparse_jacobian(f, (0, 1))(a, b)
    assert found.dtype == np.float32
    assert_equal(found, [[5, 0, 0, 0, 1], [0, 5, 0, 0, 2], [0, 0, 0, 1, 0]])


def test_an_infinite_entry_spoils_no_other():
    found = fg.sparse_jacobian(lambda x: np.sqrt(x[1:]) + x[:-1])(np.array([1.0, 0.0, 4.0]))
    np.testing.assert_array_equal(found.toarray(), [[1, np.inf, 0], [0, 1, 0.25]])


def test_it_can_be_used_and_differentiated_inside_a_trace():
    x, v = np.linspace(0, 1, 8), np.arange(8.0)
    found = fg.grad(lambda x: v @ (fg.sparse_jacobian(banded)(x).T @ x))(x)
    np.testing.assert_allclose(found, fg.grad(lambda x: x @ fg.jacfwd(banded)(x) @ v)(x))


def test_it_pickles_and_runs_without_jit():
    x, hessian = np.arange(5.0), pickle.loads(pickle.dumps(fg.sparse_hessian(rosenbrock)))
    with fg.disable_jit():
        assert_equal(hessian(x), optimize.rosen_hess(x))


@pytest.mark.parametrize("f", [lambda x: x - x.mean(), np.cumsum, lambda x: x[np.argsort(x)]])
def test_a_dense_pattern_is_refused_in_little_memory(f):
    def refuse():
        with pytest.raises(ValueError, match=r"derivatives.py:\d+: the 20000 x 20000 .* too dense"):
            fg.sparse_jacobian(f)(np.ones(20_000))

    refuse()  # the search is compiled before memory is watched
    tracemalloc.start()
    try:
        refuse()
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_a_hessian_needs_a_scalar():
    with pytest.raises(fg.TracingError, match="needs a scalar"):
        fg.sparse_hessian(np.sin)(np.ones(3))


@pytest.mark.parametrize("method", ["BDF", "Radau"])
def test_solve_ivp(method):
    matrix = sparse.diags_array([100.0, -200.0, 100.0], offsets=[-1, 0, 1], shape=(30, 30))

    def rate(t, y):
        return matrix @ y - t * y**3

    problem = rate, (0, 1), np.linspace(0, 2, 30), method
    jacobian = fg.jit(fg.sparse_jacobian(rate, 1))
    ours, theirs = (integrate.solve_ivp(*problem, jac=x, rtol=1e-8) for x in (jacobian, None))
    assert ours.success and ours.njev
    np.testing.assert_allclose(ours.y[:, -1], theirs.y[:, -1], atol=1e-5)


def test_least_squares():
    def residuals(x, pairs, measured):
        return np.append(x[pairs[0]] * x[pairs[1]] - measured, x[0] - 1)

    truth, pairs = np.linspace(1, 2, 40), np.stack([np.arange(39), np.arange(1, 40)])
    data = pairs, truth[1:] * truth[:-1]
    jacobian = fg.sparse_jacobian(residuals)
    fit = optimize.least_squares(residuals, np.ones(40), jacobian, gtol=1e-12, args=data)
    assert sparse.issparse(fit.jac)
    np.testing.assert_allclose(fit.x, truth, atol=1e-6)


def test_trust_constr():
    def gaps(x):
        return x[1:] ** 2 + x[:-1] ** 2

    def solve(hessian, **derivatives):
        bound = optimize.NonlinearConstraint(gaps, -np.inf, 1, **derivatives)
        options = {"jac": optimize.rosen_der, "hess": hessian, "constraints": bound, "tol": 1e-10}
        return optimize.minimize(rosenbrock, np.full(8, 0.5), method="trust-constr", **options)

    ours = solve(
        fg.jit(fg.sparse_hessian(rosenbrock)),
        jac=fg.jit(fg.sparse_jacobian(gaps)),
        hess=fg.jit(fg.sparse_hessian(lambda x, weights: weights @ gaps(x))),
    )
    theirs = solve(optimize.rosen_hess, hess=lambda x, v: 2 * np.diag(np.convolve(v, [1, 1])))
    assert ours.success
    np.testing.assert_allclose(ours.x, theirs.x, atol=1e-4)
