"""A function that changes state gives what the plain one gives on each call, or is refused."""

import copy
import dataclasses
import math
import random
import time
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.runtime import native

HERE = r"test_state\.py:\d+: .*"
WORLD = """
import collections, heapq, io, itertools, random, types, numpy as np, scipy.linalg, scipy.stats
total = np.zeros(1)
count, rng, legacy = 0, np.random.default_rng(0), np.random.RandomState(0)
batches, ticks = iter(np.arange(1.0, 99)), itertools.count(1)
squares, lines = (k * k for k in range(1, 99)), io.StringIO("1\\n2\\n3\\n" * 9)
queue, heap, tally = collections.deque(range(1, 99)), list(range(1, 99)), collections.Counter()
log, table, take = [], {"t": 0}, list(range(1, 99)).pop
class Model:
    t, rng, made = 0, None, 0
    def __init__(self): Model.made += 1
    def step(self):
        self.t += 1
        return self.t
    def draw(self):
        if self.rng is None:
            self.rng = np.random.default_rng(0)
        return self.rng.normal()
    def __iter__(self): return self
    def __next__(self): return self.step()
model = Model()
def bump():
    global count
    count += 1
    return count
def make():
    n = 0
    def bump():
        nonlocal n
        n += 1
        return n
    return bump
closure = make()
def first(items):
    for item in items: return item
def store():
    table["t"] += 1
    return table["t"]
np.random.seed(0), random.seed(0)
"""
STEPS = [
    "bump()",
    "closure()",
    "model.step()",
    "model.draw()",
    "Model().made",
    "store()",
    "next(model)",
    "next(batches)",
    "next(ticks)",
    "first(squares)",
    "first(zip(batches))[0]",
    "float(lines.readline())",
    "queue.popleft()",
    "scipy.linalg.blas.daxpy(np.ones(1), total)[0]",
    "take()",
    "heapq.heappop(heap)",
    "log.append(0) or len(log)",
    "tally.update('a') or tally['a']",
    "sorted([0], key=lambda _: bump()) and count",
    "rng.normal()",
    "rng.spawn(1)[0].normal()",
    "legacy.rand()",
    "np.random.normal()",
    "random.random()",
    "scipy.stats.norm.rvs()",
    "scipy.stats.norm(1, 2).rvs(random_state=rng)",
]
is_slow = pytest.mark.filterwarnings("ignore:.*is traced on every call")


@pytest.fixture
def kernels(monkeypatch):
    """The assembly of each kernel that is loaded."""
    found, load = [], native.native_code
    monkeypatch.setattr(native, "native_code", lambda *args: found.append(args) or load(*args))
    return found


def function_of(expression):
    world = {"__name__": __name__, "fg": fg}
    exec(compile(f"{WORLD}\nf = lambda x: {expression}", "model.py", "exec"), world)
    return world["f"]


def sequence(f, points=(1.0, 2.0, -1.0, 2.0, 2.0)):
    return [f(x) for x in points]


@pytest.mark.parametrize("step", STEPS)
def test_each_call_takes_a_step(step):
    expected = sequence(function_of(f"x * ({step})"))
    with pytest.warns(RuntimeWarning, match="traced on every call") as caught:
        assert_allclose(sequence(fg.jit(function_of(f"x * ({step})"))), expected)
    assert [each.filename for each in caught] == ["model.py"]


@is_slow
@pytest.mark.parametrize("step", ["model.step()", "next(batches)", "rng.normal()", "take()"])
@pytest.mark.parametrize(
    "form",
    [
        "x * {0} if x > 0 else x",
        "{0} * (x if x > 0 else 3 * x)",
        "fg.grad(lambda y: y * {0} if y > 0 else y)(x)",
        "fg.jit(lambda y: y * {0})(x) + {0}",
        "fg.scan(lambda c, _: (c * x, None), 1.0 * {0}, length=3)[0]",
    ],
)
def test_state_follows_the_path_of_the_plain_call(form, step):
    with fg.disable_jit():
        expected = sequence(function_of(form.format(step)))
    assert_allclose(sequence(fg.jit(function_of(form.format(step)))), expected)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "form",
    [
        "fg.scan(lambda c, _: (c + ({}), None), x, length=3)",
        "fg.vmap(lambda y: y + ({}))(np.ones(3))",
        "fg.grad(lambda y: fg.cond(y > 0, lambda: y, lambda: y + ({})))(x)",
    ],
)
def test_one_trace_cannot_stand_for_many_steps(form, step):
    with pytest.raises(fg.TracingError, match=r"model\.py:\d+: the function .* just once"):
        function_of(form.format(step))(1.0)


def test_a_body_may_fill_a_cache_or_seed_its_own_generator():
    box = types.SimpleNamespace(table=None)

    def f(x):
        if box.table is None:
            box.table = np.arange(3.0)
        return x * box.table.sum() + np.random.default_rng(0).normal()

    assert_allclose(fg.vmap(f)(np.arange(2.0)), [f(0.0), f(1.0)])


def test_a_body_cannot_append_to_a_list_of_the_function_around_it():
    def f(x):
        steps = []
        return fg.fori_loop(0, 3, lambda _, y: steps.append(1) or y, x) * len(steps)

    with pytest.raises(fg.TracingError, match=HERE + "changes steps"):
        fg.jit(f)(1.0)


def test_a_first_step_that_differs_is_refused_and_undone():
    box = types.SimpleNamespace(is_first=True)

    def step(total, _):
        bonus, box.is_first = 5.0 * box.is_first, False
        return total + bonus, None

    with pytest.raises(fg.TracingError, match=HERE + "changes box.is_first"):
        fg.scan(step, 0.0, length=3)
    assert box.is_first


