"""Series and DataFrames as arguments and results of each transform, and what is refused."""

import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import funcgrad as fg
from funcgrad import runtime

S = pd.Series([10.0, np.nan, 40, 20], [2, 1, 0, 3], name="s")
TABLE = pd.DataFrame(
    {"x": [1.0, 2, 4, 3], "y": [2.0, np.nan, 7, 5], "site": list("aabb"), "k": [0, 1, 1, 0]},
    index=[3, 2, 1, 0],
)
SQUARE = pd.DataFrame([[1.0, 2.0], [30.0, 40.0]], ["b", "a"], ["a", "b"])
HERE = r"test_transforms\.py:\d+: .*"


def misfit(w, table, s):
    residual = table.y - w[0] * table["x"] - w[table.k] * s.shift()
    return np.sum(residual**2) + residual[residual < 0].mean() + (w[1] * s).std()


def slope(f, w, step=1e-6):
    return np.array([(f(w + h) - f(w - h)) / (2 * step) for h in step * np.eye(len(w))])


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit], ids=["plain", "jit"])
def test_derivatives_are_those_of_the_plain_call(wrap):
    w = np.array([0.3, 0.2])
    want = slope(lambda w: misfit(w, TABLE, S), w)
    assert_allclose(wrap(fg.grad(misfit))(w, TABLE, S), want, 1e-6)
    assert_allclose(wrap(fg.jacfwd(lambda w: misfit(w, TABLE, S)))(w), want, 1e-6)
    curvature = slope(lambda w: fg.grad(misfit)(w, TABLE, S), w)
    assert_allclose(wrap(fg.hessian(misfit))(w, TABLE, S), curvature, 1e-6)
    lanes = np.stack([w, 2 * w])
    found = wrap(fg.vmap(misfit, (0, None, None)))(lanes, TABLE, S)
    assert_allclose(found, [misfit(each, TABLE, S) for each in lanes])


def test_a_gradient_has_the_labels_of_its_argument():
    want = pd.Series([20.0, 0, 81, 40], S.index, name="s")
    assert_series_equal(fg.jit(fg.grad(lambda s: (s**2).sum() + s[0]))(S), want)
    assert_frame_equal(fg.grad(lambda d: d.loc["a", "b"])(SQUARE), 1.0 * (SQUARE == 40))


def test_a_jacobian_of_residuals_is_a_matrix():
    found = fg.jacobian(lambda w: w[0] * TABLE.x + w[1])(np.ones(2))
    assert_allclose(found, np.column_stack([TABLE.x, np.ones(4)]), strict=True)


def test_tangents_may_be_bare_but_not_labelled_otherwise():
    ones = pd.Series(1.0, S.index)
    for tangent in (ones, np.ones(4)):
        assert_series_equal(fg.jvp(lambda s: 2 * s, (S,), (tangent,))[1], 2 * ones.rename("s"))
    assert_allclose(fg.vjp(lambda x: x * 2, np.ones(4))[1](ones)[0], 2)
    with pytest.raises(fg.TracingError, match=HERE + "labels"):
        fg.jvp(lambda s: s, (S,), (ones.sort_index(),))


def test_new_values_are_not_traced_again_but_new_labels_are(monkeypatch):
    jitted = fg.jit(lambda table: table.loc[table.site == "a", "x"].sum() + table.x[0])
    assert jitted(TABLE) == 6
    with monkeypatch.context() as patch:
        patch.setattr(runtime.Kernel, "__init__", None)
        assert jitted(TABLE.assign(x=10 * TABLE.x).copy()) == 60
        assert jitted.lower(TABLE.assign(x=0.0)) is jitted.lower(TABLE)
    edited = TABLE.copy()
    jitted(edited)
    edited.loc[3, "site"] = "b"
    assert jitted(edited) == 5
    assert jitted(TABLE.reset_index(drop=True)) == 4


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_change_to_a_static_column_is_seen(dtype):
    jitted = fg.jit(lambda table: table.x[table.site == "a"].sum())
    tables = [TABLE.assign(site=list(sites)).astype({"site": dtype}) for sites in ("aabb", "abab")]
    assert [jitted(table) for table in tables * 2] == [3, 5, 3, 5]


def test_a_kept_program_serves_captured_and_passed_tables():
    traces = []

    def f(w, table):
        traces.append(None)
        own = table.copy()
        own["p"] = w[0] * own.x + pd.Series([1.0, 2.0])
        return misfit(w, TABLE, S) + own.loc[own.site == "b", "p"].sum()

    jitted = fg.jit(f)
    found = [jitted(np.ones(2), TABLE.assign(x=scale * TABLE.x)) for scale in (1, 2, 3)]
    assert len(traces) == 1
    assert_allclose(np.diff(found), 7)


def test_results_share_nothing():
    jitted = fg.jit(lambda table: table.assign(x=table.x * 2))
    for _ in range(4):
        result = jitted(TABLE)
        assert_frame_equal(result, TABLE.assign(x=TABLE.x * 2))
        result.iloc[0, [0, 2]], result.index.name = [0.0, "z"], "changed"


