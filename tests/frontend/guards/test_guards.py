"""A jitted function is traced again when what it captured has changed, and only then."""

import dataclasses
import functools
import gc
import sys
import types
import weakref

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import funcgrad as fg

WORLD = """
import array, collections, copy, dataclasses, functools, os, sys, types
import numpy as np, scipy.integrate, scipy.interpolate, scipy.sparse, funcgrad as fg
rate, weights, large = 2.0, np.ones(3), np.ones((400, 400))
columns, matrix = np.ones((400, 400))[:, ::2], scipy.sparse.csr_array(np.eye(2))
table, row, many = {"a": 2.0, "b": {"c": [1.0]}}, [1.0, 2.0], [1.0] * 5000
module = types.ModuleType("settings")
module.rate, shifted, pairs = 2.0, np.eye(40), [["a", 1.0]]
def helper(x, by=np.ones(1)): return 2 * x * by[0]
def make():
    held = 2.0
    def rebind(value):
        nonlocal held
        held = value
    return (lambda x: held * x), rebind
scaled, rebind = make()
@dataclasses.dataclass
class Record:
    a: float
    b: float = 0.0
record = Record(2.0)
class Slotted:
    __slots__ = ("rate",)
slotted = Slotted()
slotted.rate = 2.0
class Model:
    shared = 2.0
    def __init__(self): self.rate, self.parts = 2.0, [types.SimpleNamespace(w=np.ones(2))]
    def method(self, x): return self.rate * x
    @property
    def double(self): return 2 * self.rate
    @fg.jit
    def jitted(self, x): return self.rate * x
model = Model()
bound = functools.partial(np.dot, weights)
inner = fg.jit(lambda x: rate * x)
inner(1.0)
settings, layered = functools.cache(Model), collections.ChainMap({}, table)
class Rule(Model):
    def jvp(self, primals, tangents): return primals[0], self.rate * tangents[0]
ruled, rule = fg.custom_jvp(model.method), Rule()
ruled.defjvp(rule.jvp)
class Child(Model):
    def inherited(self): return super().shared + super().double
    def __call__(self, x): return x
    def __mul__(self, x): return x
    def __bool__(self): return self.rate > 2
    def __enter__(self): return rate
    def __exit__(self, *error): pass
child = Child()
class Options(dict):
    def __getattr__(self, name): return self[name]
options, packed = Options(rate=2.0), array.array("d", [1, 2])
spline = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
coo, generator = scipy.sparse.coo_array(np.diag([1.0, 2])), np.random.default_rng(0)
dok = coo.todok()
cached = functools.cache(lambda n: np.full(n, rate))
words = np.array(["a", "b"], np.dtypes.StringDType())
objects = np.array([[1.0], [2.0, 3.0]], object)
def imports():
    from funcgrad_test_settings import rate
    return rate
def within():
    with child as value: return value
def matched():
    match record:
        case Record(a=a): return a
dispatched = functools.singledispatch(lambda y: rate * y)
"""