@is_slow
@pytest.mark.parametrize(
    "ask",
    [
        time.perf_counter_ns,
        lambda: np.random.default_rng().normal(),
        lambda: random.SystemRandom().random(),
        lambda: min([0], key=lambda _: 0) + sorted(time.perf_counter_ns() for _ in "a")[0],
    ],
)
def test_the_system_is_asked_each_time(ask):
    compiled = fg.jit(lambda x: x * ask())
    assert len({compiled(1.0) for _ in range(4)}) == 4


@is_slow
def test_a_file_is_read_each_time(tmp_path):
    path = tmp_path / "rate"

    def opened():
        with open(path) as file:
            return float(file.read())

    for read in lambda: np.loadtxt(path), lambda: float(path.read_text()), opened:
        compiled = fg.jit(lambda x, read=read: x * read())
        for rate in 1, 1, 1, 2:
            path.write_text(str(rate))
            assert compiled(1.0) == rate
        assert fg.vmap(compiled)(np.ones(2)).tolist() == [2, 2]


@is_slow
def test_pandas_draws_each_time():
    frame = pytest.importorskip("pandas").DataFrame({"y": np.arange(1e4)})
    compiled = fg.jit(lambda x: x * frame.sample(5)["y"].to_numpy().sum())
    assert len({compiled(1.0) for _ in range(5)}) > 1


@dataclasses.dataclass
class Momentum:
    velocity: np.ndarray
    steps: int = 0

    def step(self, slope):
        self.steps += 1
        self.velocity = 0.9 * self.velocity + slope
        return self.velocity / (1 - 0.9**self.steps)


@is_slow
@pytest.mark.parametrize("is_passed", [False, True])
def test_traced_state_is_carried_from_call_to_call(is_passed):
    ours, plain = Momentum(start := np.zeros(2)), Momentum(np.zeros(2))
    step = fg.jit(Momentum.step).__get__(ours) if is_passed else fg.jit(ours.step)
    for k in range(4):
        assert_allclose(step(np.full(2, k + 1.0)), plain.step(np.full(2, k + 1.0)))
    assert (type(ours.velocity), type(ours.steps), ours.steps) == (np.ndarray, int, 4)
    assert not start.any()


@is_slow
def test_a_passed_container_is_changed_as_by_the_plain_call():
    def f(state, x):
        state["seen"].append("call")
        state["inner"]["total"] = state["inner"]["total"] + x
        return state["inner"]["total"] * len(state["seen"])

    ours = {"seen": [], "inner": {"total": 0.0}, "other": (other := np.ones(2))}
    plain, compiled = copy.deepcopy(ours), fg.jit(f)
    assert [compiled(ours, 2.0) for _ in range(3)] == [f(plain, 2.0) for _ in range(3)]
    assert (ours["seen"], ours["inner"]) == (plain["seen"], plain["inner"])
    assert ours["other"] is other


@is_slow
def test_a_step_that_raises_is_counted_once():
    box = types.SimpleNamespace(calls=0)

    @fg.jit
    def f(x):
        box.calls += 1
        if x < 0:
            raise ValueError("negative")
        return x

    f(1.0)
    with pytest.raises(ValueError, match="negative"):
        f(-1.0)
    assert box.calls == 2


@is_slow
def test_a_flag_is_set_only_when_its_branch_is_taken():
    box = types.SimpleNamespace(was_negative=False)

    @fg.jit
    def f(x):
        y = x * (1 + box.was_negative)
        if x < 0:
            box.was_negative = True
        return y

    assert [f(1.0), f(1.0), f(-1.0), f(1.0)] == [1, 1, -1, 2]


@is_slow
def test_a_handler_may_change_state():
    box = types.SimpleNamespace(failures=0)

    @fg.jit
    def f(x):
        try:
            return math.log(x)
        except ValueError:
            box.failures += 1
            return 1.0 * box.failures

    assert [f(-1.0), f(1.0), f(-1.0)] == [1, 0, 2]


@is_slow
def test_new_numbers_reuse_the_kernel(kernels):
    compiled = fg.jit(function_of("np.sum(np.sin(x * rng.normal(size=50))) / model.step()"))
    sequence(compiled)
    assert len(kernels) == 2  # the first has all its constants built in


@is_slow
def test_programs_that_keep_differing_stop_being_compiled(kernels):
    f = "fg.fori_loop(0, 3, (lambda t: lambda i, c: c / t)(model.step()), x)"
    points = [1.0] * 20
    assert_allclose(sequence(fg.jit(function_of(f)), points), np.arange(1.0, 21) ** -3)
    assert len(kernels) == 16


@is_slow
def test_a_function_is_kept_again_once_it_leaves_state_alone():
    box, traces = types.SimpleNamespace(warm_up=3), []

    @fg.jit
    def f(x):
        traces.append(None)
        if box.warm_up:
            box.warm_up -= 1
        return x * box.warm_up if x > 0 else x

    assert [f(1.0) for _ in range(6)] == [2, 1, 0, 0, 0, 0]
    traces.clear()
    assert (f(1.0), f(-1.0), traces) == (0, -1, [])


@is_slow
def test_a_tie_is_traced_again_with_the_same_draws():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    assert fg.grad(lambda c: rng.normal() * (c if c != 0 else 0.0))(0.0) == twin.normal()
    assert rng.normal() == twin.normal()


@is_slow
def test_to_numba_refuses_state():
    for step in "model.step()", "next(batches)":
        with pytest.raises(fg.TracingError, match=r"model\.py:\d+"):
            fg.jit(function_of(f"x * {step}")).to_numba(1.0)