def test_mapping_and_scanning_take_rows_with_their_labels():
    assert_allclose(fg.vmap(lambda row: row["a"])(SQUARE), [1, 30])
    assert_allclose(fg.vmap(lambda column: column["a"], 1)(SQUARE), [30, 40])
    assert_allclose(fg.vmap(lambda row: row.x * row["k"])(TABLE), [0, 2, 4, 0])
    assert_allclose(fg.vmap(np.sqrt)(S), np.sqrt(S))
    assert_allclose(fg.vmap(lambda w: w * S)(np.arange(2.0)), [0 * S, S])
    assert fg.scan(lambda total, row: (total + row.x, None), 0.0, TABLE)[0] == 10
    assert fg.scan(lambda total, row: (total + row.sum(), None), 0.0, TABLE[["x", "y"]])[0] == 24
    with pytest.raises(fg.TracingError, match=HERE + "'site' is not numeric"):
        fg.vmap(lambda row: row.x * (row.site == "a"))(TABLE)
    with pytest.raises(fg.TracingError, match=HERE + "text"):
        fg.vmap(lambda x, site: x)(TABLE.x, TABLE.site)


def test_loops_and_branches_carry_labels():
    def f(s):
        s = fg.fori_loop(0, 4, lambda i, s: s + TABLE.x[i] + TABLE.x.iloc[i] * S.loc[i % 1], s)
        s = fg.cond(s.sum() > 0, lambda s: s - TABLE.x, lambda s: s, s)
        s = fg.checkpoint(lambda s: s.shift())(s)
        return s * 2 if s.max() > 0 else s

    want = ((S + 410 - TABLE.x).shift() * 2).sort_index()
    assert_series_equal(fg.jit(f)(S.sort_index()), want, check_names=False)
    with pytest.raises(KeyError):
        fg.jit(lambda n: fg.fori_loop(0, n, lambda i, total: total + S[i], 0.0))(5)


def test_rules_callbacks_and_stop_gradient_see_labels():
    first = fg.custom_jvp(lambda s: s[0])
    first.defjvp(lambda primals, tangents: (first(*primals), 3 * tangents[0][0]))
    assert fg.grad(lambda w: first(w * S))(1.0) == 120
    assert fg.jit(lambda s: fg.pure_callback(lambda s: s.rank()[0], 0.0, s))(S) == 3
    assert fg.grad(lambda w: (w * fg.stop_gradient(w * S)).sum())(1.0) == 70
    assert fg.grad(lambda w: copy.deepcopy(w * S).sum())(1.0) == 70


def test_a_series_of_parameters_is_checked_explained_and_ravelled():
    def f(p):
        return (p["a"] * p).sum()

    p = pd.Series({"b": 1.0, "a": 2.0})
    assert fg.testing.check_grads(f, (p,)).verdict == "right"
    assert fg.testing.check_derivative(f, fg.grad(f), p).verdict == "right"
    assert_allclose(fg.explain(f)(p).inputs[0].gradient, [2, 5])
    vector, unravel = fg.tree.ravel(p)
    assert_series_equal(unravel(vector), p)
    assert_allclose(fg.grad(lambda v: f(unravel(v)))(vector), [2, 5])


def write_column(w, table):
    table["p"] = w * table.x


class Prices(pd.Series):
    pass


REFUSED = {
    r"Series\.rolling": lambda w, table: (w * table.x).rolling(2).mean(),
    r"DataFrame\.plot": lambda w, table: table.assign(p=w).plot,
    r"Series\.sum does not take": lambda w, table: (w * table.x).sum(0, True, False, 1, 2),
    r"pd\.merge": lambda w, table: pd.merge(table.assign(p=w), table),
    r"numpy\.flip": lambda w, table: np.flip(w * table.x),
    "Float64": lambda w, table: w * TABLE.x.astype("Float64"),
    "Prices is a subclass": lambda w, table: w * Prices([1.0]),
    "Work on a copy": write_column,
    "rows that a mask": lambda w, table: (w * table.x).dropna().sort_index().sum(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_rest_is_refused_by_name(message):
    before = TABLE.copy()
    with pytest.raises(fg.TracingError, match=HERE + message):
        fg.jit(REFUSED[message])(1.0, TABLE)
    with pytest.raises(fg.TracingError, match=HERE + message):
        fg.jit(lambda w: REFUSED[message](w, TABLE))(1.0)
    assert_frame_equal(TABLE, before)


def test_array_likes_with_their_own_behaviour_are_refused():
    class Cents(np.ndarray):
        def sum(self):
            return 100 * np.asarray(self).sum()

    class Tagged(np.ndarray):
        def __array_finalize__(self, obj):
            self.tag = "kept"

    class Quantity:
        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

        def __sub__(self, other): ...

    cents = np.ones(2).view(Cents)
    with pytest.raises(fg.TracingError, match=HERE + "Cents has its own sum"):
        fg.jit(lambda q: q.sum())(cents)
    with pytest.raises(fg.TracingError, match=HERE + "Cents has its own sum"):
        fg.grad(lambda w: (cents * w).sum())(1.0)
    with pytest.raises(fg.TracingError, match=HERE + "Quantity has its own"):
        fg.jit(np.sum)(Quantity())
    assert fg.jit(np.sum)(np.ones(2).view(Tagged)) == 2


def test_pandas_is_not_imported_unless_the_user_does():
    code = "import sys, funcgrad as fg; fg.grad(abs)(1.0); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_index_is_an_array_unless_it_would_skip_nan():
    assert fg.grad(lambda w: (w * pd.Index([1.0, 4.0])).max())(2.0) == 4
    with pytest.raises(fg.TracingError, match="Index"):
        fg.grad(lambda w: (w * pd.Index([1.0, np.nan])).max())(2.0)