CHANGES = [
    ("rate * x", "rate = 3.0"),
    ("np.copysign(x, rate - 2)", "rate = 1.0"),
    ("scaled(x)", "rebind(3.0)"),
    ("helper(x)", "helper = np.sin"),
    ("helper(x)", "helper.__code__ = (lambda x, by: x).__code__"),
    ("helper(x)", "helper.__defaults__[0][0] = 5"),
    ("module.rate * x", "module.rate = 3.0"),
    ("Model.shared * x", "Model.shared = 3.0"),
    ("model.shared * x", "model.shared = 3.0"),
    ("model.method(x)", "model.rate = 3.0"),
    ("model.method(x)", "Model.method = lambda self, x: -x"),
    ("model.method(x)", "model.method = np.sin"),
    ("model.double * x", "model.rate = 3.0"),
    ("model.jitted(x)", "model.rate = 3.0"),
    ("model.jitted(x)", "Model.jitted = lambda self, x: -x"),
    ("model.parts[-1].w.sum() * x", "model.parts[0].w[1] = 3"),
    ("model.parts[-1].w.sum() * x", "model.parts.append(types.SimpleNamespace(w=weights))"),
    ("getattr(model, 'extra', 1.0) * x", "model.extra = 3.0"),
    ("(1 + hasattr(model, 'extra')) * x", "model.extra = 3.0"),
    ("vars(model)['rate'] * x", "model.rate = 3.0"),
    ("slotted.rate * x", "slotted.rate = 3.0"),
    ("sum(fg.tree.leaves(record)) * x", "record.b = 3.0"),
    ("table['a'] * x", "table['a'] = 3.0"),
    ("table['b']['c'][0] * x", "table['b']['c'][0] = 3.0"),
    ("table.get('new', 1.0) * x", "table['new'] = 3.0"),
    ("sum(fg.tree.leaves(table)) * table['a'] * x", "table['b']['c'][0] = 3.0"),
    ("sum(row) * x", "row.append(3.0)"),
    ("np.array(row).sum() * x", "row[1] = 3.0"),
    ("sum(many) * many[77] * x", "many[77] = 3.0"),
    ("weights.sum() * x", "weights[1] = 3"),
    ("bound(np.ones(3) * x)", "weights[1] = 3"),
    ("large.mean() * x", "large *= 2"),
    ("large.mean() * x", "large[7, 7] = 2"),
    ("large[7, 7] * x", "large[7, 7] = 2"),
    ("large.T[7].sum() * x", "large[3, 7] = 2"),
    ("(large * x).sum() + (large > 1).sum()", "large[7, 7] = 2"),
    ("np.hstack([large, large]).sum() * x", "large[7, 7] = 2"),
    ("(2 in large) + x", "large[7, 7] = 2"),
    ("sum(line.sum() for line in large) * x", "large[7, 7] = 2"),
    ("np.sum([*large]) * x", "large[7, 7] = 2"),
    ("np.sum(large.flat[:99]) * x", "large[0, 7] = 2"),
    ("x if large[0, :1] else -x", "large[0, 0] = 0"),
    ("np.asarray(large, np.float32).sum() * x", "large[7, 7] = 2"),
    ("np.linalg.solve(shifted, np.ones(40) * x)[7]", "shifted[7, 7] = 2"),
    ("[large, large.T][(x > 0) * 1].sum()", "large[7, 7] = 2"),
    ("dok[0, 0] * x", "dok[0, 0] = 2"),
    ("len(large) * x", "large.shape = -1"),
    ("sum(many) * x", "many[77] = 3.0"),
    ("sum(dict(pairs).values()) * x", "pairs[0][1] = 3.0"),
    ("child.inherited() * x", "Model.shared = 3.0"),
    ("child.inherited() * x", "child.rate = 3.0"),
    ("child(x)", "Child.__call__ = lambda self, x: -x"),
    ("child * x", "Child.__mul__ = lambda self, x: -x"),
    ("x if child else -x", "child.rate = 3.0"),
    ("Model().shared * x", "Model.shared = 3.0"),
    ("model.double * x", "Model.double = property(lambda self: 1)"),
    ("within() * x", "rate = 3.0"),
    ("matched() * x", "record.a = 3.0"),
    ("dispatched(2.0) * x", "rate = 3.0"),
    ("copy.copy(model).rate * x", "model.rate = 3.0"),
    ("dataclasses.replace(record, b=1).a * x", "record.a = 3.0"),
    ("(record == Record(2.0)) * x", "record.a = 3.0"),
    ("len(f'{record}') * x", "record.a = 3.25"),
    ("options.rate * x", "options['rate'] = 3.0"),
    ("packed[1] * x", "packed[1] = 3"),
    ("spline(0.5) * x", "spline.c[0, 0] = 3"),
    ("(coo @ (np.ones(2) * x))[0]", "coo.row[1] = 0"),
    ("(words == 'a').sum() * x", "words[1] = 'a'"),
    ("objects[1][0] * x", "objects[1][0] = 5.0"),
    ("cached(2)[0] * x", "rate = 3.0; cached.cache_clear()"),
    ("copy.deepcopy(generator).normal() * x", "generator.normal()"),
    ("scipy.integrate.fixed_quad(model.method, 0, 1)[0] * x", "model.rate = 3.0"),
    ("imports() * x", "module.rate = 3.0"),
    ("float(os.environ['FUNCGRAD_TEST']) * x", "os.environ['FUNCGRAD_TEST'] = '3'"),
    ("float(os.getenv('FUNCGRAD_TEST')) * x", "os.environ['FUNCGRAD_TEST'] = '3'"),
    ("abs(x)", "abs = lambda y: -y"),
    ("fg.grad(ruled)(x)", "ruled.defjvp(lambda p, t: (p[0], t[0]))"),
    ("columns.mean() * x", "columns += 1"),
    ("(matrix @ (np.ones(2) * x)).sum()", "matrix.data *= 2"),
    ("inner(x)", "rate = 3.0"),
    ("settings().rate * x", "settings().rate = 3.0"),
    ("layered['a'] * x", "table['a'] = 3.0"),
    ("table.setdefault('memo', 2.0) * x", "table['memo'] = 3.0"),
    ("ruled(x)", "model.rate = 3.0"),
    ("fg.grad(ruled)(x)", "rule.rate = 3.0"),
    ("fg.grad(lambda y: inner(y) * y)(x)", "rate = 3.0"),
]


