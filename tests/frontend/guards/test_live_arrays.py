"""A large captured array that is only an operand is passed to the kernel, and never compared."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg

WORLD = """
import types, numpy as np, scipy.stats, funcgrad as fg
rng = np.random.default_rng(0)
a, counts = rng.normal(size=(60, 40)), rng.integers(5, size=(60, 40))
fortran, column = np.asfortranarray(a), rng.normal(size=(2000, 3))[:, 1]
model = types.SimpleNamespace(layers=[(a, 1.0)], table={"a": a})
def predict(matrix, x): return matrix @ x
inner, product = fg.jit(lambda x: a @ x), fg.jit(predict)
"""


@pytest.mark.parametrize(
    "expression",
    [
        "a @ x",
        "x @ a.T / len(a) + a.shape[1]",
        "fortran @ x",
        "counts @ x",
        "(1.0 - a) * x + x / (2 * counts + 1)",
        "-(a - fortran) / 2 * x",
        "column * x[0]",
        "a[::2, 1:] @ x[1:] + a[3] @ x",
        "a.reshape(-1, 20) @ x[:20]",
        "a.dot(x) + x.dot(a.T) + np.dot(np.asarray(a), x)",
        "np.einsum('ij,j->i', a, x)",
        "a[np.argmax(x)]",
        "predict(a, x)",
        "sum(w @ x + b for w, b in model.layers)",
        "[w @ x for _, w in model.table.items()][0]",
        "scipy.stats.norm.logpdf(column, x[0])",
        "inner(x) + product(a, x)",
        "fg.grad(lambda y, m: np.sum(np.tanh(m @ y)))(x, a)",
        "fg.scan(lambda c, row: (c + row * x, None), x, a)[0]",
        "fg.vmap(lambda row: row @ x)(a)",
        "np.where(x[0] > 0, a, 0.0) if x[1] > 0 else a",
    ],
)
def test_an_edit_is_seen_without_a_trace_or_a_comparison(expression):
    world, x = {"__name__": __name__, "traces": []}, np.linspace(1, 2, 40)
    exec(f"{WORLD}\nf = lambda x: traces.append(None) or {expression}", world)
    compiled, results = fg.jit(world["f"]), []
    for k in range(4):
        for name in "a", "counts", "fortran", "column":
            world[name].flat[k + 1 :: 3] += 1
        results.append(compiled(x))
    assert len(world["traces"]) <= 2  # one for each side of a branch
    (entry,) = compiled._cache.values()
    assert not any(type(x) is bytes for each in entry.guard.conditions for x in each.objects)
    with fg.disable_jit():
        assert_allclose(results[-1], world["f"](x))


@pytest.mark.parametrize(
    "expression",
    [
        "(1 - a).sum() * x",
        "(1 - a)[0, 1] * x + a[0] * x",
        "(1 - a) @ x",
        "(b := 1 - a) * x + b.max()",
        "(b := 1 - a).__imul__(2) * x",
        "np.negative(b := 1 - a, out=b) * x",
        "(lambda b: b.max() + b * x)(1 - a)",
        "(1 - a) * (a.max() * x)",
        "(1 - a) * 2 * (a.max() * x)",
        "[1 - a][0] * x",
        "(1 - a, x)[0]",
        "inner(x)[:, None] * (1 - a) + product(1 - a, x)[0]",
        "fg.jit(lambda y: (1 - a).max() * y)(x)",
        "sum((1 - a)[k % 60] * x + (1 - a) * x for k in range(300))",
    ],
)
def test_an_edit_is_seen_through_a_plain_result(expression):
    world, x = {"__name__": __name__}, np.linspace(1, 2, 40)
    exec(f"{WORLD}\nf = lambda x: {expression}", world)
    compiled = fg.jit(world["f"])
    for change in 0, 0, 1:
        world["a"] += change
        assert_allclose(compiled(x), world["f"](x))


def test_a_result_shares_no_memory_with_it():
    a = np.ones(2000)
    compiled = fg.jit(lambda x: a)
    assert not any(np.shares_memory(compiled(1.0), a) for _ in range(3))


def test_a_value_that_python_needs_is_compared():
    a = np.ones(2000)
    compiled = fg.jit(lambda x: x * len(range(int(fg.vmap(np.abs)(a).sum()))))
    for a[7] in 1, 1, 1, 2:
        assert compiled(1.0) == a.sum()


def test_its_zeros_stay_in_a_sparse_pattern():
    a = np.eye(50)
    assert fg.jit(fg.sparse_jacobian(lambda x: a @ x))(np.ones(50)).nnz == 50
