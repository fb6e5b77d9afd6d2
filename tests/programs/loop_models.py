"""Models from statistics, biology, economics and physics, as people write them for Numba."""

import math

import numpy as np
from numba import prange
from numba.extending import register_jitable


def hidden_markov(transition, emission, symbols):
    states = transition.shape[0]
    alpha = np.zeros((len(symbols), states))
    alpha[0] = emission[:, symbols[0]] / states
    log_likelihood = 0.0
    for t in range(1, len(symbols)):
        for j in range(states):
            for i in range(states):
                alpha[t, j] += alpha[t - 1, i] * transition[i, j]
            alpha[t, j] *= emission[j, symbols[t]]
        scale = alpha[t].sum()
        alpha[t] /= scale
        log_likelihood += np.log(scale)
    return log_likelihood


def threshold_garch(params, returns):
    omega, alpha, gamma, beta = params
    variance = np.empty_like(returns)
    variance[0] = returns.var()
    for t in range(1, returns.size):
        shock = returns[t - 1] ** 2
        variance[t] = omega + alpha * shock + beta * variance[t - 1]
        if returns[t - 1] < 0:
            variance[t] += gamma * shock
    return 0.5 * np.sum(np.log(2 * np.pi * variance) + returns**2 / variance)


def kalman_with_gaps(noise, readings):
    move = np.array([[1.0, 0.1, 0.0], [0.0, 0.9, 0.1], [0.0, 0.0, 0.8]])
    look = np.eye(3)[:2]
    mean, spread, loss = np.zeros(3), np.eye(3), 0.0
    for reading in readings:
        mean = move @ mean
        spread = move @ spread @ move.T + np.diag(noise[:3])
        if np.isnan(reading).any():
            continue
        surprise = reading - look @ mean
        s = look @ spread @ look.T + noise[3] * np.eye(2)
        gain = np.linalg.solve(s, look @ spread).T
        mean += gain @ surprise
        spread -= gain @ s @ gain.T
        loss += surprise @ np.linalg.solve(s, surprise) + np.log(np.linalg.det(s))
    return loss


@register_jitable
def accelerate(position, mass, out):
    out[:] = 0.0
    for i in range(len(mass)):
        for j in range(i):
            d = position[j] - position[i]
            pull = d / (np.sum(d * d) + 0.1) ** 1.5
            out[i] += mass[j] * pull
            out[j] -= mass[i] * pull


def star_cluster(start, mass, steps):
    position, velocity, force = start.copy(), np.zeros_like(start), np.empty_like(start)
    for _ in range(steps):
        accelerate(position, mass, force)
        velocity += 0.01 * force
        position += 0.01 * velocity
    return np.sum(velocity**2)


def spiking_network(weights, drive):
    n = len(weights)
    voltage, current, resting = np.zeros(n), np.zeros(n), np.zeros(n, dtype=np.int64)
    activity = 0.0
    for t in range(drive.shape[0]):
        current *= 0.8
        for i in range(n):
            if resting[i] > 0:
                resting[i] -= 1
                continue
            voltage[i] += 0.3 * (drive[t, i] + current[i] - voltage[i])
            if voltage[i] >= 1.0:
                voltage[i], resting[i] = 0.0, 2
                current += weights[i]
        activity += voltage.mean()
    return activity


@register_jitable
def bilinear(field, x, y):
    i, j = math.floor(x), math.floor(y)
    u, v = x - i, y - j
    below = (1 - u) * field[i, j] + u * field[i + 1, j]
    return (1 - v) * below + v * ((1 - u) * field[i, j + 1] + u * field[i + 1, j + 1])


def tomography(density, angles):
    edge = len(density) - 1
    seen = np.zeros(len(angles))
    for ray in prange(len(angles)):
        x = y = edge / 2
        light = 1.0
        while 0 <= x < edge and 0 <= y < edge:
            light *= math.exp(-0.05 * bilinear(density, x, y))
            if light < 1e-3:
                break
            x += 0.4 * math.cos(angles[ray])
            y += 0.4 * math.sin(angles[ray])
        seen[ray] = light
    return np.sum(np.log(seen) ** 2)