def world_with(expression):
    world = {"__name__": __name__, "traces": []}
    exec(f"{WORLD}\ndef f(x):\n    traces.append(None)\n    return {expression}", world)
    return world


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize(("expression", "change"), CHANGES)
def test_a_change_is_seen(expression, change, monkeypatch):
    world = world_with(expression)
    monkeypatch.setitem(sys.modules, "funcgrad_test_settings", world["module"])
    monkeypatch.setenv("FUNCGRAD_TEST", "2")
    compiled = fg.jit(world["f"])
    before = [compiled(1.5) for _ in range(3)]  # the last one takes the fast path
    exec(change, world)
    after = [compiled(1.5) for _ in range(3)]
    fills_a_cache = "setdefault" in expression or "dispatched" in expression
    is_passed_live = "line in large" in expression
    assert len(world["traces"]) == 2 + fills_a_cache - is_passed_live
    with fg.disable_jit():
        assert_allclose(after, world["f"](1.5))
    assert after != before


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("rate * x", "rate = float('2'); weights[0] = 5"),
        ("table['a'] * x", "table['b'] = table['c'] = 1"),
        ("row[0] * x", "row[1] = 5"),
        ("model.method(x)", "model.parts = None"),
        ("record.a * x", "record.b = 5"),
        ("Model().method(x)", "model.rate = 5"),
    ],
)
def test_what_was_not_read_may_change(expression, change):
    world = world_with(expression)
    compiled = fg.jit(world["f"])
    compiled(1.0)
    exec(change, world)
    compiled(1.0)
    assert len(world["traces"]) == 1


def test_self_and_static_arguments_are_watched():
    world = world_with("x")
    model = world["model"]
    static = fg.jit(lambda model, x: model.rate * x)
    for f in model.jitted, fg.jit(model.method), functools.partial(static, model):
        for model.rate in 2.0, 2.0, 2.0, 3.0:
            assert f(1.0) == fg.grad(f)(1.0) == model.rate


def test_a_sparse_jacobian_watches_self():
    model = world_with("x")["model"]
    jacobian = fg.sparse_jacobian(model.method)
    for model.rate in 2.0, 2.0, 2.0, 3.0:
        assert jacobian(np.ones(2)).diagonal().tolist() == [model.rate] * 2


@pytest.mark.filterwarnings("ignore:.*is traced on every call")
def test_a_captured_value_may_become_a_tracer():
    box = types.SimpleNamespace(rate=2.0)
    compiled = fg.jit(lambda x: box.rate**2 * x)

    def loss(rate):
        box.rate = rate
        return compiled(1.0)

    assert [compiled(1.0) for _ in range(3)] == [4, 4, 4]
    assert [fg.grad(loss)(3.0), fg.grad(loss)(5.0)] == [6, 10]
    outer = fg.jit(loss)
    assert [outer(3.0), outer(4.0), outer(5.0)] == [9, 16, 25]
    box.rate = 6.0
    assert compiled(1.0) == 36


