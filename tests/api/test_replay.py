"""Without jit, repeated calls stop tracing, and nothing shows it but the time."""

import functools
import gc
import logging
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import funcgrad as fg
from funcgrad.frontend.staging import linearization
from funcgrad.primitives import slicing

CALLS = 12


@pytest.fixture
def traces(monkeypatch):
    """Grows by one each time that a derivative stages its function."""
    made, stage = [], linearization.stage_around
    monkeypatch.setattr(linearization, "stage_around", lambda *x: made.append(1) or stage(*x))
    gc.disable()  # a full collection would drop shared programs
    yield made
    gc.enable()


def ridge(w, x, y):
    return np.mean((x @ w - y) ** 2) + (w[0] if w[0] > 0 else 0.0)


def batches(count=CALLS):
    rng = np.random.default_rng(0)
    return [tuple(map(rng.standard_normal, [3, (5, 3), 5])) for _ in range(count)]


@pytest.mark.parametrize("is_kept", [True, False])
def test_new_batches_and_branches_replay_one_program(traces, is_kept):
    kept = fg.grad(ridge)
    for w, x, y in batches(40):
        expected = 2 * x.T @ (x @ w - y) / 5 + [w[0] > 0, 0, 0]
        np.testing.assert_allclose((kept if is_kept else fg.grad(ridge))(w, x, y), expected)
    assert len(traces) <= 5


class Model:
    def __init__(self, x=None, y=None):
        self.x, self.y = x, y

    def loss(self, w):
        return ridge(w, self.x, self.y)


@pytest.mark.parametrize(
    "bound",
    [
        lambda x, y: lambda w: ridge(w, x, y),
        lambda x, y: lambda w, x=x, *, y=y: ridge(w, x, y),
        lambda *batch: lambda w, loss=ridge: loss(w, *batch),
        lambda x, y: functools.partial(ridge, x=x, y=y),
    ],
)
def test_a_new_function_for_each_batch_replays_one_program(traces, bound):
    for w, x, y in batches(40):
        expected = 2 * x.T @ (x @ w - y) / 5 + [w[0] > 0, 0, 0]
        np.testing.assert_allclose(fg.grad(bound(x, y))(w), expected)
    assert len(traces) == 5


@pytest.mark.parametrize(
    "gradient",
    [
        lambda model, w: fg.grad(model.loss)(w),
        lambda model, w: fg.grad(lambda w: model.loss(w))(w),
        lambda model, w: fg.grad(Model.loss, argnums=1)(model, w),
    ],
)
def test_an_object_is_replayed_and_then_let_go(traces, gradient):
    for w, x, y in batches(3):
        model = Model(x, y)
        for _ in range(2):
            expected = 2 * x.T @ (x @ w - model.y) / 5 + [w[0] > 0, 0, 0]
            for _ in range(40):
                np.testing.assert_allclose(gradient(model, w), expected)
            model.y = model.y + 1
    assert len(traces) < 120
    model = weakref.ref(model)
    gc.collect()
    assert model() is None


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("is_captured", [True, False])
def test_large_data_are_replayed_as_they_are_now(traces, is_captured, order):
    w, x, y = np.ones(8), np.ones((40_000, 8), order=order), np.zeros(40_000)
    x *= np.random.default_rng(0).random(x.shape)
    gradient = fg.grad(Model(x, y).loss if is_captured else ridge)
    for k in range(CALLS):
        x[k] += 1
        expected = 2 * x.T @ (x @ w - y) / len(y) + np.eye(8)[0]
        np.testing.assert_allclose(gradient(*[w] if is_captured else [w, x, y]), expected)
    assert len(traces) <= 5


def test_data_of_many_lengths_are_replayed(traces):
    gradient = fg.grad(lambda w, x: np.sum(w * x))
    for n in [*range(1, 21)] * 8:
        assert gradient(1.0, np.ones(n)) == n
    assert len(traces) <= 20 * 5 + 1


