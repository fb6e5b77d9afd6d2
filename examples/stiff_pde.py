"""Integrate a stiff reaction-diffusion equation with solve_ivp and an exact sparse Jacobian.

The Allen-Cahn equation on a square, in which two phases separate and their borders straighten.
The check is the same integration with SciPy's own finite differences, with and without being told
the pattern. All three runs use the same compiled right-hand side.
"""

import time

import numpy as np
from scipy.integrate import solve_ivp

import funcgrad as fg

SIZE, WIDTH, END = 32, 0.04, 5.0  # cells along a side, thickness of a border, final time


@fg.jit
def rate(t, y):
    u = y.reshape(SIZE, SIZE)
    walled = np.pad(u, 1, mode="edge")  # nothing flows through the sides
    neighbours = walled[2:, 1:-1] + walled[:-2, 1:-1] + walled[1:-1, 2:] + walled[1:-1, :-2]
    return (50 * ((WIDTH * SIZE) ** 2 * (neighbours - 4 * u) + u - u**3)).ravel()


def integrate(label, start, **jacobian):
    began = time.perf_counter()
    solution = solve_ivp(rate, (0, END), start, "BDF", rtol=1e-6, atol=1e-8, **jacobian)
    seconds = time.perf_counter() - began
    assert solution.success, solution.message
    print(f"{label:32} {seconds:6.2f} s, {len(solution.t) - 1} steps, {solution.njev} Jacobians")
    return solution.y[:, -1]


def main():
    x, y = np.meshgrid(*[(np.arange(SIZE) + 0.5) / SIZE] * 2)
    start = np.tanh((x - 0.5 - 0.2 * np.cos(3 * np.pi * y)) / WIDTH).ravel()
    jacobian = fg.jit(fg.sparse_jacobian(rate, argnums=1))

    began = time.perf_counter()
    for t in (0.0, np.float64(0)):  # solve_ivp passes both kinds of float
        pattern, _ = jacobian(t, start) != 0, rate(t, start)
    seconds = time.perf_counter() - began
    print(f"{start.size} unknowns and {pattern.nnz} entries, set up in {seconds:.2f} s")

    exact = integrate("sparse_jacobian", start, jac=jacobian)
    told = integrate("differences, given the pattern", start, jac_sparsity=pattern)
    dense = integrate("differences", start)
    np.testing.assert_allclose(told, exact, atol=1e-4)
    np.testing.assert_allclose(dense, exact, atol=1e-4)


if __name__ == "__main__":
    main()
