"""Writes random plain Python: nests of loops and branches over numbers, arrays and objects.

Each program is `f(p, n)`, for two floats and an int below 6. Every update contracts, so that values
stay small and finite differences are accurate. The `counters` in scope all lie in range(6).
"""

import itertools
import random
import re
from collections import namedtuple

import numba
import numpy as np

# What a program may work on: how it starts, and what it adds to the result.
STATE = {
    "a": ("p[0]", "a"),
    "b": ("0", "b * p[1]"),
    "k": ("0", "k * p[0] / 8"),
    "y": ("DATA * p[0]", "y @ DATA"),
    "z": ("np.ones(6)", "np.sum(z * z) * p[1]"),
    "view": ("y[::-1]", "view[1]"),
    "other": ("z", "other[2]"),
    "grid": ("np.outer(DATA, [1, p[1]])", "np.sum(np.sin(grid))"),
    "last": ("None", "(0.5 if last is None else last)"),
    "pair": ("Pair(p[1], 0.0)", "pair.x * pair.v"),
    "box": ("[0.0, p[1], 1]", "box[0] + box[1] * box[2]"),
    "seen": ("{'sum': 0, 'hits': 0}", "seen['sum'] * seen['hits'] / 8"),
    "tank": ("Tank(p[1])", "tank.level + tank.marks @ DATA"),
    "kept": ("[p[1]]", "np.sum(np.sin(np.array(kept))) / len(kept)"),
    "mode": ("'up'", "len(mode) * p[0]"),
}


class Tank:
    def __init__(self, level):
        self.level, self.marks = level, np.zeros(6)

    def fill(self, amount, place):
        self.level = 0.5 * self.level + amount
        if self.level > 0.4:
            self.marks[place] += self.level / 4


def nudge(array, place, amount):
    if amount < -0.3:
        return array[place]
    array[place] = 0.5 * array[place] + amount
    return amount


NAMES = {
    "np": np,
    "prange": numba.prange,
    "DATA": np.array([0.31, -0.72, 0.93, 0.14, -0.45, 0.66]),
    "STARTS": np.array([0, 1, 1, 4, 4, 5, 6]),
    "WEIGHTS": [0.4, -0.1, 0.7, 0.2, -0.9, 0.6],
    "Pair": namedtuple("Pair", "x v"),
    "Tank": Tank,
    "nudge": nudge,
}


def function_of(lines):
    """The function with this body, which has no source file."""
    names = dict(NAMES, __name__="program")
    exec("\n    ".join(["def f(p, n):", *lines]), names)
    return names["f"]


def indented(lines):
    return [f"    {line}" for line in lines]


