"""Functions with derivative rules of their own, for random programs to call."""

import numpy as np

import funcgrad as fg

by_jvp = fg.custom_jvp(lambda x: np.sin(x))
by_jvp.defjvps(lambda dx, result, x: dx * np.cos(x))

by_vjp = fg.custom_vjp(lambda x: np.sin(x))
by_vjp.defvjp(lambda x: (by_vjp(x), np.cos(x)), lambda slope, cotangent: (cotangent * slope,))

by_callback = fg.custom_jvp(lambda x: fg.pure_callback(np.negative, x, x))
by_callback.defjvps(lambda dx, result, x: -dx)

OWN_RULES = {"by_jvp": by_jvp, "by_vjp": by_vjp, "by_callback": by_callback}
