"""Sparse matrices with traced entries give what SciPy's give, in the same format."""

import numpy as np
import pytest
from against_scipy import POINT, assert_every_transform, assert_first_order
from scipy import sparse
from scipy.sparse import csgraph, linalg

import funcgrad as fg

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLUMNS = np.array([3, 0, 1, 0, 2, 3, 1, 0]), np.array([0, 2, 1, 0, 3, 3, 2, 2])
WEIGHTS = np.arange(1.0, 9)
DENSE = np.arange(1.0, 17).reshape(4, 4) ** 0.5
FIXED = sparse.csr_array(np.triu(DENSE, 1))
KINDS = [
    "coo_array",
    "csr_array",
    "csc_matrix",
    "lil_matrix",
    "dok_array",
    "dia_matrix",
    "bsr_array",
]


def matrix(p, kind="csr_array"):
    values = np.sin(p[0] * WEIGHTS) + p[1]
    if kind.startswith(("coo", "cs")):
        return getattr(sparse, kind)((values, (ROWS, COLUMNS)), shape=(4, 4))
    return getattr(sparse, kind)(matrix(p))


def assert_as_scipy(f):
    def dense(p):
        found = f(p)
        return found.toarray() if sparse.issparse(found) else np.asarray(found)

    def described(p):
        seen.append(getattr(f(p), "format", None))
        return p

    seen = []
    assert_first_order(dense)
    fg.vjp(described, POINT)
    assert seen == [getattr(f(POINT), "format", None)]


OPERATIONS = {
    "itself": lambda a, p: a,
    "sum": lambda a, p: a + a.T * p[0] - FIXED,
    "plain on the left": lambda a, p: FIXED - a,
    "builtin sum": lambda a, p: sum([a, FIXED, a]),
    "plus dense": lambda a, p: DENSE * p[0] - a,
    "product": lambda a, p: a @ a.T @ FIXED,
    "plain product": lambda a, p: FIXED @ a,
    "star": lambda a, p: a * a,
    "star dense": lambda a, p: a * DENSE,
    "vector": lambda a, p: DENSE[0] @ a + a @ (p[0] * DENSE[1]),
    "multiply": lambda a, p: a.multiply(DENSE[:, :1] * p[0]) + FIXED.multiply(a),
    "divide": lambda a, p: -a / p[0],
    "power": lambda a, p: a**2 + abs(a).power(p[0]),
    "axis sums": lambda a, p: a.sum(axis=0) + np.sum(a) + a.mean(),
    "column of sums": lambda a, p: a.sum(1),
    "degrees": lambda a, p: sparse.diags(np.asarray(a.sum(axis=1)).ravel()) - a,
    "diagonal": lambda a, p: a.diagonal(1) + a.trace(),
    "formats": lambda a, p: a.tocsc().tolil().tocoo().todia().tocsr(),
    "reshape": lambda a, p: a.reshape(2, 8),
    "todense": lambda a, p: a.todense().T,
    "kron": lambda a, p: sparse.kron(a, sparse.eye(2)) + sparse.kron(np.diag(p), a, "csc"),
    "kronsum": lambda a, p: sparse.kronsum(a, FIXED[:2, :2]),
    "blocks": lambda a, p: sparse.bmat([[a, None], [FIXED, a.T]], format="csr"),
    "stacks": lambda a, p: sparse.vstack([sparse.hstack([a, FIXED]), sparse.block_diag([a, a])]),
    "triangles": lambda a, p: sparse.tril(a, -1) + 2 * sparse.triu(a),
    "norms": lambda a, p: linalg.norm(a) + linalg.norm(a, 1) + linalg.norm(a, axis=0),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations(name):
    others = KINDS[3:] if name in ("itself", "sum", "product", "star") else []
    for kind in KINDS[:3] + others:
        assert_as_scipy(lambda p, kind=kind: OPERATIONS[name](matrix(p, kind), p))


KEYS = [
    np.s_[0, 2], np.s_[-2, 0], np.s_[1:, :-1], np.s_[0], np.s_[:, 2], np.s_[[3, 0, 0], :],
    np.s_[[0, 1, 2], [2, 2, 2]], np.ix_([0, 3], [0, 2]), np.array([True, False, True, True]),
]  # fmt: skip


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "lil_matrix"])
def test_subscripts(kind):
    for key in KEYS:
        assert_as_scipy(lambda p, key=key: matrix(p, kind)[key])


