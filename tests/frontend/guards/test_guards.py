"""A jitted function is traced again when what it captured has changed, and only then."""

import dataclasses
import functools
import gc
import types
import weakref

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.frontend.guards import guard_for
from funcgrad.frontend.rewriter import watching_reads

WORLD = """
import collections, dataclasses, functools, types, numpy as np, scipy.sparse, funcgrad as fg
rate, weights, large = 2.0, np.ones(3), np.ones((400, 400))
columns, matrix = np.ones((400, 400))[:, ::2], scipy.sparse.csr_array(np.eye(2))
table, row, many = {"a": 2.0, "b": {"c": [1.0]}}, [1.0, 2.0], [1.0] * 5000
module = types.ModuleType("settings")
module.rate = 2.0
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
    ("large.mean() * x", "large[200:] = 2"),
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


@pytest.mark.parametrize(("expression", "change"), CHANGES)
def test_a_change_is_seen(expression, change):
    world = world_with(expression)
    compiled = fg.jit(world["f"])
    before = [compiled(1.5) for _ in range(3)]  # the last one takes the fast path
    exec(change, world)
    after = [compiled(1.5) for _ in range(3)]
    assert len(world["traces"]) == 2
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


calls = latest = 0


def test_state_that_the_function_writes_does_not_retrace_it():
    global calls
    log, memo, counts, total = [], {}, {"calls": 0, "rate": 2.0}, 0
    box = types.SimpleNamespace(calls=0, lazy=None)

    @fg.jit
    def f(x):
        global calls, latest
        nonlocal total
        calls, total = calls + 1, total + 1
        box.calls += 1
        counts["calls"] += 1
        log.append(x.shape)
        latest = box.latest = np.ones(len(x))
        setattr(box, "named", np.ones(len(x)))  # noqa: B010
        if box.lazy is None:
            box.lazy = np.ones(1)
        if len(x) not in memo:
            memo[len(x)] = np.arange(len(x))
        return x * memo[len(x)] * counts["rate"] * latest * box.latest * box.named * box.lazy

    for _ in range(10):
        f(np.ones(2)), f(np.ones(3))
    assert len(log) <= 3
    counts["rate"] = 3.0
    assert f(np.ones(2)).tolist() == [0, 3]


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

    with watching_reads() as reads:
        fg.trace(f)(np.ones(2))
    names = {each.name for each in guard_for(reads, {"f": f}).conditions.values()}
    assert {name for name in names if "__" not in name} == {"np", "scipy", "Pair"}
