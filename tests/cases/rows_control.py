"""Loops, branches, calls and users' own rules, each against plain Python."""

import numpy as np
from case_table import case, index, real, signed

import funcgrad as fg


def decay(carry, x):
    return np.sin(carry) * x, carry.sum()


def scanned(carry, xs):
    ys = []
    for x in xs:
        carry, y = decay(carry, x)
        ys.append(y)
    return carry, np.array(ys)


def scanned_backwards(carry, xs):
    carry, ys = scanned(carry, xs[::-1])
    return carry, ys[::-1]


def relax(i, x):
    x[i] = np.tanh(x[i - 1] + x[i])
    return x


def relaxed(x, stop=4):
    for i in range(1, stop):
        relax(i, x)
    return x


def grow(x, rate):
    return fg.while_loop(lambda x: x.sum() < 4, lambda x: x * (1 + rate), x)


def grown(x, rate):
    while x.sum() < 4:
        x = x * (1 + rate)
    return x


def wave(x, y):
    return np.sin(x) * y


def only_reverse(x):
    sine = fg.custom_vjp(np.sin)
    sine.defvjp(lambda x: (np.sin(x), np.cos(x)), lambda slope, weight: (slope * weight,))
    return sine(x)


@fg.custom_jvp
def exp_by_callback(x):
    return fg.pure_callback(np.exp, x, x)


@exp_by_callback.defjvp
def _(primals, tangents):
    y = exp_by_callback(*primals)
    return y, y * tangents[0]


def slope_by_nonlinear_rule(x, dx):
    sine = fg.custom_jvp(np.sin)
    sine.defjvps(lambda dx, _, x: np.cos(x) * np.tanh(dx))
    return fg.jvp(sine, (x,), (dx,))[1]


def root_by_callback(a):
    def solve(_, guess):
        return fg.pure_callback(np.sqrt, guess, a)

    return fg.custom_root(lambda x: x * x - a, a, solve, lambda g, y: y / g(np.ones_like(y)))


def quotient_by_solver(a, b):
    return fg.custom_linear_solve(lambda x: a * x, b, lambda _, b: b / a)


def curvature(x, n):
    """Of `x ** (n + 1)`. The pullback reads its tape twice, so two tapes are added."""

    def slope(x):
        _, pullback = fg.vjp(lambda x: fg.fori_loop(0, n, lambda _, y: y * x, x), x)
        return pullback(np.ones_like(x))[0] + pullback(np.full_like(x, 2))[0]

    return fg.vjp(slope, x)[1](np.ones_like(x))[0] / 3


BRANCHES = [np.sin, np.exp, np.square]

case(lambda c, xs: fg.scan(decay, c, xs), real(2), signed(4, 2), plain=scanned)
case(lambda c, xs: fg.scan(decay, c, xs, reverse=True), real(17), real(3), plain=scanned_backwards)
case(lambda x: fg.fori_loop(1, 4, relax, x), signed(17), plain=relaxed)
case(lambda x, n: fg.fori_loop(1, n, relax, x), signed(5), index(low=2, below=6), plain=relaxed)
case(curvature, real(3), index(low=2, below=4), plain=lambda x, n: x ** int(n - 1) * int(n * n + n))
case(grow, real(3), real(), plain=grown)
case(
    lambda x: fg.cond(x[0] > 0, np.sin, np.exp, x),
    signed(3),
    plain=lambda x: BRANCHES[int(x[0] <= 0)](x),
)
case(
    lambda k, x: fg.switch(k, BRANCHES, x),
    index(below=3),
    real(3),
    plain=lambda k, x: BRANCHES[k](x),
)
case(fg.jit(wave), real(3), real(3), plain=wave)
case(lambda x: fg.jit(wave)(x, x) + x, real(3), plain=lambda x: wave(x, x) + x)
case(fg.checkpoint(wave), real(3), real(3), plain=wave)
case(lambda x: (x * fg.stop_gradient(np.sign(x).conj())).real, signed(3), plain=np.abs, order=1)
case(only_reverse, real(3), plain=np.sin, forward=False)
case(exp_by_callback, real(3), plain=np.exp)
case(slope_by_nonlinear_rule, real(3), real(3), plain=lambda x, dx: np.cos(x) * np.tanh(dx))
case(root_by_callback, real(3), plain=np.sqrt)
case(quotient_by_solver, real(3), signed(3), plain=lambda a, b: b / a)
