"""Threads, forks, signals and exits."""

import ast
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from processes import finish, linux_only, run, start

import funcgrad as fg
from funcgrad.runtime import threads

IN_A_CHILD = """
import faulthandler, traceback

def in_a_child(work):
    if (child := os.fork()) == 0:
        faulthandler.enable()
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(60)
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {status}"
"""

ENDLESS = """
count_up = fg.jit(lambda x, stop: fg.while_loop(lambda y: y != stop, lambda y: y + 1, x))
assert count_up(0.0, 5.0) == 5
"""


def test_eight_threads_compile_and_call_at_once():
    shared = fg.jit(lambda x: np.sum((x - np.mean(x * x)) ** 2 * np.cumsum(x)[::-1]))
    barrier = threading.Barrier(8)

    def work(seed):
        x = np.random.default_rng(seed).uniform(size=300_000)
        own, expected = fg.jit(fg.grad(lambda x: np.sum(x**2) * seed)), shared.__wrapped__(x)
        barrier.wait()
        for _ in range(20):
            assert shared(x) == pytest.approx(expected, rel=1e-10)
            assert np.array_equal(own(x), 2 * seed * x)

    with ThreadPoolExecutor(8) as pool:
        assert len([*pool.map(work, range(1, 9))]) == 8


@linux_only
def test_the_same_bits_on_any_number_of_threads():
    script = """
        import hashlib
        rng = np.random.default_rng(0)
        x, w = rng.normal(size=(40_000, 16)), rng.normal(size=16)
        step = fg.jit(fg.value_and_grad(lambda w, x: np.sum(np.tanh(np.sum(x * w, 1)) ** 2)))
        results = {np.append(*step(w, x)).tobytes() for _ in range(200)}
        (result,) = results
        np.testing.assert_allclose(np.frombuffer(result)[0], np.sum(np.tanh(x @ w) ** 2))
        print(hashlib.sha256(result).hexdigest(), len(os.listdir("/proc/self/task")))
    """
    counts = [1, 2, 3, 8]
    outputs = [run(script, FUNCGRAD_NUM_THREADS=count).split() for count in counts]
    assert len({digest for digest, _ in outputs}) == 1
    assert [int(running) for _, running in outputs] == counts


@linux_only
def test_a_fork_after_and_during_threaded_calls():
    script = """
        x, stop = np.arange(1e6), threading.Event()
        total = fg.jit(lambda x: np.sum(x * 2))

        def call():
            assert total(x) == 999_999e6

        def call_on_new_workers():
            call()
            assert len(os.listdir("/proc/self/task")) == 3

        def keep_calling():
            while not stop.is_set():
                call()

        call()
        in_a_child(call_on_new_workers)
        threading.Thread(target=keep_calling, daemon=True).start()
        for _ in range(10):
            in_a_child(call_on_new_workers)
        stop.set()
        call()
    """
    run(IN_A_CHILD, script, FUNCGRAD_NUM_THREADS=3)


@linux_only
def test_a_fork_while_another_thread_imports_numba_or_compiles():
    script = """
        from concurrent.futures import ThreadPoolExecutor

        def compile_kernels():
            for n in range(20, 30):
                check_slope(n)

        def compile_with_numba():
            import numba
            for n in range(3):
                assert numba.njit(lambda x: x + n)(1) == n + 1

        with ThreadPoolExecutor(1) as pool:
            for work in (compile_kernels, compile_with_numba):
                busy = pool.submit(work)
                while "numba" not in sys.modules:
                    time.sleep(0.001)
                for _ in range(4):
                    time.sleep(0.01)
                    in_a_child(lambda: check_slope(7))
                busy.result()
    """
    run(IN_A_CHILD, script, FUNCGRAD_CACHE_MB=0)


@linux_only
def test_a_fork_while_another_thread_frees_an_object_of_llvm():
    script = """
        import llvmlite.binding as llvm
        check_slope(5)
        garbage, inside = [llvm.parse_assembly("")], threading.Event()
        collector = threading.Thread(target=garbage.clear)

        def linger():
            if threading.current_thread() is collector:
                inside.set()
                time.sleep(0.2)

        llvm.ffi.register_lock_callback(linger, lambda: None)
        collector.start()
        inside.wait()
        in_a_child(lambda: check_slope(7))
    """
    run(IN_A_CHILD, script)


@linux_only
def test_a_fork_while_a_gradient_on_another_thread_imports_scipy():
    script = """
        inside = threading.Event()

        def linger(event, args):
            if event == "import" and args[0].startswith("scipy.linalg.") and not inside.is_set():
                inside.set()
                time.sleep(0.2)

        def check_solve():
            slope = fg.grad(lambda b: np.sum(np.linalg.solve(4 * np.eye(2), b)))(np.ones(2))
            assert list(slope) == [0.25, 0.25]

        sys.addaudithook(linger)
        threading.Thread(target=check_solve).start()
        assert inside.wait(60)
        in_a_child(check_solve)
    """
    run(IN_A_CHILD, script)


