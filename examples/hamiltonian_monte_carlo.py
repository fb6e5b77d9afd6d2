"""Hamiltonian Monte Carlo whose whole loop is `@njit`, on a gradient from funcgrad.

The model is a linear regression with unknown noise, on simulated data. With a flat prior on the
weights and on the log of the noise, its posterior is known exactly, which is the check.
"""

import numba
import numpy as np

import funcgrad as fg

rng = np.random.default_rng(0)
x = rng.normal(size=(200, 3))
y = x @ [1.0, -2.0, 0.5] + 0.7 * rng.normal(size=200)


def log_density(position):
    weights, log_noise = position[:-1], position[-1]
    return -0.5 * np.sum(((y - x @ weights) / np.exp(log_noise)) ** 2) - len(y) * log_noise


start = np.zeros(4)
density_and_slope = fg.jit(fg.value_and_grad(log_density)).to_numba(start)


@numba.njit
def sample(rng, position, count, leaps=8):
    draws, accepted = [position], 0
    density, slope = density_and_slope(position)
    for _ in range(count):
        momentum, step = rng.standard_normal(len(position)), rng.uniform(0.005, 0.02)
        energy = 0.5 * np.sum(momentum**2) - density
        proposal, new_density, new_slope = position, density, slope
        for _ in range(leaps):
            momentum += 0.5 * step * new_slope
            proposal = proposal + step * momentum
            new_density, new_slope = density_and_slope(proposal)
            momentum += 0.5 * step * new_slope
        if np.log(rng.random()) < energy - (0.5 * np.sum(momentum**2) - new_density):
            position, density, slope = proposal, new_density, new_slope
            accepted += 1
        draws.append(position)
    return draws, accepted / count


draws, acceptance = sample(rng, start, 21_000)
weights = np.array(draws[1000:])[:, :-1]

# The weights' posterior is a Student's t around the least-squares fit.
fit, (misfit,), *_ = np.linalg.lstsq(x, y)
spread = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * misfit / (len(y) - x.shape[1] - 2))
np.set_printoptions(precision=4)
print(f"{len(weights)} draws, {acceptance:.0%} accepted")
print(f"mean  {weights.mean(axis=0)}, exactly {fit}")
print(f"width {weights.std(axis=0)}, exactly {spread}")
np.testing.assert_allclose(weights.mean(axis=0), fit, rtol=0, atol=0.05 * spread.min())
np.testing.assert_allclose(weights.std(axis=0), spread, rtol=0.05)
