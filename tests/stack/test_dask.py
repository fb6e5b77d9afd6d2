"""Sums over chunks, on Dask's local schedulers and on a cluster of processes on loopback."""

import ctypes
import logging
import os
import threading
import time
from collections import Counter
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster, get_task_stream, wait
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.compiler.llvm.threads import WORKERS_WANTED
from funcgrad.runtime import threads

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(200, 3)), RANDOM.normal(size=200)
START = {"weights": np.array([0.5, -1.0, 2.0]), "bias": 0.25}
UNEVEN = (7, 0, *[9] * 20, 13)
SCALE = 1.0


def squared_error(p, x, y):
    return SCALE * np.sum((x @ p["weights"] + p["bias"] - y) ** 2)


def check(result, factor=1.0, p=START):
    """Compare with the closed form."""
    (value, gradient), residuals = result, X @ p["weights"] + p["bias"] - Y
    assert type(value) is type(gradient["bias"]) is np.float64
    assert_allclose(value, factor * residuals @ residuals, rtol=1e-13)
    assert_allclose(gradient["weights"], factor * 2 * residuals @ X, rtol=1e-13)
    assert_allclose(gradient["bias"], factor * 2 * residuals.sum(), rtol=1e-13)


def bits(result):
    return fg.tree.ravel(result)[0].tobytes()


def chunked(rows=UNEVEN):
    return da.from_array(X, (rows, 3)), da.from_array(Y, (rows,))


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    loopback = {"dashboard_address": "127.0.0.1:0"}  # the scheduler serves metrics regardless
    with LocalCluster(host="127.0.0.1", scheduler_kwargs=loopback, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture(params=["sync", "threads", "distributed"])
def scheduler(request):
    if request.param == "distributed":
        request.getfixturevalue("client")
    with dask.config.set(scheduler=request.param):
        yield


def test_uneven_chunks_give_the_same_bits_everywhere(scheduler):
    total = fg.dask.value_and_grad(squared_error)
    result = total(START, *chunked())
    check(result)
    with dask.config.set(scheduler="sync"):
        assert bits(total(START, *chunked())) == bits(result)


def test_the_process_scheduler():
    with dask.config.set(scheduler="processes", num_workers=1):
        check(fg.dask.value_and_grad(squared_error)(START, *chunked(100)))


def test_chunks_that_do_not_line_up_are_rechunked(scheduler):
    check(fg.dask.value_and_grad(squared_error)(START, da.from_array(X, (50, 2)), chunked()[1]))


@dataclass
class Options:
    factor: float
    kind: str


def test_other_arguments_reach_each_chunk_whole(scheduler):
    def loss(p, data, mixing, columns, *, options, two):
        assert options.kind == "squares"
        mixed = {"weights": mixing @ p["weights"][:columns], "bias": p["bias"]}
        return two * options.factor * squared_error(mixed, data["x"], data["y"])

    (x, y), total = chunked(100), fg.dask.value_and_grad(loss)
    keywords = {"options": Options(3.0, "squares"), "two": da.ones(2).sum()}
    check(total(START, {"y": y, "x": x}, scipy.sparse.eye_array(3).tocsr(), 3, **keywords), 6)


def test_float32_stays_float32():
    total = fg.dask.value_and_grad(lambda w, x: np.sum(w * x))
    value, slope = total(np.float32(2), da.ones(20, chunks=2, dtype=np.float32))
    assert (value, slope, value.dtype, slope.dtype) == (40, 20, np.float32, np.float32)


@pytest.mark.parametrize(("rows", "expected"), [((0, 2, 0), 3), ((0, 0), 0)])
def test_empty_chunks_add_nothing(rows, expected):
    total = fg.dask.value_and_grad(lambda w, x: w * (np.sum(x) + (len(x) > 0)))
    assert total(1.0, da.ones(sum(rows), chunks=(rows,))) == (expected, expected)


class Setting:
    def __init__(self, factor):
        self.factor = factor


def test_a_process_traces_once_for_each_shape(scheduler, tmp_path):
    log = tmp_path / "traces"

    def loss(p, x, y, setting):
        if x.__class__ is not np.ndarray:  # the test of additivity calls it on plain rows
            handler = logging.FileHandler(str(log))  # `open` would stop the trace being kept
            handler.setFormatter(logging.Formatter("%(process)d %(message)s"))
            handler.emit(logging.makeLogRecord({"msg": len(x)}))
            handler.close()
        return setting.factor * squared_error(p, x, y)

    vars(fg.tree.flatten(0.0)[1]).pop("leaf_count", None)  # as in a fresh process
    for bias in (0.25, 1.0, 2.0):
        p = START | {"bias": bias}
        check(fg.dask.value_and_grad(loss)(p, *chunked(), Setting(2.0)), 2, p)
    traces = Counter(log.read_text().splitlines())
    assert set(traces.values()) == {1}
    assert {line.split()[1] for line in traces} == {"7", "9", "13"}


def test_a_loss_that_is_not_pure_is_traced_on_every_call():
    total = fg.dask.value_and_grad(lambda w, x: np.sum(w * x) * (time.time() > 0))
    assert total(2.0, da.arange(5.0, chunks=3)) == (20, 10)


def test_a_change_to_what_the_loss_captures_is_seen(scheduler, monkeypatch):
    captured, setting = np.ones(1), Setting(1.0)

    def loss(p, x, y, setting):
        return captured[0] * setting.factor * squared_error(p, x, y)

    total, arguments = fg.dask.value_and_grad(loss), (START, *chunked(100), setting)
    check(total(*arguments))
    captured *= 2
    check(total(*arguments), 2)
    setting.factor = 3.0
    check(total(*arguments), 6)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    check(total(*arguments), 30)


def test_no_task_gathers_many_gradients():
    graphs = []

    def spy(graph, keys, **options):
        graphs.append(dict(graph.__dask_graph__()))
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=spy):
        total = fg.dask.value_and_grad(lambda w, x: np.sum(w * x))
        assert total(2.0, da.arange(1000.0, chunks=1)) == (999_000, 499_500)
    assert max(len(task.dependencies) for task in graphs[0].values()) == 8