def test_a_captured_array_may_be_given_a_tracer():
    def loss(x):
        weights = np.ones(2)
        compiled = fg.jit(lambda y: np.sum(weights * y))
        before = compiled(x)
        weights[0] = x
        return before + compiled(x)

    assert fg.grad(loss)(3.0) == 2 + 7


def test_a_full_cache_does_not_trace_again():
    traces, memo, box = [], {}, types.SimpleNamespace(lazy=None, mode=None)

    @fg.jit
    def f(x):
        traces.append(None)
        box.mode = "used", 1
        if box.lazy is None:
            box.lazy = np.ones(1)
        if len(x) not in memo:
            memo[len(x)] = np.arange(len(x))
        return x * memo[len(x)] * box.lazy

    for _ in range(3):
        f(np.ones(2)), f(np.ones(3))
    traces.clear()
    assert (f(np.ones(2)).tolist(), f(np.ones(3)).tolist(), traces) == ([0, 1], [0, 1, 2], [])


def test_a_refitted_estimator_is_seen():
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    data, traces = np.array([[1.0], [2.0]]), []
    scaler = preprocessing.StandardScaler().fit(data)
    compiled = fg.jit(lambda w: traces.append(None) or scaler.transform(data) @ w)
    for scale in 1, 1, 10, 10:
        scaler.fit(scale * data) if scaler.mean_ != 1.5 * scale else None
        assert_allclose(compiled(np.ones(1)), scaler.transform(data)[:, 0])
    assert len(traces) == 2


@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
@pytest.mark.parametrize(
    "change",
    [
        "table.loc[0, 'site'] = 'b'",
        "table.iloc[1, 1] = 5.0",
        "table['v'] = [3.0, 4.0]",
        "table.index = [1, 0]",
        "table.loc[2] = 'b', 1.0, 1.0",
        "table.columns = ['site', 'w', 'v']",
    ],
)
def test_a_change_to_a_table_is_seen(dtype, change):
    pandas, traces = pytest.importorskip("pandas"), []
    table = pandas.DataFrame({"site": ["a", "b"], "v": [1.0, 2], "w": [7.0, 8]})
    table = table.astype({"site": dtype})

    def f(x):
        return traces.append(None) or x * (table.v[table.site == "b"].sum() + table["v"][0])

    compiled = fg.jit(f)
    before = [compiled(1.0) for _ in range(3)]
    exec(change, {"table": table})
    assert before[0] != compiled(1.0) == compiled(1.0) == f(1.0)
    assert len(traces) == 3


def test_constant_change_warns_and_keeps_nothing_old():
    box, earlier = types.SimpleNamespace(weights=np.ones(3)), []
    compiled = fg.jit(lambda x: np.sum(box.weights * x))
    compiled(np.ones(3))
    with pytest.warns(RuntimeWarning, match="16 times.*box.weights, which it captures, changed"):
        for k in range(20):
            earlier.append(weakref.ref(box.weights))
            box.weights = np.full(3, float(k))
            assert [compiled(1.0) for _ in range(3)] == [3 * k] * 3
    gc.collect()
    assert not any(each() is not None for each in earlier)
    assert len(compiled._cache) == 1


def test_libraries_and_temporaries_are_not_watched():
    @dataclasses.dataclass
    class Pair:
        items: list

    def f(x):
        pair = Pair([np.ones(len(x)), {"a": scipy.sparse.eye(2).shape}])
        return np.linalg.norm(x * pair.items[0])

    compiled = fg.jit(f)
    compiled.lower(np.ones(2))
    (entry,) = compiled._cache.values()
    names = {each.name for each in entry.guard.conditions}
    assert {name for name in names if "__" not in name} == {"np", "scipy", "Pair", "len"}


def test_a_number_is_not_judged_by_its_text():
    rate = np.float32(1.0000001)
    f = fg.jit(lambda x: x * rate)
    with np.printoptions(legacy="1.13"):  # which shows too few digits to tell the two apart
        assert f(np.float64(1)) == rate
        rate = np.float32(1.0000002)
        assert f(np.float64(1)) == rate
