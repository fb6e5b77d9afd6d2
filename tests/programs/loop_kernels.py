"""Dense linear algebra, stencils in time and convolutions, as people write them for Numba."""

import math

import numpy as np
from numba import prange
from numba.extending import register_jitable


def pivoted_solve(matrix, rhs):
    a, x = matrix.copy(), rhs.copy()
    n = a.shape[0]
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if a[pivot, k] == 0.0:
            raise ValueError("the matrix is singular")
        if pivot != k:
            row = a[k].copy()
            a[k] = a[pivot]
            a[pivot] = row
            x[k], x[pivot] = x[pivot], x[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            x[i] -= factor * x[k]
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]
    return np.sum(x**2)


def gram_schmidt(matrix):
    a = matrix.copy()
    n = a.shape[1]
    q, r = np.zeros_like(a), np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, n):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return np.sum(r) + np.sum(q[0])


def householder(matrix):
    r = matrix.copy()
    for k in range(r.shape[1]):
        v = r[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.sqrt(v @ v)
        r[k:, k:] -= 2.0 * np.outer(v, v @ r[k:, k:])
    return np.sum(np.log(np.abs(np.diag(r))))


def matrix_product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in prange(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return np.sum(np.tanh(c))


def rank_update(a, c):
    c = c.copy()
    for i in range(a.shape[0]):
        c[i, : i + 1] *= 0.5
        for k in range(a.shape[1]):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]
    return np.sum(c * c)


def levinson_durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
    return y @ y


def shortest_paths(lengths):
    d = lengths.copy()
    n = len(d)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return np.mean(d**2)


@register_jitable
def thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = upper[0] / diagonal[0], rhs[0] / diagonal[0]
    for i in range(1, n):
        scale = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / scale
        x[i] = (rhs[i] - lower[i] * x[i - 1]) / scale
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def implicit_diffusion(conductivity, steps):
    u = np.sin(np.linspace(0, 3, len(conductivity)))
    for _ in range(steps):
        k = conductivity * (1 + 0.1 * u)
        u = thomas(-k, 1 + 2 * k, -k, u)
    return np.sum(u**2)


def heat_plate(source, steps):
    u = np.zeros_like(source)
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1]) + 0.01 * source[1:-1, 1:-1]
        u[0, :] = u[1, :]
        u[:, -1] = 1.0
    return np.mean(u**2)


def gauss_seidel(charge, tolerance):
    n, m = charge.shape
    phi = np.zeros((n, m))
    change, sweeps = np.inf, 0
    while change > tolerance and sweeps < 100:
        change = 0.0
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                around = phi[i - 1, j] + phi[i + 1, j] + phi[i, j - 1] + phi[i, j + 1]
                new = 0.25 * (around + charge[i, j])
                change = max(change, abs(new - phi[i, j]))
                phi[i, j] = new
        sweeps += 1
    return np.sum(phi * charge)


def upwind_burgers(start, steps):
    u = start.copy()
    n = u.size
    for _ in range(steps):
        before = u.copy()
        for i in range(n):
            left, right = before[i - 1], before[(i + 1) % n]
            if before[i] > 0:  # noqa: SIM108
                slope = before[i] - left
            else:
                slope = right - before[i]
            u[i] = before[i] - 0.2 * before[i] * slope + 0.05 * (left - 2 * before[i] + right)
    return np.sum(u**2)


def maxwell(permittivity, steps):
    n, m = permittivity.shape
    ez, hx, hy = np.zeros((n, m)), np.zeros((n, m)), np.zeros((n, m))
    probe = np.empty(steps)
    for t in range(steps):
        for i in range(n - 1):
            for j in range(m - 1):
                hx[i, j] -= 0.5 * (ez[i, j + 1] - ez[i, j])
                hy[i, j] += 0.5 * (ez[i + 1, j] - ez[i, j])
        for i in range(1, n):
            for j in range(1, m):
                curl = hy[i, j] - hy[i - 1, j] - hx[i, j] + hx[i, j - 1]
                ez[i, j] += 0.5 * curl / permittivity[i, j]
        ez[n // 2, m // 2] += math.exp(-(((t - 5) / 3) ** 2))
        probe[t] = ez[n // 2 + 2, m // 2]
    return np.sum(probe**2)


SHIFTS = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
SHARES = np.array([1 / 3, 1 / 6, 1 / 6, 1 / 6, 1 / 6])


def lattice_boltzmann(relaxation, walls, steps):
    n, m = walls.shape
    f, moved = np.ones((n, m, 5)) * SHARES, np.zeros((n, m, 5))
    for _ in range(steps):
        for i in prange(n):
            for j in range(m):
                density = 0.0 if walls[i, j] else f[i, j].sum()
                for q in range(5):
                    value = f[i, j, q] + relaxation[i, j] * (SHARES[q] * density - f[i, j, q])
                    moved[(i + SHIFTS[q, 0]) % n, (j + SHIFTS[q, 1]) % m, q] = value
        f, moved = moved, f
    return np.sum(f**2)


def convolution_layer(kernels, image):
    count, size = kernels.shape[0], kernels.shape[1]
    rows, columns = image.shape[0] - size + 1, image.shape[1] - size + 1
    out = np.empty((count, rows, columns))
    for c in range(count):
        for i in range(rows):
            for j in range(columns):
                out[c, i, j] = max(np.sum(image[i : i + size, j : j + size] * kernels[c]), 0.0)
    pooled = np.zeros((count, rows // 2, columns // 2))
    for c, i, j in np.ndindex(pooled.shape):
        pooled[c, i, j] = out[c, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max()
    return np.mean(pooled**2)


def bilateral_filter(image, radius):
    n, m = image.shape
    out = np.empty_like(image)
    for i in prange(n):
        for j in range(m):
            total = weights = 0.0
            for k in range(max(0, i - radius), min(n, i + radius + 1)):
                for q in range(max(0, j - radius), min(m, j + radius + 1)):
                    distance = (k - i) ** 2 + (q - j) ** 2
                    weight = math.exp(-distance / 8 - (image[k, q] - image[i, j]) ** 2)
                    total += weight * image[k, q]
                    weights += weight
            out[i, j] = total / weights
    return np.sum((out - image) ** 2)
