"""Estimate the noise in a tracked object's motion by maximising a Kalman filter's likelihood.

The track is simulated, so the fit should recover the noise levels that it was drawn with. The
curvature of the likelihood gives their standard errors.
"""

import numpy as np
from scipy.optimize import minimize

import funcgrad as fg

MOVE = np.eye(4) + np.eye(4, k=2)  # the state is a position and a velocity in the plane
SEE = np.eye(2, 4)
PUSH = np.diag([0.0, 0.0, 1.0, 1.0])  # random forces change only the velocity


def negative_log_likelihood(log_noises, observations):
    force, blur = np.exp(2 * log_noises)
    mean, covariance, surprise = np.zeros(4), np.eye(4), 0.0
    for observed in observations:
        mean, covariance = MOVE @ mean, MOVE @ covariance @ MOVE.T + force * PUSH
        miss, spread = observed - SEE @ mean, SEE @ covariance @ SEE.T + blur * np.eye(2)
        gain = np.linalg.solve(spread, SEE @ covariance).T
        surprise += miss @ np.linalg.solve(spread, miss) + np.linalg.slogdet(spread).logabsdet
        mean, covariance = mean + gain @ miss, covariance - gain @ SEE @ covariance
    return 0.5 * surprise


rng = np.random.default_rng(0)
true_noises = np.array([0.05, 0.8])
velocities = np.cumsum(true_noises[0] * rng.normal(size=(2000, 2)), axis=0)
observations = np.cumsum(velocities, axis=0) + true_noises[1] * rng.normal(size=(2000, 2))

fit = minimize(
    fg.jit(fg.value_and_grad(negative_log_likelihood)),
    x0=np.zeros(2),
    args=(observations,),
    jac=True,
    method="L-BFGS-B",
)
curvature = fg.jit(fg.hessian(negative_log_likelihood))(fit.x, observations)
noises = np.exp(fit.x)
errors = noises * np.sqrt(np.diag(np.linalg.inv(curvature)))

print(f"converged after {fit.nfev} evaluations")
for name, found, error, true in zip(["force", "blur"], noises, errors, true_noises, strict=True):
    print(f"{name}: {found:.4f} +- {error:.4f} (true {true})")
assert fit.success and np.all(abs(noises - true_noises) < 3 * errors)