def test_a_fork_waits_for_every_import_inside_a_function():
    def unguarded(node, in_function=False):
        held = {ast.unparse(item) for item in node.items} if isinstance(node, ast.With) else set()
        if "loads_overrides" in ast.dump(ast.Tuple(getattr(node, "decorator_list", []))):
            held = {"importing"}  # the registry holds it while it runs a loader
        if in_function and isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif not held & {"importing", "compiling"}:
            for child in ast.iter_child_nodes(node):
                yield from unguarded(child, in_function or isinstance(node, ast.FunctionDef))

    files = Path(fg.__file__).parent.rglob("*.py")
    found = {path.name for path in files if any(unguarded(ast.parse(path.read_bytes())))}
    assert found == {"target.py"}  # whose caller holds `compiling`


@linux_only
def test_ctrl_c_stops_an_endless_loop_in_python_and_in_numba():
    script = """
        import numba
        signal.signal(signal.SIGINT, signal.default_int_handler)
        native = count_up.to_numba(0.0, 5.0)
        for function in (count_up, numba.njit(lambda x, stop: native(x, stop), nogil=True)):
            function(0.0, 1.0)
            try:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                function(0.0, -1.0)
            except KeyboardInterrupt:
                print(function(0.0, 7.0))
    """
    assert run(ENDLESS, script).split() == ["7.0", "7.0"]


def test_a_kernel_releases_the_gil():
    # No Python runs between a kernel's reads, so only another thread can change what they see.
    steps = 2**22  # too few for the kernel to look for signals, which takes the GIL
    watch = fg.jit(lambda x: fg.fori_loop(0, steps, lambda i, y: y + x[i % 1000], 0.0))
    x, stop, interval = np.zeros(1000), threading.Event(), sys.getswitchinterval()

    def change():
        while not stop.wait(0.0001):
            x[0] += 1

    reads = len(range(0, steps, 1000))
    assert watch(x) == 0
    (thread := threading.Thread(target=change)).start()
    try:
        sys.setswitchinterval(1)
        assert any(watch(x) % reads for _ in range(500))
    finally:
        sys.setswitchinterval(interval)
        stop.set()
        thread.join()


def test_a_clean_exit_with_workers_and_kernels_still_running():
    script = """
        total, x = fg.jit(lambda x: np.sum(x * 2)), np.ones(10**6)

        def keep_calling():
            while True:
                total(x)

        total(x)
        threading.Thread(target=keep_calling, daemon=True).start()
        threading.Thread(target=count_up, args=(0.0, -1.0), daemon=True).start()
        print(total(x))
    """
    for process in [start(ENDLESS, script, FUNCGRAD_NUM_THREADS=4) for _ in range(2)]:
        assert finish(process) == "2000000.0"


@pytest.mark.parametrize("setting", ["0", "-1", "two"])
def test_a_bad_number_of_threads_is_refused(setting, monkeypatch):
    monkeypatch.setenv("FUNCGRAD_NUM_THREADS", setting)
    with pytest.raises(ValueError, match="FUNCGRAD_NUM_THREADS"):
        threads.thread_count()


@linux_only
@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000\n"}, 16),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"job/cpu.max": "200000 100000\n", "job/step/cpu.max": "max 100000\n"}, 2),
        ({"cpu.max": "800000 100000\n", "job/step/cpu.max": "400000 100000\n"}, 4),
        ({"other/cpu.max": "100000 100000\n"}, 16),
        ({"cpu/job/cpu.cfs_quota_us": "500000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_quota_limits_the_threads(files, count, sixteen_cpus):
    for name, text in files.items():
        (sixteen_cpus / name).parent.mkdir(parents=True, exist_ok=True)
        (sixteen_cpus / name).write_text(text)
    assert threads.thread_count() == count


@linux_only
@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"OMP": "4,2"}, 4),
        ({"OMP": "8", "NUMBA": "3"}, 3),
        ({"OMP": "64", "NUMBA": "many"}, 16),
        ({"OMP": "1", "FUNCGRAD": "6"}, 6),
    ],
)
def test_the_limits_that_joblib_sets_are_kept(settings, count, sixteen_cpus, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setenv(f"{name}_NUM_THREADS", value)
    assert threads.thread_count() == count


@pytest.fixture
def sixteen_cpus(tmp_path, monkeypatch):
    """The root of the cgroups, on a machine with no limits."""
    (tmp_path / "membership").write_text("4:memory:/other\n2:cpu,cpuacct:/job\n0::/job/step\n")
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(threads, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    for name in ("FUNCGRAD", "OMP", "NUMBA"):
        monkeypatch.delenv(f"{name}_NUM_THREADS", raising=False)
    return tmp_path
