"""Structures, machines and fields, written with no thought of derivatives."""
# ruff: noqa: N806 (the names are those of the textbooks)

import math
from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm
from scipy.linalg import solve_banded

NODES = np.array([[0.0, 0.0], [1.0, 0.0], [2.0, 0.0], [1.0, 1.2]])
BARS = [(0, 1), (1, 2), (0, 3), (1, 3), (2, 3)]


def truss_compliance(areas, nodes):
    if np.any(areas <= 0):
        raise ValueError("areas must be positive")
    ndof = 2 * len(nodes)
    K = np.zeros((ndof, ndof))
    for area, (i, j) in zip(areas, BARS, strict=True):
        d = nodes[j] - nodes[i]
        length = norm(d)
        c, s = d / length
        k = 200.0 * area / length * np.outer([-c, -s, c, s], [-c, -s, c, s])
        dofs = [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        K[np.ix_(dofs, dofs)] += k
    force = np.zeros(ndof)
    force[3] = -10.0
    free = np.setdiff1d(np.arange(ndof), [0, 1, 5])
    u = np.zeros_like(force)
    u[free] = np.linalg.solve(K[free][:, free], force[free])
    return force.dot(u)


def poisson_triangles(conductivity):
    points = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0.4, 0.5]])
    cells = np.array([[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]])
    A, b = np.zeros((5, 5)), np.zeros(5)
    for e, cell in enumerate(cells):
        M = np.column_stack((np.ones(3), points[cell]))
        area = abs(np.linalg.det(M)) / 2
        G = np.linalg.inv(M)[1:]
        local = conductivity[e] * area * G.T @ G
        for a in range(3):
            b[cell[a]] += area / 3
            for c in range(3):
                A[cell[a], cell[c]] += local[a, c]
    for node in (0, 1):
        A[node, :] = 0
        A[node, node] = 1
        b[node] = 0
    return np.linalg.solve(A, b)


@dataclass
class Link:
    a: float
    alpha: float
    d: float = 0.0

    def transform(self, theta):
        ct, st = math.cos(theta), math.sin(theta)
        ca, sa = math.cos(self.alpha), math.sin(self.alpha)
        T = np.identity(4)
        T[:3, :3] = [[ct, -st * ca, st * sa], [st, ct * ca, -ct * sa], [0, sa, ca]]
        T[:3, 3] = self.a * ct, self.a * st, self.d
        return T


def robot_reach(angles, forearm):
    links = [Link(0.1, math.pi / 2, 0.4), Link(0.5, 0.0), Link(forearm, 0.0)]
    T = np.eye(4)
    for link, q in zip(links, angles, strict=True):
        T @= link.transform(q)
    x, y, z = T[:-1, -1]
    return {
        "distance": math.dist((x, y, z), (0.3, 0.2, 0.5)),
        "yaw": math.degrees(math.atan2(y, x)),
    }


def four_bar_angle(lengths, crank):
    a, b, c, d = map(float, lengths)
    shortest, p, q, longest = sorted([a, b, c, d])
    assert shortest + longest <= p + q, "not a Grashof linkage"
    diagonal = math.sqrt(a**2 + d**2 - 2 * a * d * math.cos(crank))
    cosine = (b * b + c * c - diagonal**2) / (2 * b * c)
    return math.acos(max(-1.0, min(1.0, cosine)))


def implicit_heat(diffusivity, u0):
    n = u0.size
    r = diffusivity * 0.01 * (n + 1) ** 2
    bands = np.empty((3, n))
    bands[0] = bands[2] = -r
    bands[1].fill(1 + 2 * r)
    u = u0.copy()
    for _ in range(3):
        u = solve_banded((1, 1), bands, u)
    return u


def pipe_pressure_drop(flow, diameter, roughness=4.5e-5):
    if not 0 < diameter < 5:
        raise ValueError(f"implausible diameter: {diameter:.3g} m")
    velocity = flow / (math.pi * diameter**2 / 4)
    reynolds = 998.0 * velocity * diameter / 1e-3
    if reynolds < 2300:
        friction = 64 / reynolds
    else:
        friction = 0.02
        for _ in range(4):
            term = roughness / (3.7 * diameter) + 2.51 / (reynolds * friction**0.5)
            friction = (-2 * math.log10(term)) ** -2
    return friction / diameter * 998.0 * velocity**2 / 2


class Controller:
    def __init__(self, kp, ki, kd):
        self.kp, self.ki, self.kd = kp, ki, kd
        self.integral = 0.0
        self.previous = None

    def __call__(self, error, dt):
        self.integral += error * dt
        slope = 0.0 if self.previous is None else (error - self.previous) / dt
        self.previous = error
        return np.clip(self.kp * error + self.ki * self.integral + self.kd * slope, -5, 5)


def tracking_cost(gains):
    controller = Controller(*gains)
    state = np.zeros(2)
    errors = []
    for _ in range(6):
        errors.append(1.0 - state[0])
        force = controller(errors[-1], 0.1)
        state += 0.1 * np.array([state[1], force - 0.5 * state[1]])
    return np.sqrt(np.mean(np.square(errors)))