BUILDERS = {
    "diags": lambda p: sparse.diags([-1, 2 + p[0], p * p], [-1, 0, 2], shape=(4, 4), format="csc"),
    "scalar diagonals": lambda p: sparse.diags_array([p[0], p[1]], offsets=[0, 1], shape=(3, 4)),
    "one diagonal": lambda p: sparse.diags(p**2, 1),
    "spdiags": lambda p: sparse.spdiags(DENSE[:2] ** p[0], [0, -1], 4, 4),
    "dia": lambda p: sparse.dia_array((DENSE[:2] * p[0], [1, -1]), shape=(4, 4)),
    "compressed": lambda p: sparse.csc_array(([p[0], 2, p[1]], [1, 0, 1], [0, 2, 3]), (3, 2)),
    "dense with a zero": lambda p: sparse.csr_matrix(np.diag(p - POINT)),
    "scaled identity": lambda p: p[0] * sparse.identity(3),
    "complex": lambda p: (matrix(p) * np.exp(1j * p[0])).conj().T @ matrix(p),
    "stored order": lambda p: matrix(p, "csc_matrix").data * matrix(p).tocsc().indices,
    "triplets": lambda p: (a := matrix(p).T.tocoo()).data * a.row + a.col + a.nnz,
}


@pytest.mark.parametrize("name", BUILDERS)
def test_builders(name):
    assert_as_scipy(BUILDERS[name])


def by_items(p, kind):
    k = getattr(sparse, kind)((5, 5))
    same = {"k": k}
    k[4, 4] = 3.0
    for i in range(4):
        k[i, i] += p[0] + i
        k[i, i + 1] = -p[1]
        block = np.ix_([i, i + 1], [i, i + 1])
        k[block] += DENSE[:2, :2] ** p[1]
    k[0, :] = 0
    k[0, 0] = 1
    k[1:3, 4] = p[:, None]
    k.setdiag(p[0] * p, -3)
    k *= p[1]
    return same["k"].tocsr()


@pytest.mark.parametrize("kind", ["lil_matrix", "lil_array", "dok_array", "csr_matrix"])
def test_assembly_item_by_item(kind):
    assert_as_scipy(lambda p: by_items(p, kind))


def test_entries_may_be_set_or_written_in_a_copy():
    def f(p):
        a, b, c = FIXED.copy(), FIXED.tocsc(), FIXED.copy()
        a.data = a.data * p[0]
        b.data[:2] = p
        c.data **= p[1]
        return a.tocsc() @ b[:, ::-1] + c.T + a.T

    assert_as_scipy(f)


def test_every_transform():
    def f(p):
        a = matrix(p, "coo_array").tocsr()
        return np.hypot(1, (a @ a + by_items(p, "lil_array")[1:, 1:]) @ DENSE[0] / 20).sum()

    assert_every_transform(f)


def test_an_argument_keeps_its_format():
    def doubled(a):
        return sparse.csc_array((2 * a.data, a.indices, a.indptr), a.shape)

    found = fg.jit(doubled)(FIXED.tocsc())
    assert type(found) is sparse.csc_array
    np.testing.assert_array_equal(found.toarray(), 2 * FIXED.toarray())