def test_closures_of_one_definition_keep_their_own_variables():
    def scaled(function, calls):
        def loss(x):
            calls.append(1)
            return function(x)

        return loss

    calls = []
    for function, slope in [(np.sin, np.cos)] * CALLS + [(np.exp, np.exp)] * CALLS:
        assert fg.grad(lambda x: function(x))(1.0) == slope(1.0)  # noqa: B023
        assert fg.grad(scaled(function, calls))(1.0) == slope(1.0)
    assert len(calls) == 2 * CALLS

    def loss(x):
        return function(x)

    kept = [fg.grad(loss) for _ in range(CALLS)]
    assert [each(0.0) for each in kept] == [1] * CALLS
    function = np.cos
    assert kept[-1](0.0) == fg.grad(loss)(0.0) == 0


def test_a_new_closure_still_assigns_to_its_variables():
    last = None
    for k in range(CALLS):

        def loss(x):
            nonlocal last
            last = "called"
            return x * x

        last = None
        assert (fg.grad(loss)(float(k)), last) == (2 * k, "called")


@pytest.mark.parametrize("transform", [fg.value_and_grad, fg.jacfwd, fg.jacrev, fg.hessian])
def test_every_call_gives_the_same_bits_in_new_arrays(transform):
    derivative, batch = transform(ridge), batches(1)[0]
    results = [fg.tree.leaves(derivative(*batch))[-1] for _ in range(CALLS)]
    assert len({x.tobytes() for x in results}) == 1
    assert results[-1].flags.writeable and not np.shares_memory(*results[-2:])


def test_a_change_to_what_is_captured_is_seen():
    weights, settings = np.ones(2000), {"scale": 1.0}
    gradient = fg.grad(lambda x: settings["scale"] * np.sum(weights * x) * weights.max())
    for k in range(3 * CALLS):
        if k % CALLS == CALLS - 1:
            weights[k] += 1
        if k == 20:
            settings["scale"] = 3.0
        assert gradient(1.0) == settings["scale"] * weights.sum() * weights.max()


def test_an_int_that_is_a_shape_is_followed():
    gradient = fg.grad(lambda x, n: np.sum(x[:n] * np.ones(n)))
    for n in [2] * CALLS + [1, 3, 2]:
        assert gradient(np.ones(3), n).sum() == n


def test_output_and_changes_of_state_happen_once_for_each_call(capsys, caplog):
    seen, rng, counter = [], np.random.default_rng(0), {"calls": 0}

    def counted(x):
        counter["calls"] += 1
        return x * x

    functions = [
        lambda x: print("here") or x * x,
        lambda x: logging.getLogger().error("here") or x * x,
        lambda x: seen.append("here") or x * x,
        counted,
    ]
    for gradient in map(fg.grad, functions):
        assert [gradient(3.0) for _ in range(CALLS)] == [6] * CALLS
    counts = capsys.readouterr().out.count("here"), len(caplog.records), len(seen), counter["calls"]
    assert counts == (CALLS,) * 4
    noisy = fg.grad(lambda x: x * rng.random())
    assert [noisy(1.0) for _ in range(CALLS)] == list(np.random.default_rng(0).random(CALLS))


