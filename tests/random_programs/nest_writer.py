"""Writes random nests of loops, branches and calls, which update two arrays and a number.

The code is analytic apart from its decisions, which read real parts. So plain Python gives exact
derivatives by a complex step.
"""

import itertools
import random

import numpy as np
from program_writer import PlainControl

STATE = "y, z, s"


class Plain(PlainControl):
    jit = staticmethod(PlainControl.checkpoint)


class NestWriter:
    SHAPES = ((5,), (17,), (70,), (70,), (18, 4), (16, 17))

    def __init__(self, seed):
        self.rng, self._numbers = random.Random(seed), itertools.count()
        self.shape = self.rng.choice(self.SHAPES)
        self.may_stray = self.rng.random() < 0.15  # an index may be out of range
        body = [*self.nest(0, []), *self.statements(self.rng.randint(0, 1), 1, [])]
        lines = [
            "y, z, s = x.copy(), np.cos(x), x.ravel()[1]",
            *body,
            "return np.sum(np.sin(y) * x) + np.sum(z * z) + s",
        ]
        self.source = "\n    ".join(["def f(x):", *lines])

    def function(self, control):
        names = {"np": np, "fg": control, "table": np.array([2, 0, 3, 1, 0, 4, 2])}
        exec(self.source, names)
        return names["f"]

    def fresh(self, stem):
        return f"{stem}{next(self._numbers)}"

    # Expressions. `counters` are the names of the loops' variables, which lie in range(5).

    def integer(self, counters):
        """One that may be negative, and is smaller than 5 in magnitude."""
        i, j = (self.rng.choice([*counters, *counters, "0", "2"]) for _ in range(2))
        varying = f"np.floor(np.real({self.element(counters, i)}) * 7).astype(int) % 4"
        return self.rng.choice([i, i, f"{i} - {j}", f"{i} - 1", f"-{i}", f"table[{i}]", varying])

    def element(self, counters, index=None, array=None):
        index = index or self.integer(counters)
        if self.may_stray and self.rng.random() < 0.1:
            index = f"{index} + {self.rng.choice([self.shape[0] - 3, 2 - self.shape[0]])}"
        column = f", ({self.rng.choice([*counters, '1'])}) % 4" * (len(self.shape) - 1)
        return f"{array or self.rng.choice('xyyz')}[{index}{column}]"

    def number(self, counters):
        a, b = (self.rng.choice(["s", *[self.element(counters)] * 3]) for _ in range(2))
        return self.rng.choice([f"np.sin({a}) * {b}", f"np.tanh({a} * {b})", f"0.5 * {a}"])

    def condition(self, counters):
        by_value = f"np.real({self.number(counters)}) > 0.05"
        return self.rng.choice([by_value, by_value, f"({self.integer(counters)}) % 2 == 0"])

    # Statements

    def statements(self, count, depth, counters):
        lines = []
        for _ in range(count):
            is_nest = depth < 3 and self.rng.random() < 0.55 - 0.1 * depth
            lines += self.nest(depth, counters) if is_nest else [self.assignment(counters)]
        return lines

    def assignment(self, counters):
        target, value = self.element(counters, array=self.rng.choice("yyz")), self.number(counters)
        small = [f"{target} = {value}", f"{target} += {value}", f"s = 0.5 * s + {value}"]
        small += [f"{target} -= {value}", f"y[{self.integer(counters)}] *= np.cos(s)"]
        whole = [
            "y, z = z, y",
            "y, z = z, y",
            "y = np.sin(y + np.roll(y, 1, 0) * z)",
            "z = y.copy()",
        ]
        return self.rng.choice(small * 3 + whole)

    def definition(self, name, parameters, depth, counters, first="", extra=""):
        body = self.statements(self.rng.randint(1, 3 - (depth > 0)), depth + 1, counters)
        lines = [f"{STATE}{first} = state", "y, z = y.copy(), z.copy()", *body]
        return [
            f"def {name}({parameters}):",
            *(f"    {x}" for x in [*lines, f"return {STATE}{extra}"]),
        ]

    def nest(self, depth, counters):
        name, i, state = self.fresh("body"), self.fresh("i"), f"({STATE})"
        kinds = ["for"] * 4 + ["while"] * 2 + ["cond", "cond", "jit", "checkpoint"] * bool(depth)
        match self.rng.choice(kinds):
            case "for":
                bounds = (self.rng.choice([self.integer(counters), n]) for n in ("0", "4"))
                first, stop = (f"abs({bound})" for bound in bounds)
                lines = self.definition(name, f"{i}, state", depth, [*counters, i])
                return [*lines, f"{STATE} = fg.fori_loop({first}, {stop}, {name}, {state})"]
            case "while":
                inner = [*counters, i]
                lines = self.definition(name, "state", depth, inner, f", {i}", f", {i} + 1")
                holds = (
                    f"({i} < 4) & (({i} < {self.integer(counters)}) | ({self.condition(inner)}))"
                )
                test = f"lambda state: (lambda {STATE}, {i}: {holds})(*state)"
                return [*lines, f"{STATE}, _ = fg.while_loop({test}, {name}, ({STATE}, 0))"]
            case "cond":
                lines, other = (
                    self.definition(name, "state", depth, counters),
                    "lambda state: state",
                )
                if self.rng.random() < 0.5:
                    lines += self.definition(other := self.fresh("body"), "state", depth, counters)
                branches = ", ".join(self.rng.sample([name, other], 2))
                return [
                    *lines,
                    f"{STATE} = fg.cond({self.condition(counters)}, {branches}, {state})",
                ]
            case call:
                lines = self.definition(name, "state", depth, counters)
                return [*lines, f"{STATE} = fg.{call}({name})({state})"]