def aftershocks(params, times):
    base, boost, decay = params[0], params[1], params[2]
    total = -base * times[-1]
    for i, now in enumerate(times):
        rate = base
        for j in range(i - 1, -1, -1):
            if now - times[j] > 20.0:
                break
            rate += boost * math.exp(-decay * (now - times[j]))
        total += math.log(rate) - boost / decay * (1 - math.exp(-decay * (times[-1] - now)))
    return total


def clustering(centres, points):
    counts, error = np.zeros(len(centres), np.int64), np.zeros(len(centres))
    for point in points:
        nearest, least = -1, np.inf
        for k in range(len(centres)):
            distance = np.sum((point - centres[k]) ** 2)
            if distance < least:
                nearest, least = k, distance
        counts[nearest] += 1
        error[nearest] += least
    return np.sum(error / np.maximum(counts, 1))


def proportional_hazards(beta, features, times, died):
    at_risk = total = 0.0
    for i in np.argsort(times)[::-1]:
        score = np.dot(features[i], beta)
        at_risk += np.exp(score)
        if died[i]:
            total += score - np.log(at_risk)
    return -total


def local_alignment(scores, first, second):
    previous, best = np.zeros(len(second) + 1), 0.0
    for a in first:
        row = np.zeros_like(previous)
        for j, b in enumerate(second, 1):
            row[j] = max(0.0, previous[j - 1] + scores[a, b], previous[j] - 0.7, row[j - 1] - 0.7)
            if row[j] > best:
                best = row[j]
        previous = row
    return best


@register_jitable
def interpolate(grid, values, x):
    if x <= grid[0]:
        return values[0]
    if x >= grid[-1]:
        return values[-1]
    low, high = 0, len(grid) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if grid[middle] > x:
            high = middle
        else:
            low = middle
    share = (x - grid[low]) / (grid[high] - grid[low])
    return (1 - share) * values[low] + share * values[high]


def savings_problem(params, wealth, periods):
    patience, interest, income = params
    value = np.log(wealth)
    for _ in range(periods):
        earlier = np.empty_like(value)
        for i, cash in enumerate(wealth):
            best = -np.inf
            for share in np.linspace(0.1, 0.9, 9):
                future = interpolate(wealth, value, (1 + interest) * (1 - share) * cash + income)
                best = max(best, np.log(share * cash) + patience * future)
            earlier[i] = best
        value = earlier
    return value.mean()


def filter_response(sections, signal):
    state = np.zeros((len(sections), 2))
    phasor, turn, tone = 1 + 0j, np.exp(-0.3j), 0j
    for sample in signal:
        for s in range(len(sections)):
            b0, b1, b2, a1, a2 = sections[s]
            out = b0 * sample + state[s, 0]
            state[s, 0] = b1 * sample - a1 * out + state[s, 1]
            state[s, 1] = b2 * sample - a2 * out
            sample = out
        tone += sample * phasor
        phasor *= turn
    return abs(tone)


@register_jitable
def sparse_product(data, starts, columns, x):
    y = np.zeros(len(starts) - 1)
    for i in prange(len(y)):
        low, high = starts[i], starts[i + 1]
        y[i] = np.sum(data[low:high] * x[columns[low:high]])
    return y


def conjugate_gradients(data, starts, columns, load):
    x, residual = np.zeros_like(load), load.copy()
    direction, size = residual.copy(), residual @ residual
    for _ in range(200):
        pushed = sparse_product(data, starts, columns, direction)
        step = size / (direction @ pushed)
        x += step * direction
        residual -= step * pushed
        size, before = residual @ residual, size
        if math.sqrt(size) < 1e-6:
            break
        direction = residual + size / before * direction
    return x @ load


def running_median(signal, width):
    out, window = np.zeros(len(signal) - width), np.empty(width)
    for t in range(len(out)):
        for i in range(width):
            value, j = signal[t + i], i
            while j > 0 and window[j - 1] > value:
                window[j] = window[j - 1]
                j -= 1
            window[j] = value
        out[t] = window[width // 2]
    return np.sum(np.diff(out) ** 2)