def test_arguments_that_must_stay_plain_still_work():
    gradient = fg.grad(lambda x, labels: x * len(set(labels.tolist())))
    for k in range(CALLS):
        assert gradient(1.0, np.arange(CALLS) // (k + 1)) == len(range(0, CALLS, k + 1))


def test_an_error_comes_from_the_users_line():
    def root(x, k):
        if x < 0:
            raise ValueError(f"{x} is negative")
        return np.sqrt(x) * (k**30 % 7)

    gradient = fg.grad(root)
    assert [gradient(4.0, 2) for _ in range(CALLS)] == [0.25] * CALLS
    assert gradient(4.0, 100) == 0.25 * (100**30 % 7)
    with pytest.raises(ValueError, match=r"-1\.0 is negative") as caught:
        gradient(-1.0, 2)
    assert caught.traceback[-1].name == "root"


def test_numpy_still_warns_of_a_bad_batch():
    gradient = fg.grad(lambda w, counts: np.sum(w * np.log(counts)))
    for _ in range(CALLS):
        gradient(np.ones(2), np.array([1.0, 2.0]))
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        gradient(np.ones(2), np.array([0.0, 2.0]))


@pytest.mark.parametrize("other", [np.float32(1.1), 3])
def test_each_side_of_a_branch_keeps_its_dtype(other):
    def joined(x):
        scale = np.float64(1.1) if x > 0 else other
        return x * scale**2, scale

    def returned(x):
        if x > 0:
            return x, np.float64(1.1)
        return x, other

    for function in joined, returned:
        derivative = fg.value_and_grad(function, has_aux=True)
        for x in np.array([1.0] * CALLS + [-1.0]):
            (value, aux), expected = derivative(x)[0], function(x)
            assert (value, aux.dtype) == (expected[0], np.result_type(expected[1]))


@pytest.mark.parametrize("function", [np.emath.sqrt, lambda x: np.roots([1, 0, -x[0]])])
def test_a_result_is_real_again_when_numpys_is(function):
    derivative = fg.grad(lambda w, x: (w, function(x)), has_aux=True)
    for x in np.array([[-4.0]] * CALLS + [[4.0]]):
        assert derivative(1.0, x)[1].dtype == function(x).dtype


def test_a_closure_is_not_kept_alive():
    def fit():
        data = np.ones(10)
        for _ in range(CALLS):
            fg.grad(lambda x: np.sum(x * data))(1.0)
        return weakref.ref(data)

    data = fit()
    gc.collect()
    assert data() is None


def test_disable_jit_traces_every_call(traces):
    gradient = fg.grad(ridge)
    with fg.disable_jit():
        for batch in batches():
            gradient(*batch)
    assert len(traces) == CALLS


def recurrence(x):
    y, picked = x * 2, {}
    for k in range(1, 40):
        y[1000 * k] = y[1000 * (k - 1)] * x[k]
        picked[f"at {k}"] = y[1000 * k + 1000]  # a view of what the next step overwrites
    return y[39_000] + sum(value**2 for value in picked.values())


def test_indexing_a_large_array_does_not_copy_it_each_time(monkeypatch):
    copies, evaluate = [], slicing.update_p.evaluate
    counted = lambda *x, **params: copies.append(1) or evaluate(*x, **params)  # noqa: E731
    monkeypatch.setattr(slicing.update_p, "evaluate", counted)
    x = np.random.default_rng(0).uniform(0.9, 1.1, 50_000)
    value, gradient = fg.value_and_grad(recurrence)(x)
    expected = np.zeros_like(x)
    expected[:40] = 2 * x[:40].prod() / x[:40]
    expected[2000:40_001:1000] = 8 * x[2000:40_001:1000]
    np.testing.assert_allclose(value, recurrence(x))
    np.testing.assert_allclose(gradient, expected)
    assert len(copies) <= 4


def test_a_long_explicit_loop_is_a_kernel():
    def total(x, count):
        return fg.fori_loop(1, count, lambda k, s: s * 0.5 + x[k] * s, 1.0)

    x = np.full(100_000, 0.5)
    for count, is_compiled in (10, False), (len(x), True):
        assert ("call" in str(fg.trace(lambda x, n=count: total(x, n))(x))) is is_compiled
    np.testing.assert_array_equal(fg.grad(total)(x, len(x))[1:], 1)


def test_strided_windows_cost_only_what_is_taken():
    x = np.ones(100_000)
    tracemalloc.start()
    gradient = fg.grad(lambda x: np.sum(sliding_window_view(x, 1000)[::500] ** 2))(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(gradient[500:-500]) == {4}
    assert peak < 20 * x.nbytes
