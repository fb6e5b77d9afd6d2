"""The terms of the Euler-Maclaurin sum that gives the zeta function to double precision."""

import math

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)

DIRECT_TERMS = 10
CORRECTIONS = [number / math.factorial(2 * k) for k, number in enumerate(_BERNOULLI, 1)]
