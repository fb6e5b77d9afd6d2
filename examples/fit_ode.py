"""Fit a predator-prey model's rates to noisy counts, by the gradient through SciPy's solve_ivp.

The counts are simulated, so the true rates are known. The check is the same fit made by SciPy
alone, with finite differences. The plot goes to fit_ode.png.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares, minimize

import funcgrad as fg

NAMES = ["prey growth", "predation", "predator gain", "predator death", "prey", "predators"]
TRUTH = np.array([1.5, 1.0, 1.0, 3.0, 1.0, 1.0])  # four rates, then the initial populations
TIMES, NOISE = 0.1 * np.arange(60), 0.1


def rate(t, y, p):
    prey, predators = y
    return [(p[0] - p[1] * predators) * prey, (p[2] * prey - p[3]) * predators]


def simulate(p):
    """The populations at each sampling time."""
    span = TIMES[0], TIMES[-1]
    return solve_ivp(rate, span, p[4:], t_eval=TIMES, args=(p,), rtol=1e-10, atol=1e-12).y.T


def misfit(log_p, counts):
    """The noise is a factor, and the parameters are positive, so both are taken in logarithms."""
    return np.mean(np.log(simulate(np.exp(log_p)) / counts) ** 2)


counts = simulate(TRUTH) * np.random.default_rng(0).lognormal(0, NOISE, (len(TIMES), 2))

guess = np.array([2.0, 1.5, 0.7, 2.0, *counts[0]])
objective = fg.jit(fg.value_and_grad(misfit))
fit = minimize(objective, np.log(guess), (counts,), "BFGS", jac=True, tol=1e-8)
fitted = np.exp(fit.x)

print(f"{'':16}{'guess':>8}{'fit':>8}{'truth':>8}")
for name, *row in zip(NAMES, guess, fitted, TRUTH, strict=True):
    print(f"{name:16}" + "".join(f"{value:8.3f}" for value in row))
print(f"residual {np.sqrt(fit.fun):.3f} (noise {NOISE}) after {fit.nfev} evaluations")

expected = least_squares(lambda p: np.log(simulate(p) / counts).ravel(), TRUTH).x
np.testing.assert_allclose(fitted, expected, rtol=1e-5)

figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
for k, name in enumerate(NAMES[4:]):
    axes.plot(TIMES, counts[:, k], ".", color=f"C{k}", label=f"{name}, counted")
    axes.plot(TIMES, simulate(guess)[:, k], ":", color=f"C{k}", label=f"{name}, first guess")
    axes.plot(TIMES, simulate(fitted)[:, k], color=f"C{k}", label=f"{name}, fitted")
axes.set(xlabel="time", ylabel="population")
figure.legend(loc="outside upper center", ncols=2, frameon=False)
figure.savefig("fit_ode.png", dpi=150)
print("wrote fit_ode.png")
