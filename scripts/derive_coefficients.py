"""Derive the constants of the vector math, and print the module that holds them.

python scripts/derive_coefficients.py > funcgrad/compiler/llvm/vector_math/coefficients.py
"""

import mpmath as mp

mp.mp.dps = 80
SIGNIFICANT_BITS = {64: 53, 32: 24}


def rounded(number, bits):
    with mp.workprec(bits):
        return float(+number)


def pieces(number, *bits):
    """Floats with so many significant bits each, whose sum is nearly `number`."""
    found = []
    for count in bits:
        found.append(rounded(number - mp.fsum(found), count))
    return found


def fit(term, interval, degrees):
    """For each float width, a polynomial near the power series whose k-th coefficient is `term(k)`.

    It interpolates at Chebyshev's nodes, which comes within a fraction of a bit of the best.
    """
    series = [mp.mpf(term(k)) for k in range(60)]

    def function(x):
        return mp.fsum(coefficient * x**k for k, coefficient in enumerate(series))

    def polynomial(degree):
        points = nodes(interval, degree)
        powers = mp.matrix([[x**k for k in range(degree + 1)] for x in points])
        return mp.lu_solve(powers, [function(x) for x in points])

    return {
        width: [rounded(c, SIGNIFICANT_BITS[width]) for c in polynomial(degree)]
        for width, degree in degrees.items()
    }


def nodes(interval, degree):
    middle, radius = mp.mpf(interval[1] + interval[0]) / 2, mp.mpf(interval[1] - interval[0]) / 2
    return [middle + radius * mp.cospi((k + mp.mpf(0.5)) / (degree + 1)) for k in range(degree + 1)]


def tables():
    """The name, meaning and numbers of each table."""
    # The margins allow for rounding in the choice of the multiple that a reduction takes off.
    half_ln2, eighth_turn = 1.001 * mp.ln2 / 2, 1.01 * mp.pi / 4
    angles, slopes, ratios = [0, eighth_turn**2], [0, mp.tan(mp.pi / 8) ** 2], [0, 0.04]
    one = mp.mpf(1)
    yield (
        "EXP",
        "exp(r) = 1 + r + r² P(r), for |r| <= log(2) / 2",
        fit(lambda k: 1 / mp.factorial(k + 2), [-half_ln2, half_ln2], {64: 9, 32: 4}),
    )
    yield (
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s³ P(s²), for |s| <= 1 / 5",
        fit(lambda k: 2 * one / (2 * k + 3), ratios, {64: 7, 32: 2}),
    )
    yield (
        "LONG_LOG",
        "log((1 + s) / (1 - s)) = 2 s + 2 s³ / 3 + s⁵ P(s²), for |s| <= 1 / 5",
        fit(lambda k: 2 * one / (2 * k + 5), ratios, {64: 7}),
    )
    yield (
        "SIN",
        "sin(r) = r + r³ P(r²), for |r| <= π / 4",
        fit(lambda k: -((-1) ** k) / mp.factorial(2 * k + 3), angles, {64: 5, 32: 2}),
    )
    yield (
        "COS",
        "cos(r) = 1 + r² P(r²), for |r| <= π / 4",
        fit(lambda k: -((-1) ** k) / mp.factorial(2 * k + 2), angles, {64: 6, 32: 3}),
    )
    yield (
        "ARCTAN",
        "arctan(t) = t + t³ P(t²), for |t| <= tan(π / 8)",
        fit(lambda k: -((-one) ** k) / (2 * k + 3), slopes, {64: 10, 32: 4}),
    )
    yield (
        "LN2",
        "log(2) in pieces; any exponent times the first is exact",
        {64: pieces(mp.ln2, 40, 53), 32: pieces(mp.ln2, 15, 24)},
    )
    yield (
        "HALF_PI",
        "π / 2 in pieces",
        {64: pieces(mp.pi / 2, 53, 53, 53), 32: pieces(mp.pi / 2, 24, 24, 24)},
    )
    yield (
        "SHORT_HALF_PI",
        "π / 2 in pieces; an integer below 2²⁰ times any but the last is exact",
        {64: pieces(mp.pi / 2, 33, 33, 33, 53)},
    )
    yield "TWO_THIRDS", "2 / 3 in pieces", {64: pieces(2 * one / 3, 53, 53)}
    yield "LOG10_E", "1 / log(10) in pieces", {64: pieces(1 / mp.ln10, 53, 53)}


def main():
    print('"""Constants by float width, written by scripts/derive_coefficients.py.\n')
    print('A polynomial P lists its constant term first.\n"""')
    for name, meaning, table in tables():
        print(f"\n# {meaning}\n{name} = {{")
        for width, numbers in table.items():
            print(f"    {width}: (", *(f"        {n!r}," for n in numbers), "    ),", sep="\n")
        print("}")


if __name__ == "__main__":
    main()
