"""Code that holds the arrays of a sparse matrix sees what it would in SciPy, or is refused."""

import copy

import numpy as np
import pytest
from against_scipy import POINT, assert_first_order, flat
from scipy import sparse
from scipy.sparse import linalg

import funcgrad as fg

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

COLUMNS, STARTS = [1, 0, 1, 0, 0, 2], [0, 2, 4, 6]
CAPTURED = np.array(COLUMNS), np.array(STARTS)


def entries(p):
    return np.array([p[0], 5 * p[1], 7, p[1], p[0] * p[1], 9])


def unsorted(p, kind=sparse.csr_array):
    return kind((entries(p), COLUMNS, STARTS))


def given_entries(p):
    """SciPy's own matrix, with traced `data`."""
    matrix = sparse.csr_array((np.ones(6), COLUMNS, STARTS))
    matrix.data *= entries(p)
    return matrix


def duplicated(p):
    return sparse.coo_array((entries(p), ([2, 0, 1, 1, 2, 2], COLUMNS)))


def solve_for_a_filled_array(a):
    b = np.zeros(3)
    b[0] = a.diagonal()[0]
    return linalg.spsolve(a, b)


USES = {
    "sum": np.sum,
    "sums": lambda a: a.sum(axis=0),
    "mean": lambda a: a.mean(),
    "power": lambda a: a.power(2),
    "transposed": lambda a: a.T.sum(),
    "tolil": lambda a: a.tolil(),
    "dok": sparse.dok_array,
    "norm": linalg.norm,
    "spsolve": solve_for_a_filled_array,
    "splu": linalg.splu,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "make", [unsorted, lambda p: unsorted(p, sparse.csc_matrix), given_entries, duplicated]
)
def test_what_sorts_a_matrix_in_scipy_sorts_it_here(make, use):
    def f(p):
        a = make(p)
        transposed, triplets = a.T, sparse.coo_array(a)
        USES[use](a)
        return flat(a.data, transposed.data, triplets.data, triplets.col, triplets.toarray())

    assert_first_order(f)


def test_sorting_shows_in_the_index_arrays():
    def f(p):
        columns = np.array(COLUMNS)
        a = sparse.csr_array((entries(p), columns, np.array(STARTS)))
        held = a.indices
        a.sort_indices()
        return flat(a.data * columns, a.data * held, a.data * a.indices)

    assert_first_order(f)


def _reused(p, kind):
    rows, columns = np.array([0, 1]), np.array([1, 0])
    a = kind((p, (rows, columns)))
    doubled = 2 * a
    rows[:] = 1, 0
    return a, doubled


def test_index_arrays_may_be_reused_where_scipy_has_copied_them():
    def f(p):
        copied, doubled = _reused(p, sparse.csr_array)[0], _reused(p, sparse.coo_array)[1]
        return flat(copied.toarray(), doubled.toarray())

    assert_first_order(f)


def _after(change, make=unsorted):
    def f(p):
        a = make(p)
        transposed = a.T
        change(a)
        return transposed.toarray()

    return f


def _shift(a):
    a.col += 0


def _in_a_loop(p):
    places, total = np.zeros((2, 2), int), 0
    a = sparse.coo_array((p, places), shape=(50, 50))
    for k in range(50):
        total += a.diagonal().sum()
        places[0, 0] = k
    return total


def _offsets(p):
    offsets = np.zeros(1, np.int32)
    a = sparse.dia_array((p[None], offsets), shape=(2, 2))
    offsets += 1
    return a.toarray()


def _entries_after_pruning(p):
    data = p[0] * np.arange(3.0)
    sparse.csr_array((data, np.arange(3), np.arange(4))).eliminate_zeros()
    return data.sum()


def _entries_after_a_sort(p):
    values = entries(p)
    sparse.csr_array((values, COLUMNS, STARTS)).sort_indices()
    return values


def _with_the_same_indices(a):
    sparse.csr_array((2 * a.data, a.indices, a.indptr)).sort_indices()


def _with_new_entries(a):
    a.data = 2 * a.data
    a.sort_indices()


