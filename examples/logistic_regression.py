"""Fit a logistic regression with a compiled gradient and SciPy's L-BFGS.

The data is scikit-learn's bundled breast-cancer set, and scikit-learn's own fit is the check.
"""

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import funcgrad as fg


def loss(parameters, features, signs):
    """The log loss, with scikit-learn's default penalty on the weights."""
    weights, intercept = parameters[:-1], parameters[-1]
    margins = signs * (features @ weights + intercept)
    return np.sum(np.logaddexp(0, -margins)) + 0.5 * np.sum(weights**2)


features, labels = load_breast_cancer(return_X_y=True)
features = (features - features.mean(axis=0)) / features.std(axis=0)
signs = 2.0 * labels - 1

fit = minimize(
    fg.jit(fg.value_and_grad(loss)),
    x0=np.zeros(features.shape[1] + 1),
    args=(features, signs),
    jac=True,
    method="L-BFGS-B",
    options={"ftol": 1e-14, "gtol": 1e-8},
)
accuracy = np.mean(np.sign(features @ fit.x[:-1] + fit.x[-1]) == signs)
print(f"loss {fit.fun:.6f} after {fit.nfev} evaluations; training accuracy {accuracy:.1%}")

model = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(features, labels)
expected = np.append(model.coef_, model.intercept_)
print(f"largest difference from scikit-learn's coefficients: {np.max(abs(fit.x - expected)):.1e}")
np.testing.assert_allclose(fit.x, expected, rtol=0, atol=1e-5)