@pytest.mark.parametrize(("setting", "inside", "outside"), [("", 0, 3), ("3", 2, 2)])
def test_a_task_uses_one_thread_unless_told_otherwise(monkeypatch, setting, inside, outside):
    def helpers(*_):
        return np.float64(
            ctypes.c_int64.from_address(threads.pool_address() + WORKERS_WANTED).value
        )

    total = fg.dask.value_and_grad(lambda w, x: w * fg.pure_callback(helpers, x[0], x))
    with monkeypatch.context() as patch:
        patch.setattr(threads, "_usable_cpus", lambda: 4)
        patch.setenv("FUNCGRAD_NUM_THREADS", setting)
        patch.delenv("OMP_NUM_THREADS", raising=False)  # which starting a cluster sets
        found = total(1.0, da.ones(1))[0], helpers()
    with threads.sharing_cpus():  # leaving it restores this process's own number
        assert found == (inside, outside)


def test_persisted_chunks_are_made_once_and_used_on_the_workers(client, tmp_path):
    log = tmp_path / "chunks"

    def load(block):
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        return block

    x, y = chunked(20)
    x, y = client.persist([x.map_blocks(load, meta=X[:0]), y])
    wait([x, y])
    for _ in range(2):
        with get_task_stream() as stream:
            check(fg.dask.value_and_grad(squared_error)(START, x, y))
        chunks = [task for task in stream.data if task["key"][0].startswith("value_and_grad")]
        assert len(chunks) == 10
        assert max(task["nbytes"] for task in chunks) < X[:20].nbytes
    assert len(makers := log.read_text().split()) == 10
    assert str(os.getpid()) not in makers


def test_an_error_in_the_loss_reaches_the_caller(scheduler):
    with pytest.raises(fg.TracingError, match="needs a scalar"):
        fg.dask.value_and_grad(lambda w, x: w * x)(1.0, chunked()[1])


def test_a_worker_lost_on_the_way_changes_no_bit(client, tmp_path):
    marker = tmp_path / "lost"

    def exit_once(block, block_id):
        if block_id[0] == 12 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    total, (x, y) = fg.dask.value_and_grad(squared_error), client.persist(list(chunked()))
    expected, before = total(START, x, y), set(client.run(os.getpid).values())
    result = total(START, x.map_blocks(exit_once, meta=X[:0]), y)
    client.wait_for_workers(2, timeout=60)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert bits(result) == bits(expected)
    check(result)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x, y: (START, x, y[1:]), ValueError, r"args\[1\] has 200, args\[2\] has 199"),
        (lambda x, y: (START, x, y[y > 0]), ValueError, r"args\[2\].*compute_chunk_sizes"),
        (lambda x, y: (START, X, Y), TypeError, "no argument of squared_error is a Dask array"),
        (lambda x, y: (x, y), TypeError, "parameters first"),
        (lambda x, y: (START, x, dask.delayed(Y)), TypeError, "got a Delayed"),
        (lambda x, y: (START, x, threading.Lock()), TypeError, "goes to the workers.*lock"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=rf"test_dask.py:\d+: .*{message}"):
        fg.dask.value_and_grad(squared_error)(*arguments(*chunked()))


def test_it_cannot_be_traced():
    total = fg.dask.value_and_grad(squared_error)
    with pytest.raises(fg.TracingError, match="outside jit"):
        fg.jit(lambda p: total(p, *chunked()))(START)


def test_an_error_on_a_worker_names_a_line_of_the_loss():
    def unsummed(w, x):
        return w * x

    def misshapen(w, x):
        return w * x @ np.ones(5)

    for loss, offset in ((unsummed, 0), (misshapen, 1)):
        line = loss.__code__.co_firstlineno + offset
        with pytest.raises((TypeError, ValueError), match=f"test_dask.py:{line}: "):
            fg.dask.value_and_grad(loss)(1.0, da.arange(4.0, chunks=2))