def test_the_callers_matrices_are_never_written_to():
    outer = sparse.lil_array((2, 2))

    def write(p, a):
        a[0, 0] = p[0]
        return a.sum()

    for f in (lambda p: write(p, outer), lambda p: fg.jit(write)(p, outer)):
        with pytest.raises(fg.TracingError, match="Work on a copy"):
            fg.grad(f)(POINT)
    assert outer.nnz == 0


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda a: linalg.svds(a, 1), "svds"),
        (lambda a: csgraph.laplacian(a), "laplacian"),
        (lambda a: a.argmax(), "csr_array.argmax"),
        (lambda a: np.linalg.det(a), "numpy.linalg.det"),
        (lambda a: a > 0, "compared"),
        (lambda a: (a - a).nnz, "happen to be zero"),
        (lambda a: sparse.csr_matrix(a).sum(0) * DENSE, "np.matrix"),
    ],
)
def test_what_is_missing_is_named(f, named):
    with pytest.raises(fg.TracingError, match=rf"test_sparse_matrices.py:\d+: .*{named}"):
        fg.vjp(lambda p: f(matrix(p)), POINT)


def test_bad_input_raises_as_in_scipy():
    for f, kind in [
        (lambda p: matrix(p) + sparse.eye(3), ValueError),
        (lambda p: matrix(p)[4, 0], IndexError),
        (lambda p: matrix(p) + 1, NotImplementedError),
        (lambda p: sparse.coo_array((p, ([0, 5], [0, 0])), shape=(2, 2)), ValueError),
    ]:
        for call in (f, lambda p, f=f: fg.vjp(f, p)):
            with pytest.raises(kind):
                call(POINT)
    with pytest.raises(fg.TracingError, match="Only the entries may be traced"):
        fg.jit(lambda p, at: sparse.coo_array((p, (at, at))).sum())(POINT, np.arange(2))


SHARING = {
    "transposed": lambda a: a.T,
    "wrapped": sparse.csr_matrix,
    "triplets": lambda a: a.tocoo(copy=False),
    "copied": lambda a: a.tocoo(copy=True),
    "converted": lambda a: a.tocsc(),
}


@pytest.mark.parametrize("name", SHARING)
def test_matrices_share_their_entries_where_scipys_do(name):
    def f(p):
        a = FIXED * p[0]
        b = SHARING[name](a)
        a.sort_indices()
        a.data *= p[1]
        return b

    assert_as_scipy(f)


def _after_an_item(p, a, derive):
    b = derive(a)
    a[0, 1] = p[1]
    return b.sum()


def _after_its_array(p):
    diagonals = p[None] * 1
    a = sparse.dia_array((diagonals, [0]), shape=(2, 2))
    diagonals *= 2
    return a.sum()


@pytest.mark.parametrize(
    "f",
    [
        lambda p: _after_an_item(p, FIXED * p[0], lambda a: a.T),
        lambda p: _after_an_item(p, FIXED * p[0], lambda a: a.data),
        lambda p: _after_an_item(p, FIXED.copy(), lambda a: a.T),
        lambda p: _after_an_item(p, (FIXED * p[0]).tolil(), sparse.lil_array),
        _after_its_array,
    ],
)
def test_a_shared_write_that_is_not_followed_is_refused(f):
    with pytest.raises(fg.TracingError, match="shares its entries"):
        fg.grad(f)(POINT)


@pytest.mark.parametrize(
    "make", [FIXED.copy, FIXED.tocsc, lambda: FIXED + FIXED.T, lambda: FIXED.tolil().tocsr()]
)
def test_an_item_of_a_new_matrix_may_be_written(make):
    def f(p):
        a = make()
        a[0, 1] = p[0]
        a[3, 3] = p[1]
        return a.toarray()

    assert_first_order(f)


def test_sorting_indices_does_not_merge_duplicates():
    def sorted_data(data, columns):
        a = sparse.csr_array((data * 1, np.array(columns), np.array([0, 3])), shape=(1, 3))
        a.sort_indices()
        return a.data

    f = fg.jit(sorted_data, static_argnums=1)
    assert f(WEIGHTS[:3], (2, 0, 1)).tolist() == [2, 3, 1]
    with pytest.raises(fg.TracingError, match="duplicate"):
        f(WEIGHTS[:3], (1, 0, 0))


def test_a_mean_in_integers_is_refused():
    with pytest.raises(fg.TracingError, match="floating dtype"):
        fg.jit(lambda x: (FIXED * x).mean(dtype=int))(1.5)
