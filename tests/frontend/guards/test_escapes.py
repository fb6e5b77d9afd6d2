"""Whatever outlives a trace holds the numbers that the plain call would have left there."""

import collections
import dataclasses
import functools
import types

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg

pytestmark = pytest.mark.filterwarnings("ignore:.*is traced on every call")
HERE = r"test_escapes\.py:\d+: .*"
TRANSFORMS = {
    "grad": fg.grad,
    "jit": fg.jit,
    "jit of grad": lambda f: fg.jit(fg.grad(f)),
    "grad of jit": lambda f: fg.grad(fg.jit(f)),
    "hessian": fg.hessian,
}
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: float


class Solver:
    def __init__(self):
        self.u, self.history, self.frozen = np.arange(5.0), [], Frozen(0.0)

    def f(self, x):
        self.u = self.u.copy()
        self.tail = self.u[:2]
        self.u[0] = x
        self.alias = self.u
        loss = np.sum(self.u**2) if x > 0 else -x
        self.history.append(float(loss))
        self.nested = {"pair": Pair(2 * x, [Frozen(3 * x)]), "call": lambda: loss}
        self.scaled = functools.partial(np.multiply, x)
        object.__setattr__(self.frozen, "value", 4 * x)
        return loss

    def seen(self):
        pair, call = self.nested.values()
        numbers = pair.first, pair.second[0].value, call(), self.scaled(2), self.frozen.value
        return [*self.u, *self.tail, *self.history, *numbers]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_what_the_function_stores_becomes_numbers(name):
    ours, plain = Solver(), Solver()
    transformed = TRANSFORMS[name](ours.f)
    for x in 2.0, -3.0, 4.0:
        transformed(x), plain.f(x)
        assert ours.seen() == plain.seen()
        assert all(isinstance(each, float) for each in ours.seen())
        assert type(ours.history[-1]) is float
        assert ours.alias is ours.u


def test_a_stored_value_keeps_its_derivative_in_an_enclosing_trace():
    def outer(x):
        solver = Solver()
        fg.grad(solver.f)(x)
        solver.u[1] = x
        return solver.history[0] + solver.u.sum()

    assert fg.grad(outer)(2.0) == fg.jit(fg.grad(outer))(2.0) == 2 * 2 + 2


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_cached_workspace_does_not_spoil_the_plain_function(name):
    cache = {}

    def f(x):
        work = cache.setdefault("work", np.ones(3))
        work[0] = x
        return np.sum(work**2)

    TRANSFORMS[name](f)(2.0)
    assert_array_equal(cache["work"], [2, 1, 1])
    assert f(3.0) == 11


@pytest.mark.parametrize(
    "call",
    [
        lambda f: fg.vmap(f)(np.ones(3)),
        lambda f: fg.scan(lambda c, x: (c + f(x), None), 0.0, np.ones(3)),
        lambda f: fg.grad(fg.checkpoint(f))(1.0),
        lambda f: fg.grad(lambda x: f(x) + {x: 0}[x])(1.0),
    ],
)
def test_a_refused_call_leaves_everything_as_it_was(call):
    solver = Solver()
    before = dict(vars(solver))
    with pytest.raises(fg.TracingError, match=HERE):
        call(solver.f)
    assert vars(solver).keys() == before.keys()
    assert (solver.u is before["u"], solver.history, solver.frozen.value) == (True, [], 0)
    assert_array_equal(solver.u, np.arange(5))


@pytest.mark.parametrize("name", ["grad", "jit"])
def test_an_exception_leaves_what_was_stored_before_it(name):
    solver = Solver()
    with pytest.raises(KeyError):
        TRANSFORMS[name](lambda x: solver.f(x) + {}[0])(2.0)
    assert_array_equal(solver.u, [2, 1, 2, 3, 4])


def test_printing_a_program_stores_nothing():
    box = types.SimpleNamespace(last=None)
    fg.trace(lambda x: setattr(box, "last", x) or x)(1.0)
    assert box.last is None


def test_a_stored_series_keeps_its_labels():
    data, kept = pytest.importorskip("pandas").Series([1.0, 2], ["a", "b"]), []
    fg.grad(lambda x: kept.append(x * data) or x)(3.0)
    assert_allclose(kept[0]["b"], 6)
    assert type(kept[0]) is type(data)


class Holder:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def total(self, _):
        return self.values.sum()


@pytest.mark.parametrize(
    "use",
    [
        lambda holder: np.sum(holder),
        lambda holder: np.sum(np.ones(2) * holder),
        lambda holder: scipy.ndimage.generic_filter(np.ones(1), holder.total, 1)[0],
    ],
)
def test_a_library_never_finds_the_stale_memory_of_an_array(use):
    def f(x):
        values = np.ones(2)
        holder = Holder(values)
        values[0] = x
        return use(holder)

    with pytest.raises(fg.TracingError, match=HERE + "inside another object"):
        fg.grad(f)(2.0)


def test_a_sparse_matrix_sees_a_traced_write_to_its_entries():
    def f(x):
        values = np.ones(2)
        matrix = scipy.sparse.csr_array((values, [0, 1], [0, 1, 2]))
        values[0] = x
        return matrix.sum() + np.sum(matrix @ np.ones(2))

    assert fg.value_and_grad(f)(2.0) == (6, 2)
