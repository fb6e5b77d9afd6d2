"""Workloads from further fields, which show whether the compiler's passes are general.

python benchmarks/run.py --suite other_fields
"""

import numpy
from workloads import logsumexp, rng

WORKLOADS = {}


def workload(build):
    WORKLOADS[build.__name__] = build
    return build


@workload
def asian_option(tool):
    """Finance: the sensitivities of a Monte Carlo price, from 10,000 paths of 50 steps."""
    np = tool.np

    def price(p, noise):
        spot, rate, volatility, strike = p[0], p[1], p[2], p[3]
        steps = (rate - volatility**2 / 2) / 50 + volatility * noise / 50**0.5
        average = np.mean(spot * np.exp(np.cumsum(steps, axis=1)), axis=1)
        return np.exp(-rate) * np.mean(np.maximum(average - strike, 0.0))

    args = numpy.array([100.0, 0.03, 0.2, 98.0]), rng().normal(size=(10_000, 50))
    return tool.value_and_grad(price), args


@workload
def elastic_sheet(tool):
    """Finite elements: the nodal forces of 20,000 neo-Hookean triangles."""
    np, n = tool.np, 101

    def energy(nodes, triangles):
        corners = nodes[triangles]
        u, v = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
        area = np.log(u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0])
        return np.sum(0.5 * np.sum(u * u + v * v, axis=1) - area + 2.0 * area**2)

    grid = numpy.arange(n * n).reshape(n, n)
    lower = numpy.stack([grid[:-1, :-1], grid[1:, :-1], grid[:-1, 1:]], -1).reshape(-1, 3)
    upper = numpy.stack([grid[1:, 1:], grid[:-1, 1:], grid[1:, :-1]], -1).reshape(-1, 3)
    nodes = numpy.indices((n, n)).reshape(2, -1).T + 0.05 * rng().normal(size=(n * n, 2))
    return tool.grad(energy), (nodes, numpy.concatenate([lower, upper]))


@workload
def denoise(tool):
    """Imaging: the total variation of a 512 x 512 picture."""
    np, r = tool.np, rng()

    def cost(u, seen):
        down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        return np.sum((u - seen) ** 2) + 0.1 * np.sum(np.sqrt(down**2 + across**2 + 1e-6))

    return tool.value_and_grad(cost), (r.normal(size=(512, 512)), r.normal(size=(512, 512)))


@workload
def robot_arm(tool):
    """Robotics: the Jacobian of a six-joint arm's tip, in 5000 poses."""
    np = tool.np

    def tip(angles):
        x, y, z = 0.1 + 0.0 * angles[0], 0.0 * angles[0], 0.0 * angles[0]
        for joint in range(6):
            c, s = np.cos(angles[joint]), np.sin(angles[joint])
            x, y, z = z + 0.3, c * x - s * y, s * x + c * y
        return np.stack([x, y, z])

    return tool.vmap(tool.jacfwd(tip)), (rng().uniform(-3, 3, (5000, 6)),)


@workload
def hidden_markov(tool):
    """Genetics: the forward algorithm over 2000 sites with 6 states."""
    np, r = tool.np, rng()

    def log_likelihood(params, observed):
        moves, means = params
        moves = moves - logsumexp(np, moves, 1)[:, None]

        def step(belief, y):
            belief = logsumexp(np, belief[:, None] + moves, 0) - 0.5 * (y - means) ** 2
            total = logsumexp(np, belief, 0)
            return belief - total, total

        return np.sum(tool.scan(step, 0.0 * means, observed)[1])

    params = r.normal(size=(6, 6)), r.normal(size=6)
    return tool.value_and_grad(log_likelihood), (params, r.normal(size=2000))


@workload
def recommender(tool):
    """Rows gathered and scattered: a rank-16 factorisation of 50,000 ratings."""
    np, r = tool.np, rng()

    def loss(factors, user, item, rating):
        miss = np.sum(factors[0][user] * factors[1][item], axis=1) - rating
        return np.mean(miss**2)

    factors = r.normal(size=(2000, 16)) / 4, r.normal(size=(500, 16)) / 4
    pairs = r.integers(0, 2000, 50_000), r.integers(0, 500, 50_000)
    return tool.value_and_grad(loss), (factors, *pairs, r.normal(size=50_000))


@workload
def orbits(tool):
    """Astronomy: back through 200 leapfrog steps of 32 bodies."""
    np, r = tool.np, rng()

    def spread(velocity, position, steps):
        def step(state, h):
            x, v = state
            apart = x[None, :, :] - x[:, None, :]
            weight = (np.sum(apart**2, axis=2) + 0.1) ** -1.5
            v = v + h * np.sum(apart * weight[:, :, None], axis=1)
            return (x + h * v, v), np.sum(v * v)

        return np.sum(tool.scan(step, (position, velocity), steps)[1])

    args = r.normal(size=(32, 3)) / 10, r.normal(size=(32, 3)), numpy.full(200, 1e-3)
    return tool.grad(spread), args


@workload
def recurrent(tool):
    """Forecasting: a recurrent network with 32 units over 500 steps."""
    np, r = tool.np, rng()

    def loss(params, series):
        w, u, v = params

        def step(h, x):
            h = np.tanh(w @ h + u @ x)
            return h, (v @ h - x[0]) ** 2

        return np.mean(tool.scan(step, 0.0 * v, series)[1])

    params = r.normal(size=(32, 32)) / 8, r.normal(size=(32, 4)) / 2, r.normal(size=32) / 6
    return tool.value_and_grad(loss), (params, r.normal(size=(500, 4)))


@workload
def spectrum(tool):
    """Spectroscopy: the Jacobian of 8 Lorentzian peaks at 4000 wavelengths."""
    np, r = tool.np, rng()

    def model(p, x):
        height, centre, width = p[:8], p[8:16], p[16:]
        return np.sum(height / (1.0 + ((x[:, None] - centre) / width) ** 2), axis=1)

    return tool.jacfwd(model), (r.uniform(0.2, 1.0, 24), numpy.linspace(0.0, 1.2, 4000))
