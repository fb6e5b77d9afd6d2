"""Likelihoods and prices, written with no thought of derivatives."""

from math import exp, log, sqrt

import numpy as np
import scipy.stats as st
from scipy.special import logsumexp
from scipy.stats import norm

TIMES = np.array([0.4, 1.1, 1.9, 2.3, 3.8, 5.0])
OBSERVED = np.array([True, True, False, True, True, False])
COUNTS = np.array([1, 0, 3, 2, 6, 9])


def black_scholes(spot, strike, rate, volatility, expiry, kind="put"):
    if min(spot, strike, volatility) <= 0:
        raise ValueError("prices and volatility must be positive")
    if expiry <= 0:
        return max(strike - spot, 0.0)
    d1 = (log(spot / strike) + (rate + volatility**2 / 2) * expiry) / (volatility * sqrt(expiry))
    d2 = d1 - volatility * sqrt(expiry)
    call = spot * norm.cdf(d1) - strike * exp(-rate * expiry) * norm.cdf(d2)
    return call if kind == "call" else call - spot + strike * exp(-rate * expiry)


def american_put(spot, volatility, steps=5):
    dt = 1 / steps
    up = exp(volatility * sqrt(dt))
    p = (exp(0.03 * dt) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(1.05 - prices, 0)
    for n in range(steps, 0, -1):
        values[:n] = exp(-0.03 * dt) * (p * values[1 : n + 1] + (1 - p) * values[:n])
        prices = prices[:-1] * up
        np.maximum(values[:n], 1.05 - prices, out=values[:n])
    return float(values[0])


def asian_call(spot, volatility):
    rng = np.random.default_rng(7)
    shocks = rng.normal(loc=-(volatility**2) / 8, scale=volatility / 2, size=(20, 4))
    paths = spot * np.exp(shocks.cumsum(axis=1))
    payoff = paths.mean(axis=1) - 1.0
    payoff[payoff < 0] = 0
    return payoff.mean()


def censored_likelihood(params):
    shape, scale = params
    if shape <= 0 or scale <= 0:
        return np.inf
    lifetime = st.weibull_min(shape, scale=scale)
    prior = st.gamma.logpdf(shape, a=2) + st.lognorm(0.5, scale=3).logpdf(scale)
    seen = lifetime.logpdf(TIMES[OBSERVED]).sum()
    return -(seen + lifetime.logsf(TIMES[~OBSERVED]).sum() + prior)


def count_mixture(params):
    weights = np.exp(params["logits"])
    weights /= weights.sum()
    columns = []
    for weight, (intercept, slope) in zip(weights, params["lines"], strict=True):
        columns.append(
            np.log(weight) + st.poisson.logpmf(COUNTS, np.exp(intercept + slope * TIMES))
        )
    return -logsumexp(np.array(columns).T, axis=1).sum()
