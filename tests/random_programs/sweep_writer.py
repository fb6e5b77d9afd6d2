"""Writes random nests that sweep arrays by their counters or by slices.

Many of them have independent steps, and many of the rest nearly do.
"""

from nest_writer import STATE, NestWriter


class SweepWriter(NestWriter):
    SHAPES = ((40,), (21, 24))

    def integer(self, counters):
        """One that is smaller than 20 in magnitude. The counters lie in range(10)."""
        i, j = self.rng.choice(counters or ["3"]), self.rng.choice([*counters, "1"])
        last = counters[-1] if counters else "2"
        regular = [
            last,
            last,
            last,
            i,
            f"{i} + 1",
            f"{i} - 1",
            f"2 * {i}",
            f"{i} + {j}",
            f"9 - {i}",
        ]
        return self.rng.choice([*regular * 2, "0", f"table[{i} % 7]", f"{i} // 2", f"{i} - {j}"])

    def key(self, counters, first=None):
        first = first or self.integer(counters[:1] if len(self.shape) > 1 else counters)
        if self.may_stray and self.rng.random() < 0.1 and ":" not in first:
            first = f"{first} + {self.shape[0] - 6}"
        rest = [self.integer(counters) for _ in self.shape[1:]]
        return ", ".join([first, *rest][:: -1 if ":" in first and self.rng.random() < 0.5 else 1])

    def element(self, counters, index=None, array=None):
        return f"{array or self.rng.choice('xxxxxxyzz')}[{self.key(counters, index)}]"

    def span(self, counters):
        i, j = self.integer(counters), self.integer(counters)
        spans = [
            f":{i}",
            f":{i}",
            f"{i}:20",
            f"{i}:{j}",
            f"{i}:{i} + 3",
            f"{i}:{j}:-2",
            f"{i}:20:2",
        ]
        return self.rng.choice(spans)

    def number(self, counters):
        if self.rng.random() < 0.2:
            span = self.span(counters)
            a, b = (self.element(counters, span) for _ in range(2))
            return self.rng.choice(
                [f"np.sin(np.sum({a} ** 2))", f"np.cos(np.sum({a}) * np.sum({b}))"]
            )
        a, b = (self.element(counters) for _ in range(2))
        return self.rng.choice([f"np.sin({a}) * {b}", f"np.cos({a} * {b})", f"0.5 * {a}"])

    def assignment(self, counters):
        target, value = self.element(counters, array=self.rng.choice("yyyz")), self.number(counters)
        part = self.element(counters, self.span(counters), "y")
        other = self.rng.choice([part, f"{part}[::-1]", f"x{part[1:]}"])
        simple = [f"{target} = {value}", f"{target} += {value}", f"s = s + {value}"]
        sliced = [f"{part} = np.sin({other}) * {value}", f"{part} -= np.cos({other})"]
        return self.rng.choice([*simple * 3, *sliced, f"{target} *= {value}", f"s = {value}"])

    def statements(self, count, depth, counters):
        lines = []
        for _ in range(count if depth == 1 else min(count, 2)):
            is_nest = depth < 3 and self.rng.random() < 0.4
            lines += self.nest(depth, counters) if is_nest else [self.assignment(counters)]
        return lines

    def nest(self, depth, counters):
        name, i = self.fresh("body"), self.fresh("i")
        if counters and self.rng.random() < 0.35:
            lines = self.definition(name, "state", depth, counters)
            test = self.rng.choice([self.condition(counters), f"{counters[-1]} > 2"])
            return [*lines, f"{STATE} = fg.cond({test}, {name}, lambda state: state, ({STATE}))"]
        unknown = "9 + (np.real(x.ravel()[0]) > 0).astype(int)"
        bounds = ["0, 10", "1, 9", f"1, {unknown}"]
        bounds += [each for k in counters[-1:] for each in (f"0, {k}", f"{k} + 1, 10")]
        lines = self.definition(name, f"{i}, state", depth, [*counters, i])
        return [*lines, f"{STATE} = fg.fori_loop({self.rng.choice(bounds)}, {name}, ({STATE}))"]
