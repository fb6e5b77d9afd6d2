"""The sparse Jacobian of a two-species Brusselator on a periodic grid, beside CasADi's.

    python benchmarks/sparse_brusselator.py [--size 100] [--check]

Set-up is all up to the first Jacobian, imports aside, with an empty kernel cache.
"""

import argparse
import os
import tempfile
import time
import timeit

import casadi
import numba  # noqa: F401 (funcgrad would import it during set-up)
import numpy as np
import scipy.sparse

import funcgrad as fg

A, B, DIFFUSION = 3.4, 1.0, 10.0


def rates(u, v, laplacian):
    reaction = u * u * v
    return (
        B + reaction - (A + 1) * u + DIFFUSION * laplacian(u),
        A * u - reaction + DIFFUSION * laplacian(v),
    )


def set_up_funcgrad(size, state):
    def laplacian(w):
        return np.roll(w, 1, 0) + np.roll(w, -1, 0) + np.roll(w, 1, 1) + np.roll(w, -1, 1) - 4 * w

    def brusselator(y):
        u, v = y.reshape(2, size, size)
        return np.stack(rates(u, v, laplacian)).ravel()

    jacobian = fg.jit(fg.sparse_jacobian(brusselator))
    jacobian(state)
    return {"SciPy matrix": lambda: jacobian(state)}


def set_up_casadi(size, state):
    before, after = (np.roll(np.arange(size), shift).tolist() for shift in (1, -1))

    def laplacian(w):
        return w[before, :] + w[after, :] + w[:, before] + w[:, after] - 4 * w

    y = casadi.SX.sym("y", state.size)
    u, v = (casadi.reshape(half, size, size) for half in casadi.vertsplit(y, size * size))
    result = casadi.vertcat(*map(casadi.vec, rates(u, v, laplacian)))
    jacobian = casadi.Function("jacobian", [y], [casadi.jacobian(result, y)])
    entries = np.empty(jacobian.nnz_out(0))
    buffer, run = jacobian.buffer()
    buffer.set_arg(0, memoryview(state))
    buffer.set_res(0, memoryview(entries))
    run()

    def fill():
        run()
        return buffer, entries  # which `run` points to, but does not keep alive

    return {"raw buffer": fill, "SciPy matrix": lambda: jacobian(state).sparse()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=100, help="cells along each side")
    parser.add_argument("--check", action="store_true", help="compare the results, without timing")
    options = parser.parse_args()
    state = np.random.default_rng(0).uniform(0.5, 3, 2 * options.size**2)

    matrices = []
    for name, set_up in (("funcgrad", set_up_funcgrad), ("CasADi", set_up_casadi)):
        start = time.perf_counter()
        calls = set_up(options.size, state)
        seconds = time.perf_counter() - start
        matrices.append(scipy.sparse.csr_array(calls["SciPy matrix"]()))
        if not options.check:
            print(f"{name:9} {'set-up':13} {seconds:8.3f} s")
            for result, call in calls.items():
                best = min(timeit.repeat(call, number=20, repeat=15)) / 20
                print(f"{name:9} {result:13} {1e3 * best:8.3f} ms")

    ours, theirs = matrices
    np.testing.assert_array_equal(ours.indptr, theirs.indptr)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.data, theirs.data, rtol=1e-12, atol=1e-12)
    print(f"The two agree on {ours.nnz:,} entries, for {state.size:,} unknowns.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FUNCGRAD_CACHE_DIR"] = folder
        main()