class LoopWriter:
    def __init__(self, seed):
        self.rng, self._numbers = random.Random(seed), itertools.count()
        extra = self.rng.sample(list(STATE)[3:], self.rng.randint(1, 4))
        needed = ["y"] * ("view" in extra) + ["z"] * ("other" in extra)
        self.state = [name for name in STATE if name in ("a", "b", "k", *extra, *needed)]
        self.budget = self.rng.randint(2, 5)  # compound statements
        body = [*self.loop([]), *self.statements([], in_loop=False, fewest=0)]
        self.lines = [
            *(f"{name} = {STATE[name][0]}" for name in self.state),
            *body,
            "total = 0",
            *(f"total += {STATE[name][1]}" for name in self.state),
            "return total",
        ]

    def fresh(self, stem):
        return f"{stem}{next(self._numbers)}"

    def pick(self, forms, counters, **more):
        """One of the forms that need no other state than ours, with its blanks filled."""
        absent = set(STATE) - set(self.state)
        usable = [x for x in forms if absent.isdisjoint(re.findall(r"\w+", x))]
        blanks = {"X": self.number, "E": self.element, "C": self.condition, "I": self.index} | more
        form = self.rng.choice(usable).replace("j", self.fresh("j"))
        return re.sub(r"\b[XECI]\b", lambda blank: blanks[blank[0]](counters), form)

    # Expressions

    def index(self, counters):
        i, j = (self.rng.choice([*counters, *counters, "0", "3"]) for _ in range(2))
        stray = [f"{i} + {j}"] * (self.rng.random() < 0.1)
        return self.rng.choice([i, i, i, f"{i} - {j}", f"({i} + {j}) % 6", "k % 6", *stray])

    def element(self, counters):
        forms = ["a", "b", "p[0]", "p[1]", "DATA[I]", "WEIGHTS[I]", "y[I]", "z[I]", "view[I]"]
        forms += ["other[I]", "grid[I, 1]", "pair.x", "box[1]", "box[(I) % 3]", "seen['sum']"]
        forms += ["tank.level", "tank.marks[I]", "kept[-1]", "(0.2 if last is None else last)"]
        return self.pick(forms, counters)

    def number(self, counters):
        forms = ["np.sin(E + 0.3) * p[1]", "np.tanh(E * E + 0.2)", "0.4 * E + 0.1"] * 4
        i = self.rng.choice([*counters, "5"])
        rare = ["(0.5 * E if C else 0.3)", "max(E, 0.21) / 2", "abs(E - 0.13) / 2"]
        rare += [f"np.sin(sum(E * DATA[j] for j in range({i})))", f"np.sum(y[:{i}]) / 8"]
        rare += ["max(j * E + 0.1 * j for j in DATA) / 2", "np.mean([np.sin(j + E) for j in z])"]
        return self.pick(forms + rare, counters)

    def condition(self, counters):
        forms = ["E > 0.27", "E < 0.43", "E * p[0] > 0.06", "(I) % 2 == 0", "k > 2"] * 2
        forms += ["-0.2 < E < 0.6", "E > 0.1 and E < 0.7", "not (E > 0.55 or I == 1)"]
        forms += ["last is None", "mode == 'up'", "len(kept) > 3", "any(j > 0.8 for j in y)"]
        return self.pick(forms, counters)

    # Statements

    def statements(self, counters, *, in_loop, fewest=1):
        lines = []
        for _ in range(self.rng.randint(fewest, 3)):
            if self.budget and self.rng.random() < 0.45:
                lines += self.compound(counters, in_loop)
            else:
                lines.append(self.assignment(counters))
        return lines

    def assignment(self, counters):
        forms = ["a = 0.5 * a + X", "b = X", "b += (X) / 8", "a, b = b, X", "k += 1"]
        others = [
            *("y[I] = X", "y[I] += (X) / 8", "y *= 0.8", "y = np.sin(y + X)", "nudge(y, I, X)"),
            *("z[I] = X", "z[1:] = z[:-1] * np.cos(X)", "a = nudge(z, I, X)", "z = z * 0.9"),
            *("y, z = z, y", "y, z = z, y", "z = y.copy()", "z[:] = y * p[1]", "z = y"),
            *("view[I] = X", "view *= 0.9", "other[I] = X", "other = y", "other = z.copy()"),
            *("grid[I, 0] = X", "grid[I] *= np.cos(X)", "grid[:, 1] = y * 0.5", "last = X"),
            *("last = X", "last = None", "pair = Pair(pair.v, X)", "pair = pair._replace(v=X)"),
            *("box[1] = X", "box[(I) % 3] = X", "box = [box[1], X, 0.5]", "seen['hits'] += 1"),
            *("seen['sum'] = X", "tank.fill(X, I)", "tank.level = X", "tank = Tank(X)"),
            *("tank.marks = y", "kept.append(X)", "kept.append(X)", "kept[-1] = X"),
            *("a = kept.pop() if len(kept) > 1 else a", "mode = 'down' if mode == 'up' else 'up'"),
        ]
        return self.pick(forms + others * 2, counters)

    def compound(self, counters, in_loop):
        kinds = ["loop"] * 3 * (len(counters) < 3) + ["if"] * 3 + ["exit"] * 3 + ["def", "try"]
        if (kind := self.rng.choice(kinds)) == "loop":
            return self.loop(counters, in_loop=in_loop)
        self.budget -= 1
        test = f"if {self.condition(counters)}:"

        def block(*, in_loop=in_loop):
            return indented(self.statements(counters, in_loop=in_loop))

        if kind == "exit":
            forms = ["break", "continue"] * 3 * in_loop + ["return X"] * 2 + ["raise KeyError(1)"]
            before = [self.assignment(counters)] * self.rng.randint(0, 1)
            return [test, *indented([*before, self.pick(forms, counters)])]
        if kind == "def":
            name, shared = self.fresh("helper"), f"    nonlocal {', '.join(self.state)}"
            body = [shared, *block(in_loop=False), "    return 0.1"]
            return [f"def {name}():", *body, f"b = {name}() + 0.5 * b"]
        if kind == "try":
            raising = indented([test, "    raise LookupError"])
            return ["try:", *raising, *block(), "except LookupError:", *block()]
        lines = [test, *block()]
        if self.rng.random() < 0.2:
            lines += [f"elif {self.condition(counters)}:", *block()]
        return lines + (["else:", *block()] if self.rng.random() < 0.5 else [])

    def loop(self, counters, *, in_loop=False):
        self.budget -= 1
        i, x, outer = self.fresh("i"), self.fresh("x"), self.rng.choice([*counters, "n"])
        ranges = ["range(6)", "range(5, 0, -1)", "prange(1, 6)", "range(n)", f"range({outer}, 6)"]
        ranges += [f"reversed(range({outer}))", f"range(STARTS[{outer}], STARTS[{outer} + 1])"]
        items = ["DATA", "WEIGHTS", "y", "reversed(z)", "view", "grid[:, 0]", "kept[:5]"]
        items += [f"y[:{outer}]", f"DATA[{outer}:]", "map(np.cos, z)"]
        match self.rng.choice(["range"] * 4 + ["enumerate", "zip", "while", "forever"]):
            case "range":
                head = [f"for {i} in {self.rng.choice(ranges)}:"]
            case "enumerate":
                head = [f"for {i}, {x} in enumerate({self.pick(items, counters)}):"]
            case "zip":
                head = [f"for {i}, {x} in zip({self.rng.choice(ranges)}, {self.pick(items, [])}):"]
            case "while":
                test = f"{i} < 5 and ({i} < {outer} or {self.condition(counters)})"
                head = [f"{i} = 0", f"while {test}:", f"    {i} += 1"]
            case _:
                head = [f"{i} = -1", "while True:", f"    {i} += 1"]
                head += [f"    if {i} > 4:", "        break"]
        head += [f"    a = 0.5 * a + np.sin({x}) / 2"] * (x in head[0])
        lines = [*head, *indented(self.statements([*counters, i], in_loop=True))]
        if self.rng.random() < 0.15:
            lines += ["else:", *indented(self.statements(counters, in_loop=in_loop))]
        return lines
