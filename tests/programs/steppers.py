"""A helper module of the kind that sits beside a scientist's script."""

import numpy as np


def runge_kutta(rhs, y0, times):
    y = np.empty((len(times), len(y0)))
    y[0] = y0
    for n, (t, h) in enumerate(zip(times[:-1], np.diff(times), strict=True)):
        k = np.zeros((4, y.shape[1]))
        k[0] = rhs(t, y[n])
        for stage, fraction in enumerate((0.5, 0.5, 1.0), start=1):
            k[stage] = rhs(t + fraction * h, y[n] + fraction * h * k[stage - 1])
        y[n + 1] = y[n] + h * np.dot([1 / 6, 1 / 3, 1 / 3, 1 / 6], k)
    return y
