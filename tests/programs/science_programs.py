"""Epidemics, chemistry, optics and numerics, written with no thought of derivatives."""
# ruff: noqa: C408, N806 (it is written as a scientist would write it)

import functools
import itertools
import math
from collections import defaultdict, namedtuple

import numpy as np
import steppers
from scipy import constants

Rates = namedtuple("Rates", "beta sigma gamma")


def seir_peak(rates):
    def rhs(t, y):
        S, E, infected, _ = y
        new = rates.beta * S * infected / y.sum()
        if t > 2:
            new *= 0.6
        recovered = rates.gamma * infected
        return np.array([-new, new - rates.sigma * E, rates.sigma * E - recovered, recovered])

    history = steppers.runge_kutta(rhs, [990, 5, 5, 0], np.linspace(0, 4, 3))
    return history[:, 2].max()


REACTIONS = [({"A": 1, "B": 1}, {"C": 1}), ({"C": 2}, {"D": 1})]


def reactor_yield(activation, temperature):
    if temperature <= 0 or not np.isfinite(temperature):
        raise ValueError("temperature must be in kelvin")
    k = 1e3 * np.exp(-np.asarray(activation) * 1e4 / (constants.R * temperature))
    amounts = dict(A=1.0, B=0.8, C=0.0, D=0.0)
    for _ in range(4):
        change = defaultdict(float)
        for constant, (used, made) in zip(k, REACTIONS, strict=True):
            rate = constant * math.prod(amounts[name] ** n for name, n in used.items())
            for name, n in used.items():
                change[name] -= n * rate
            for name, n in made.items():
                change[name] += n * rate
        amounts = {name: value + 0.1 * change[name] for name, value in amounts.items()}
    return amounts["D"] / math.fsum(amounts.values())


def cluster_energy(flat):
    positions = np.reshape(flat, (-1, 3))
    energy = 0
    for p, q in itertools.combinations(positions, 2):
        r = np.sqrt(np.dot(p - q, p - q))
        if r > 2.5:
            continue
        energy += 4 * (r**-12 - r**-6)
    return energy


def bond_geometry(xyz):
    b = np.diff(xyz, axis=0)
    b /= np.linalg.norm(b, axis=1)[:, np.newaxis]
    n1, n2 = np.cross(b[0], b[1]), np.cross(b[1], b[2])
    dihedral = np.arctan2(np.cross(n1, n2) @ b[1], n1 @ n2)
    centred = xyz - np.average(xyz, axis=0, weights=[12, 12, 16, 1])
    inertia = sum(np.inner(r, r) * np.eye(3) - np.outer(r, r) for r in centred)
    return np.r_[np.rad2deg(dihedral), np.linalg.eigvalsh(inertia)]


def focal_length(radii, index):
    def surface(radius, n1, n2):
        return np.array([[1, 0], [(n1 - n2) / (radius * n2), n1 / n2]])

    elements = [surface(radii[0], 1, index), np.array([[1, 0.3], [0, 1]])]
    elements += [surface(radii[1], index, 1)]
    system = functools.reduce(np.matmul, reversed(elements))
    return -1 / system.item(1, 0)


def reflectance(angles, n1, n2):
    sine = n1 / n2 * np.sin(angles)
    out = np.ones_like(angles)
    through = np.abs(sine) < 1
    incident, refracted = np.cos(angles[through]), np.sqrt(1 - sine[through] ** 2)
    out[through] = ((n1 * incident - n2 * refracted) / (n1 * incident + n2 * refracted)) ** 2
    return out


class NaturalSpline:
    def __init__(self, x, y):
        self.x, self.y = np.asarray(x, dtype=float), np.array(y, dtype=np.float64, copy=True)
        if self.x.shape != self.y.shape or (np.diff(self.x) <= 0).any():
            raise ValueError("knots must increase")
        self.h = h = np.diff(self.x)
        A = np.diag(2 * (h[:-1] + h[1:])) + np.diag(h[1:-1], 1) + np.diag(h[1:-1], -1)
        inner = np.linalg.solve(A, 6 * np.diff(np.diff(self.y) / h))
        self.m = np.concatenate(([0], inner, [0]))

    def __call__(self, t):
        i = int(np.searchsorted(self.x, t)) - 1
        i = min(max(i, 0), len(self.x) - 2)
        a = (self.x[i + 1] - t) / self.h[i]
        b = 1 - a
        bend = (a**3 - a) * self.m[i] + (b**3 - b) * self.m[i + 1]
        return a * self.y[i] + b * self.y[i + 1] + bend * self.h[i] ** 2 / 6


def spline_value(heights, t):
    return NaturalSpline([0, 1, 2.5, 3, 4], heights)(t)


def kepler_position(mean_anomaly, eccentricity):
    E = mean_anomaly if eccentricity < 0.8 else math.pi
    for _ in range(6):
        step = (E - eccentricity * math.sin(E) - mean_anomaly) / (1 - eccentricity * math.cos(E))
        E -= step
        if abs(step) < 1e-14:
            break
    return math.cos(E) - eccentricity, math.sqrt(1 - eccentricity**2) * math.sin(E)