def _after_a_new_item(p):
    a = unsorted(p)
    a[1, 2] = 1
    return a.data


def _assigned_backwards(p):
    a = sparse.dok_array((2, 2))
    a[1, 1], a[0, 0] = p
    return a.tocoo().data


def _after_solves_in_a_loop(p):
    a, x = unsorted(p), np.ones(3)
    fg.scan(lambda x, _: (linalg.spsolve(a, x), None), x, x)
    return a.data


def _diagonals(p):
    a = sparse.dia_array(np.eye(2))
    held = a.data
    a *= p[0]
    return held * p


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda p: _reused(p, sparse.coo_array)[0].toarray(), "index array"),
        (_after(lambda a: a.indices.fill(0)), "index array"),
        (_after(lambda a: a.indptr.put(1, 1)), "index array"),
        (_after(lambda a: a.row.sort(), duplicated), "index array"),
        (_after(lambda a: a.indices.fill(0), given_entries), "index array"),
        (_after(_shift, duplicated), "col of a matrix .* cannot be set"),
        (_after(_with_the_same_indices), "sorted through another"),
        (_after(_with_new_entries), "sorted through another"),
        (_in_a_loop, "index array"),
        (_offsets, "index array"),
        (_entries_after_pruning, "closed up"),
        (_entries_after_a_sort, "since sorted in place"),
        (lambda p: sparse.csr_array((entries(p), *CAPTURED)).sort_indices(), "given or captured"),
        (_after_a_new_item, "its own order"),
        (_assigned_backwards, "its own order"),
        (_after_solves_in_a_loop, "its own order"),
        (_diagonals, "shares its entries"),
    ],
)
def test_what_cannot_be_followed_is_refused(f, named):
    with pytest.raises(fg.TracingError, match=named):
        fg.jit(f)(POINT)


@pytest.mark.parametrize(
    ("kind", "hold"),
    [
        (sparse.lil_array, lambda a: a.getrowview(0)),
        (sparse.lil_array, lambda a: a.rows),
        (sparse.lil_matrix, lambda a: a.data),
        (sparse.lil_array, lambda a: a.data[1]),
        (sparse.lil_array, sparse.lil_matrix),
        (sparse.lil_array, copy.copy),
        (sparse.dok_array, lambda a: a.values()),
    ],
)
def test_a_write_that_a_holder_of_the_items_would_miss_is_refused(kind, hold):
    def f(p, keeps):
        a = kind(np.eye(2))
        held = hold(a)
        held = held if keeps else None
        a[0, 1] = p[0]
        return a.toarray()

    assert_first_order(lambda p: f(p, keeps=False))
    with pytest.raises(fg.TracingError, match="shares its entries"):
        fg.jit(lambda p: f(p, keeps=True))(POINT)


def test_a_write_through_a_row_view_is_refused():
    def f(p):
        a = sparse.lil_array((2, 2))
        a.getrowview(0)[0, 1] = p[0]
        return a.sum()

    with pytest.raises(fg.TracingError, match="row view"):
        fg.grad(f)(POINT)


def test_a_shallow_copy_shares_the_entries():
    def f(p):
        a = unsorted(p)
        copy.copy(a).data *= p[0]
        return a.data

    assert_first_order(f)


def test_a_long_loop_with_a_branch_that_makes_a_matrix_is_refused_by_name():
    def f(p):
        a, x = unsorted(p), np.ones(3)
        for _ in range(100):
            if p[0] > x[0]:
                a = -a
            x = x / 2
        return a.toarray()

    with pytest.raises(fg.TracingError, match="a is a TracedSparse that changes"):
        fg.jit(f)(POINT)


def test_an_unsorted_argument_is_left_as_it_is():
    def f(a):
        return linalg.spsolve(a.T, linalg.spsolve(a, np.ones(3))).sum() + a.data[0]

    given = unsorted(POINT)
    value, slope = fg.jit(fg.value_and_grad(f))(given)
    assert given.indices.tolist() == slope.indices.tolist() == COLUMNS
    assert value == pytest.approx(f(given))
