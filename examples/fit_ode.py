"""Fit a predator-prey model's rates to noisy counts, by the gradient through its integrator.

The counts are simulated, so the true rates are known. The check is the same fit made with SciPy's
adaptive solver and finite differences. The plot goes to fit_ode.png.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares, minimize

import funcgrad as fg

NAMES = ["prey growth", "predation", "predator gain", "predator death", "prey", "predators"]
TRUTH = np.array([1.5, 1.0, 1.0, 3.0, 1.0, 1.0])  # four rates, then the initial populations
INTERVAL, SAMPLES, STEPS_PER_SAMPLE, NOISE = 0.1, 60, 10, 0.1


def rate(y, p):
    prey, predators = y
    return np.stack([(p[0] - p[1] * predators) * prey, (p[2] * prey - p[3]) * predators])


def simulate(p):
    """The populations at each sampling time, by the classic Runge-Kutta method."""
    h = INTERVAL / STEPS_PER_SAMPLE

    def step(_, y):
        k1 = rate(y, p)
        k2 = rate(y + h / 2 * k1, p)
        k3 = rate(y + h / 2 * k2, p)
        k4 = rate(y + h * k3, p)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def sample(y, _):
        return fg.fori_loop(0, STEPS_PER_SAMPLE, step, y), y

    return fg.scan(sample, p[4:], length=SAMPLES)[1]


def misfit(log_p, counts):
    """The noise is a factor, and the parameters are positive, so both are taken in logarithms."""
    return np.mean(np.log(simulate(np.exp(log_p)) / counts) ** 2)


def solve_with_scipy(p):
    options = {"method": "DOP853", "t_eval": times, "rtol": 1e-10, "atol": 1e-12}
    return solve_ivp(lambda _, y: rate(y, p), times[[0, -1]], p[4:], **options).y.T


times = INTERVAL * np.arange(SAMPLES)
counts = solve_with_scipy(TRUTH) * np.random.default_rng(0).lognormal(0, NOISE, (SAMPLES, 2))

guess = np.array([2.0, 1.5, 0.7, 2.0, *counts[0]])
objective = fg.jit(fg.value_and_grad(misfit))
fit = minimize(objective, np.log(guess), (counts,), "BFGS", jac=True, tol=1e-8)
fitted = np.exp(fit.x)

print(f"{'':16}{'guess':>8}{'fit':>8}{'truth':>8}")
for name, *row in zip(NAMES, guess, fitted, TRUTH, strict=True):
    print(f"{name:16}" + "".join(f"{value:8.3f}" for value in row))
print(f"residual {np.sqrt(fit.fun):.3f} (noise {NOISE}) after {fit.nfev} evaluations")

expected = least_squares(lambda p: np.log(solve_with_scipy(p) / counts).ravel(), TRUTH).x
np.testing.assert_allclose(fitted, expected, rtol=1e-5)

figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
trajectory = fg.jit(simulate)
for k, name in enumerate(NAMES[4:]):
    axes.plot(times, counts[:, k], ".", color=f"C{k}", label=f"{name}, counted")
    axes.plot(times, trajectory(guess)[:, k], ":", color=f"C{k}", label=f"{name}, first guess")
    axes.plot(times, trajectory(fitted)[:, k], color=f"C{k}", label=f"{name}, fitted")
axes.set(xlabel="time", ylabel="population")
figure.legend(loc="outside upper center", ncols=2, frameon=False)
figure.savefig("fit_ode.png", dpi=150)
print("wrote fit_ode.png")
