"""Random functions of captured state, against the plain call, as that state changes at random."""

import random

import pytest
from numpy.testing import assert_allclose

import funcgrad as fg

WORLD = """
import collections, dataclasses, functools, itertools, types, numpy as np, scipy.sparse
rate, small, large = 2.0, np.ones(3), np.ones((50, 40))
table, row, nested = {"a": 1.0}, [1.0] * 2000, {"k": [[1.0, 2.0], (small,)]}
matrix, rng = scipy.sparse.csr_array(np.eye(2000)), np.random.default_rng(0)
ticks, queue = itertools.count(), collections.deque([1.0])
@dataclasses.dataclass
class Record:
    a: float
class Base:
    shared = 1.0
class Model(Base):
    steps, last, memo = 0, 0.0, None
    def __init__(self): self.rate, self.w = 1.0, large
    @property
    def double(self): return 2 * self.rate + super().shared
    def step(self):
        self.steps += 1
        return self.steps
    def swap(self, x):
        self.last, before = x, self.last
        return before
    def lazy(self):
        if self.memo is None:
            self.memo = small * rate
        return self.memo.sum()
model, record = Model(), Record(1.0)
cached = functools.cache(lambda: rate)
def helper(x, by=1.0): return x * by
inner = fg.jit(lambda x: model.rate * x + np.sum(large * x))
"""
READS = """
rate | small.sum() | large.mean() | np.sum(large * x) | np.sum(model.w.T @ np.full(50, x))
large[7, 7]
table['a'] | table.get('b', 0.0) | len(table) | sum(row) | row[7] | row[-1] | nested['k'][0][1]
nested['k'][1][0][1] | np.sum(matrix @ np.full(2000, x)) | sum(queue) | record.a | model.double
model.shared | model.lazy() | cached() | helper(x) | inner(x) | max(map(helper, nested['k'][0]))
sum(fg.tree.leaves(record)) | getattr(model, 'extra', 0.0) | sum(vars(record).values())
""".strip()
EFFECTS = (
    "model.step() | next(ticks) | rng.normal() | model.swap(x) | queue.append(1.0) or len(queue)"
)
CHANGES = """
rate = v | small[1] = v | small = small + 1 | large[7, 7] = v | large[k, k] = v | large = large * 2
model.w = model.w + v | table['a'] = v | table['b'] = v | table.pop('b', 0) | row[7] = v
row[k] = v | row.append(v) | nested['k'][0][1] = v | nested['k'][0] = [v, v] | matrix[k, k] = v
queue.append(v) | record.a = v | record = Record(v) | model.rate = v | Base.shared = v
model.shared = v | model = Model() | model.memo = None | model.extra = v | cached.cache_clear()
helper.__defaults__ = (v,) | helper = lambda x, by=v: x + by | rng.normal() | model.steps = 0
""".strip()
FORMS = ["{} + x * {}", "{} if x > 0 else x * {}", "fg.grad(lambda x: x * {})(x) + {}"]


def split(text):
    return [each.strip() for each in text.replace("\n", "|").split("|")]


@pytest.mark.filterwarnings("ignore:.*(is traced on every call|has been traced)")
@pytest.mark.parametrize("seed", range(12))
def test_jit_gives_what_the_plain_call_gives(seed):
    pick = random.Random(seed)
    terms = pick.sample(split(READS), 5) + pick.sample(split(EFFECTS), seed % 3 == 0)
    pick.shuffle(terms)
    halves = ("(" + " + ".join(f"({term})" for term in terms[k::2]) + ")" for k in (0, 1))
    source = f"{WORLD}\nf = lambda x: {pick.choice(FORMS).format(*halves)}"
    ours, plain = ({"__name__": __name__, "fg": fg} for _ in range(2))
    exec(source, ours), exec(source, plain)
    compiled, done = fg.jit(ours["f"]), [source.rpartition("\n")[2]]
    for change in pick.sample(split(CHANGES), 20):
        done.append(f"v, k = {pick.randrange(2, 9)}.0, {pick.randrange(40)}; {change}")
        exec(done[-1], ours), exec(done[-1], plain)
        for x in pick.choices([1.0, -2.0], k=pick.choice([1, 3])):
            with fg.disable_jit():
                expected = plain["f"](x)
            assert_allclose(compiled(x), expected, err_msg="\n".join(done))
