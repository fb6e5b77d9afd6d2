"""Fit a Poisson regression to data that are made, and stay, on a cluster's workers.

The cluster is two processes on this machine; a `Client` with an address would use a real one. The
check is scikit-learn's fit of the same data, which are few enough here to gather.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from scipy.optimize import minimize
from tqdm import tqdm

import funcgrad as fg

ROWS, CHUNK = 210_000, 50_000
TRUTH = {"weights": np.array([0.5, -0.3, 0.2, 0.0]), "intercept": 1.0}


def log_rate(parameters, x):
    return x @ parameters["weights"] + parameters["intercept"]


def loss(parameters, x, counts):
    """One chunk's share of the mean negative log-likelihood, up to a constant."""
    logs = log_rate(parameters, x)
    return np.sum(np.exp(logs) - counts * logs) / ROWS


def draw_counts(logs, block_id):
    return np.random.default_rng(block_id).poisson(np.exp(logs))


def fit(x, counts):
    total = fg.dask.value_and_grad(loss)
    start, unravel = fg.tree.ravel({"weights": np.zeros(4), "intercept": 0.0})

    with tqdm(desc="L-BFGS", total=100, unit="pass") as bar:

        def objective(vector):
            value, gradient = total(unravel(vector), x, counts)
            bar.set_postfix(loss=f"{value:.8f}", refresh=False)
            bar.update()
            return value, fg.tree.ravel(gradient)[0]

        options = {"maxfun": bar.total}
        found = minimize(objective, start, method="L-BFGS-B", jac=True, tol=1e-12, options=options)
        bar.total = bar.n  # it has converged early
    return unravel(found.x)


if __name__ == "__main__":  # the workers import this file
    from sklearn.linear_model import PoissonRegressor

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        x = da.random.default_rng(1).normal(size=(ROWS, 4), chunks=(CHUNK, 4))
        counts = log_rate(TRUTH, x).map_blocks(draw_counts, meta=np.array([], int))
        x, counts = client.persist([x, counts])
        fitted = fit(x, counts)
        expected = PoissonRegressor(alpha=0, tol=1e-10).fit(*da.compute(x, counts))

    for name in TRUTH:
        print(f"{name:10} fit {np.round(fitted[name], 3)}, truth {TRUTH[name]}")
    np.testing.assert_allclose(fitted["weights"], expected.coef_, atol=1e-6)
    np.testing.assert_allclose(fitted["intercept"], expected.intercept_, atol=1e-6)
