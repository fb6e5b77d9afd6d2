"""The value and gradient of functions that call SciPy's solvers, beside SciPy's value and Diffrax.

    python benchmarks/solvers.py [--least RATIO] [--no-diffrax] [PROBLEM...]

The first call is with an empty kernel cache. A ratio is SciPy's time for the value alone, over the
tool's for the value and the gradient. Exits 1 where a gradient disagrees with differences, or where
funcgrad's ratio is below the least.
"""

import argparse
import os
import sys
import tempfile

import numpy as np
from run import seconds, steady
from scipy import integrate, optimize

import funcgrad as fg

TOLERANCES = {"rtol": 1e-8, "atol": 1e-10}


def by_scipy(rate, y0, times, *, stiff):
    def stacked(t, y):
        return np.array(rate(y))

    method = "Radau" if stiff else "RK45"
    return integrate.solve_ivp(stacked, (0, times[-1]), y0, method, times, **TOLERANCES).y


def by_diffrax(rate, y0, times, *, stiff):
    import diffrax
    import jax.numpy as jnp

    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: jnp.stack(rate(y))),
        diffrax.Kvaerno5() if stiff else diffrax.Dopri5(),
        t0=0,
        t1=times[-1],
        dt0=None,
        y0=jnp.array(y0),
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(**TOLERANCES),
    ).ys


def predator_prey(p, solve=by_scipy):
    def rate(y):
        return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]

    return (solve(rate, [1.0, 1.0], np.linspace(0, 20, 100), stiff=False) ** 2).sum()


def stiff_kinetics(p, solve=by_scipy):
    """Robertson's three reactions."""

    def rate(y):
        slow, fast = p[0] * y[0] - p[2] * y[1] * y[2], p[1] * y[1] ** 2
        return [-slow, slow - fast, fast]

    return (solve(rate, [1.0, 0.0, 0.0], np.logspace(-3, 4, 30), stiff=True) ** 2).sum()


def many_roots(p):
    """Kepler's equation, for 2,000 mean anomalies."""

    def anomaly(mean):
        return optimize.brentq(lambda e: e - p[0] * np.sin(e) - p[1] * mean, -1, 8)

    return sum(anomaly(mean) ** 2 for mean in np.linspace(0, 6, 2000))


def many_integrals(p):
    """Comoving distances, to 1,000 redshifts."""

    def distance(end):
        return integrate.quad(lambda z: (p[0] * (1 + z) ** 3 + p[1]) ** -0.5, 0, end)[0]

    return sum(distance(end) for end in np.linspace(0.1, 2, 1000))


PROBLEMS = {
    predator_prey: [1.5, 1, 1, 3],
    stiff_kinetics: [0.04, 3e7, 1e4],
    many_roots: [0.4, 1],
    many_integrals: [0.3, 0.7],
}


def with_diffrax(f):
    import jax

    jax.config.update("jax_enable_x64", True)
    both = jax.jit(jax.value_and_grad(lambda p: f(p, by_diffrax)))
    return lambda p: jax.block_until_ready(both(p))


def measure(name, both, f, p):
    """Print one row, and give its ratio."""
    first = seconds(lambda: both(p))
    step = 1e-4 * p * np.linspace(0.5, 1, len(p))
    np.testing.assert_allclose(both(p)[1] @ step, (f(p + step) - f(p - step)) / 2, rtol=1e-3)
    rounds = [(steady(lambda: both(p)), steady(lambda: f(p))) for _ in range(3)]
    own, plain = np.min(rounds, axis=0) * 1e3
    print(f"{f.__name__:16}{name:10}{first:8.2f}{own:10.2f}{plain:11.2f}{plain / own:8.1f}")
    return plain / own


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", default=[f.__name__ for f in PROBLEMS])
    parser.add_argument("--least", type=float, default=0)
    parser.add_argument("--no-diffrax", action="store_true")
    options, ratios = parser.parse_args(), []
    print(f"{'':26}{'1st, s':>8}{'call, ms':>10}{'SciPy, ms':>11}{'ratio':>8}")
    for f, p in PROBLEMS.items():
        if f.__name__ in options.problems:
            ratios.append(measure("funcgrad", fg.jit(fg.value_and_grad(f)), f, np.array(p, float)))
            if f in (predator_prey, stiff_kinetics) and not options.no_diffrax:
                measure("Diffrax", with_diffrax(f), f, np.array(p, float))
    return min(ratios) < options.least


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUNCGRAD_CACHE_DIR"] = cache
        sys.exit(int(main()))
