"""SciPy's sparse matrices as factors of traced arrays."""

import numpy as np
import pytest
from scipy import sparse

import funcgrad as fg

RANDOM = np.random.default_rng(0)
DENSE = RANDOM.normal(size=(5, 7)) * (RANDOM.random((5, 7)) < 0.4)
FORMATS = ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"]
PRODUCTS = {
    "A @ x": (lambda a, x: a @ x, (7,)),
    "x @ A": (lambda a, x: x @ a, (5,)),
    "A @ X": (lambda a, x: a @ x, (7, 3)),
    "X @ A": (lambda a, x: x @ a, (3, 5)),
    "list": (lambda a, x: a @ list(x), (7,)),
    "dot": (lambda a, x: a.dot(x), (7,)),
    "transposed": (lambda a, x: a.T @ x, (5,)),
    "scaled": (lambda a, x: (-x[0] * a / 2) @ x, (7,)),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("is_captured", [True, False])
def test_products(name, is_captured):
    (product, shape), matrix = PRODUCTS[name], sparse.csc_array(DENSE)
    x = np.random.default_rng(1).normal(size=shape)

    def loss(x, a=matrix):
        return np.sum(np.sin(product(a, x)))

    found = fg.jit(fg.value_and_grad(loss))(x, *([] if is_captured else [matrix]))
    np.testing.assert_allclose(found[0], loss(x), rtol=1e-13)
    np.testing.assert_allclose(found[1], fg.grad(loss)(x, DENSE), atol=1e-13)


@pytest.mark.parametrize("kind", [f"{x}_{y}" for x in FORMATS for y in ("array", "matrix")])
def test_formats(kind):
    matrix = getattr(sparse, kind)(DENSE)
    np.testing.assert_array_equal(fg.jacrev(lambda x: matrix @ x)(np.ones(7)), DENSE)
    np.testing.assert_array_equal(fg.jacfwd(lambda x: x @ matrix)(np.ones(5)), DENSE.T)


def test_star_multiplies_only_the_old_matrices():
    old, new = sparse.csr_matrix(DENSE), sparse.csr_array(DENSE)
    np.testing.assert_array_equal(fg.jacrev(lambda x: old * x)(np.ones(7)), DENSE)
    np.testing.assert_array_equal(fg.jacrev(lambda x: x * old)(np.ones(5)), DENSE.T)
    np.testing.assert_array_equal(fg.grad(lambda x: (new * x).sum())(np.ones(7)), DENSE.sum(0))


def test_an_argument_may_change_its_entries_and_its_layout():
    traces, x = [], np.arange(7.0)
    product = fg.jit(lambda a, x: traces.append(None) or a @ x)
    for dense in (DENSE, 2 * DENSE, 3 * DENSE, DENSE[::-1], 0 * DENSE):
        np.testing.assert_allclose(product(sparse.coo_array(dense), x), dense @ x, atol=1e-13)
    assert len(traces) == 3


def test_duplicates_add_and_the_matrix_is_left_alone():
    matrix = sparse.csr_array((np.int8([1, 2, 3]), [1, 1, 0], [0, 3, 3]), shape=(2, 2))
    found = fg.jit(lambda x: matrix @ x)(np.float32([1, 10]))
    np.testing.assert_array_equal(found, np.float32([33, 0]), strict=True)
    assert matrix.indices.tolist() == [1, 1, 0]


def test_it_passes_through_vmap_and_loops():
    square, xs = sparse.csr_array(DENSE[:, :5]), np.arange(10.0).reshape(2, 5)

    def twice(a, x):
        return fg.fori_loop(0, 2, lambda _, y: a @ y, x)

    batched = fg.vmap(twice, (None, 0))
    for f in (batched, fg.jit(batched)):
        np.testing.assert_allclose(f(square, xs), (square @ square @ xs.T).T, atol=1e-13)


def test_a_large_argument_gives_its_own_pattern():
    matrix = sparse.diags_array([1.0, -2.0, 3.0], offsets=[-9, 0, 4], shape=(50_000, 50_000))
    found = fg.jit(fg.sparse_jacobian(lambda x, a: a @ x))(np.ones(50_000), matrix)
    assert found.nnz == matrix.nnz
    assert (found != matrix).nnz == 0


def test_errors():
    matrix = sparse.csr_array(DENSE)
    with pytest.raises(ValueError, match=r"products.py:\d+: matmul: dimension mismatch"):
        fg.jit(lambda x: matrix @ x)(np.ones(5))
    with pytest.raises(fg.TracingError, match="cannot be stacked"):
        fg.vmap(fg.sparse_jacobian(np.sin))(np.ones((2, 3)))


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit])
def test_derivatives_in_a_sparse_matrix_are_those_in_its_stored_entries(wrap):
    matrix, x = sparse.coo_array(DENSE), np.arange(7.0)

    def loss(a):
        return np.sum(np.sin(a @ x))

    expected = np.outer(np.cos(DENSE @ x), x) * (DENSE != 0)
    gradient = wrap(fg.grad(loss))(matrix)
    assert (gradient.format, gradient.nnz) == ("coo", matrix.nnz)
    np.testing.assert_allclose(gradient.toarray(), expected)
    along = wrap(lambda a, da: fg.jvp(loss, (a,), (da,))[1])
    np.testing.assert_allclose(along(matrix, 2 * matrix), np.sum(2 * DENSE * expected))
    with pytest.raises(fg.TracingError, match=r"tangents\[0\] should nest as"):
        along(matrix, sparse.csr_array(np.ones((5, 7))))
    pullback = fg.vjp(lambda scale: scale * wrap(lambda a: -a)(matrix), 1.0)[1]
    np.testing.assert_allclose(pullback(matrix), [-np.sum(DENSE**2)])
