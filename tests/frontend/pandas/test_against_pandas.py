"""Expressions on Series and DataFrames, compared with pandas on generated tables."""

# ruff: noqa: E501

import contextlib
import random
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats

import funcgrad as fg
from funcgrad.frontend.staging.signature import Signature
from funcgrad.ir import evaluate

# `w` is a float and `v` a vector. `s`, `t` and `n` (of ints) are Series, of which `s` and `n` have
# the index of the frames: `d` of floats, and `m` with text and ints. `x` is `w * s`.
EXPRESSIONS = """
x + t; t - x; x * t / (t + 9); 2 / x; x ** 2; 2 ** x; -x; +x; abs(x); x // 0.7; x % 0.7
v * x; x * v; v * s; s * v; list(v) * x; x + np.arange(len(x)); np.arange(len(x)) - x
np.float64(2) * x; w * n; n // 2 * w; (n + n) * w; divmod(x, 0.7)[1]; (w * n + t) * n
x > s; x <= 0.3; (x > 0) & (s < 1); ~(x > 0) | (n > 1); (x > 0) * w; x.eq(s); x.lt(t)
x.add(t, fill_value=0); x.rsub(t, fill_value=1.5); s.mul(w); s.div(x); t.sub(x); x.pow(2)
np.exp(x); np.maximum(x, t); np.add(t, x); np.hypot(v, s); np.isnan(x); np.modf(x)[0]
scipy.special.expit(x); scipy.stats.norm.logpdf(s, x, w); scipy.special.logsumexp(x.fillna(0))
scipy.stats.norm.logpdf(s, loc=w * s.iloc[::-1]); scipy.stats.norm(s.iloc[::-1], w).cdf(x)
x.sum(); x.mean(); x.std(); x.var(); x.min(); x.max(); x.prod(); x.median(); x.count(); x.sem()
x.sum(skipna=False); x.max(skipna=False); x.std(ddof=0); x.sum(min_count=5); x.quantile(0.3)
(x > 0).sum(); (x > 0).mean(); (x > 0).any(); (x > 0).all(); x.any(); (x * np.nan).max()
np.sum(x); np.mean(x); np.std(x); np.var(x, ddof=1); np.max(x); np.min(x); np.prod(x)
np.median(x); np.nansum(x); np.linalg.norm(x); np.average(x); np.add.reduce(x); sum(x)
x.argmax(); np.argmin(x); x.cumsum(); x.cumprod(); x.cummax(); x.cummin(); np.cumsum(x)
x.cumsum(skipna=False); x.cov(s * s); x.corr(s * s + w); (x * np.nan).sum(); x.iloc[:1].std()
x.shift(); x.shift(-2); x.shift(1, fill_value=w); x.shift(9); x.diff(); x.diff(-1); x.pct_change(fill_method=None)
n.shift() * w; n.diff() * w; n.shift(fill_value=0) * w; n.cumsum() * w; n.std() * w; n.max() * w
x.values; x.to_numpy(); np.asarray(x); np.array(x, dtype=float); x.to_numpy(np.float32); x.tolist()
np.where(x > 0, x, s); np.stack([x, s]); np.concatenate([x, t]); np.diff(x); np.dot(x, v)
np.zeros_like(x); np.column_stack([s, x]); np.outer(x, t); v[n]; v[n.values] * s; x.values[::-1] * x
x.iloc[0]; x.iloc[-1]; x.iloc[1:]; x.iloc[::-2]; x.iloc[[2, 0]]; x.iat[1]; x.iloc[1:] - x.iloc[:-1]
x[x.index[1]]; x.loc[x.index[2]]; x.at[x.index[0]]; x.loc[x.index[[2, 1]]]; x[1:3]; x.head(2)
x.loc[x.index[1] :]; x.tail(2); x.sort_index(); x.reset_index(drop=True); x.rename("z"); x.get("no")
x.reindex(t.index); x.drop(x.index[0]); x.align(t)[1]; x.to_frame(); x.copy(); x.pipe(np.sin)
x[m.site == "a"]; x[(m.site == "a").values]; x.loc[m.site != "a"]; x.iloc[:0].sum()
x[x > 0].sum(); x[x > 0].mean(); s[x > 0].std(); x[x > 99].max(); x[x > 0].median(); len(x[x > 0])
(x[x > 0] * s[x > 0]).sum(); np.log(x[x > 0]).sum(); x.dropna().values.sum(); x.dropna().size
x[x > 0][lambda y: y < 1].sum(); x.loc[s.notna()].count(); (s.dropna() ** w).var()
x.dropna().diff().std(); x[x > -1].shift(-2).sum(); x[x > -1].cumsum().mean(); x[x > -1].iloc[-1]
x[x > -1].iloc[1:-1].sum(); x[x > 99].iloc[0]; x.dropna().tail(2).sum(); (w * d).dropna().iloc[1].b
(w * d).dropna().shift().sum(); (lambda f: f[f.site == "a"].a.sum())(m[x > -1]); n.isin([1, 2]) * w
(lambda f: f.site.isin(["b"]).sum())(m[x > -1]); [r.a * w for r in m.itertuples()]
[r.k * w for _, r in m.iterrows()]
(x * 1j + s).var(); (x * 1j + s).mean(); (x * 1j + s).sum(); (x * 1j).cumsum(); (x * 1j).shift()
(x * 1j + s).std(); (x * 1j + s).abs(); (x * 1j).diff(); (x * 1j).fillna(0); (x * 1j + s).max()
x.where(x > 0); x.where(s > 0, 0); x.mask(x > 0, t); s.where(x > 0, w); n.where(x > 0, 0) * w
x.fillna(0); s.fillna(w); x.fillna(t); x.isna(); pd.notna(x); x.clip(-0.5, 0.5); x.clip(lower=s)
x.clip(lower=t); s.clip(upper=w); np.clip(x, 0, None); x.clip(1, -1); x.round(1); x.between(0, 1); x.abs()
x.astype(np.float32); x.fillna(0).astype(int); x @ v; v @ x; x.dot(s); s @ x.iloc[::-1]; s.dot(v)
pd.Series(v); pd.Series(v, s.index, name="v") + s; pd.Series({"a": w, "b": 2.0}); pd.Series(w, s.index)
pd.DataFrame({"x": x, "t": t}); pd.DataFrame({"v": v, "site": m.site, "k": 1}); pd.concat([x, t])
pd.concat([x, s], axis=1); pd.DataFrame(np.outer(v, [1, 2]), columns=["p", "q"]); pd.concat([w * d, d])
s.apply(lambda a: a * w).sum(); s.map(lambda a: a + w); x.apply(np.sin); m.site.map({"a": w, "b": 2 * w})
w * d; d - d.mean() * w; (d * w).sum(); (d * w).sum(axis=1); (d * w).std(); np.sum(d * w); (w * d).T
np.mean(w * d, axis=0); (w * d).max(axis=1); (w * d).count(); (w * d).median(); (w * d).cumsum()
(w * d).cumsum(axis=1); (w * d).shift(); (w * d).diff(); (w * d).diff(axis=1); np.exp(w * d)
d * v[:2]; d.mul(v, axis=0); d.sub(x, axis=0); (w * d) + d.iloc[1:, ::-1]; w * d + d[["a"]]
d @ v[:2]; d.values @ v[:2]; d.dot(w * d.iloc[0]); x @ d; (w * d).T @ d; v @ d; (w * d).to_numpy()
(w * d).a; (w * d)["b"]; (w * d)[["b", "a"]]; (w * d).iloc[1]; (w * d).iloc[1, 0]; (w * d).iloc[:, 1]
(w * d).loc[d.index[1], "a"]; (w * d).loc[m.site == "a", "b"]; (w * d).loc[:, "a":"b"]; (w * d)[1:]
(w * d)[x > 0].sum(); d[x > 0].a.mean(); (w * d).dropna().b.sum(); d.loc[x > 0, "b"].sum()
(w * d)[d > 0]; (w * d).where(s > 0); (w * d).fillna(0); (w * d).fillna(d.mean()); (w * d).clip(0, 1)
(w * d).drop(columns="a"); (w * d).rename(columns={"a": "z"}); (w * d).shape[0]; (w * d > 0).any()
d.assign(p=x); m.assign(p=lambda f: w * f.a, q=1); m.assign(p=t * w).p; m.assign(p=v).iloc[::-1]
m.a * w + m.k; m[["a", "k"]] * w; (m[["a", "k"]] * w).sum(); m[["a", "k"]].values * w
m.assign(p=x).sum(numeric_only=True); m[m.site == "b"].a * w; m.assign(p=x).dropna().p.sum()
m.iloc[1].a * w; m[["a", "k"]].iloc[1] * w; m.loc[m.k > 1, "a"].sum() * w; m.isna().sum() * w
d.apply(lambda row: w * row.a, axis=1).sum(); isinstance(x, pd.Series) * w; [c * w for _, c in d.items()]
"""
STATEMENTS = """
y = x.copy(); y[y < 0] = 0
y = x.copy(); y[s > 0] = t * w
y = x.copy(); y[x > 0] *= 2
y = s.copy(); y.iloc[0] = w
y = s.copy(); y.iloc[1:] = v[1:]
y = s.copy(); y.loc[m.site == "a"] = x
y = s.copy(); z = y; z += x
y = s + 1; y -= w * t
y = x * 1; z = y; y *= s; y = z
y = x.copy(); z = y.iloc[:2]; y.iloc[0] = 5.0; y = z
y = np.ones(len(s)); y += x; y = np.asarray(y)
y = np.zeros(len(s)); y[:] = x
y = m.copy(); y["p"] = w * y.a; y["q"] = y.p - t
y = m.copy(); y["a"] *= w
y = m.copy(); y.loc[y.site == "a", "a"] = w
y = m.copy(); y.loc[x > 0, "p"] = x
y = d[["a", "b"]].copy(); y.iloc[1, 0] = w
y = w * d; y[y > 0] = 0
y = w * d; y.columns = ["p", "q"]
"""
CASES = [f"y = {each}" for line in EXPRESSIONS.split("\n") if line for each in line.split("; ")]
CASES += STATEMENTS.strip().split("\n")

REFUSED_BEFORE_3 = [
    "y = (x * 1j + s).std()",
    "y = (x * 1j + s).var()",
    "y = x.copy(); z = y.iloc[:2]; y.iloc[0] = 5.0; y = z",
    'y = m.copy(); y["a"] *= w',
]

INDEXES = {
    "range": lambda rng, n: pd.RangeIndex(n),
    "shuffled": lambda rng, n: pd.Index(rng.permutation(n + 2)[:n]),
    "text": lambda rng, n: pd.Index(rng.permutation(list("abcdefgh"))[:n], name="key"),
    "dates": lambda rng, n: pd.date_range("2020-01-01", periods=n + 1)[rng.integers(2) :][:n],
    "repeated": lambda rng, n: pd.Index(rng.integers(0, 4, n)),
    "nested": lambda rng, n: pd.MultiIndex.from_product([[0, 1, 2], list("abc")])[
        rng.permutation(9)[:n]
    ],
}


def tables(kind, seed):
    rng = np.random.default_rng(seed)
    index, other = INDEXES[kind](rng, 6), INDEXES[kind](rng, 5)

    def floats(n):
        values = rng.normal(size=n)
        values[rng.integers(n, size=seed % 3)] = np.nan
        return values

    n = pd.Series(rng.integers(0, 4, 6), index)
    return {
        "s": pd.Series(floats(6), index, name="s"),
        "t": pd.Series(floats(5), other, name="t"),
        "n": n,
        "d": pd.DataFrame({"a": floats(6), "b": floats(6)}, index),
        "m": pd.DataFrame({"a": floats(6), "site": list("abbaba"), "k": n.to_numpy()}, index),
    }


def function_for(case):
    namespace = {"np": np, "pd": pd, "scipy": scipy}
    lines = ["x, v = w * s, w * np.arange(1.0, 7)", case, "return y"]
    exec("def f(w, s, t, n, d, m):\n " + "\n ".join(lines), namespace)
    return namespace["f"]


def assert_same(got, want):
    if isinstance(want, pd.Series):
        pd.testing.assert_series_equal(got, want, rtol=1e-6, check_freq=False)
    elif isinstance(want, pd.DataFrame):
        pd.testing.assert_frame_equal(got, want, rtol=1e-6, check_freq=False)
    elif isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif want is None:
        assert got is None
    else:
        assert not isinstance(got, pd.Series | pd.DataFrame)
        np.testing.assert_allclose(got, np.asarray(want), rtol=1e-6, atol=1e-12, strict=True)


def interpreted(f, args):
    """`f` traced as `jit` traces it, and run without the cost of compiling."""
    given = Signature(args, {})
    staged = given.stage(f)[0]
    return staged.results(evaluate(staged.program, given.operands))


def check(case, kind, seed):
    f, data = function_for(case), tables(kind, seed)
    ways = {
        "passed": lambda: interpreted(f, (0.8, *data.values())),
        "captured": lambda: interpreted(lambda w: f(w, **data), (0.8,)),
        "known": lambda: fg.jvp(lambda w: f(w, **data), (0.8,), (1.0,))[0],
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            want = f(0.8, **data)
        except Exception as error:
            for way in ways.values():
                with pytest.raises((type(error), fg.TracingError)):
                    way()
            return
        for name, way in ways.items():
            try:
                assert_same(way(), want)
            except Exception as error:
                error.add_note(f"{name}, {kind} index, seed {seed}")
                raise


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)), ids=CASES)
def test_as_pandas(seed, case):
    if pd.__version__ < "3" and case in REFUSED_BEFORE_3:
        with pytest.raises(fg.TracingError):
            check(case, "range", seed)
        return
    check(case, list(INDEXES)[seed % len(INDEXES)], seed)


CHAINS = (
    """
({a} + {b}); ({a} * {b}); {a}.shift(); {a}.diff(); {a}.cumsum(); {a}.dropna(); {a}[x > 0]
{a}.iloc[1:]; {a}.iloc[::-1]; {a}.fillna({b}); np.maximum({a}, {b}); {a}.add({b}, fill_value=1)
({a} - {b}.mean()); {a}.pipe(lambda z: z.where(z > 0, {b})); {a}.clip(lower={b}); m.assign(p={a}).p
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


REFUSED_CHAINS = {8, 9, 15, 27, 30, 41, 49, 57}  # every other seed must give the right result


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_are_right_or_refused(seed):
    draw = random.Random(seed)

    def chain(depth):
        if not depth:
            return draw.choice(["x", "s", "t", "n", "(w * t)", "(w * d).b"])
        return draw.choice(CHAINS).format(a=chain(depth - 1), b=chain(draw.randrange(depth)))

    reduction = draw.choice(["sum()", "std()", "max()", "iloc[0]", "values.sum()"])
    with contextlib.suppress(*[fg.TracingError] * (seed in REFUSED_CHAINS)):
        check(f"y = ({chain(3)} * w).{reduction}", draw.choice(list(INDEXES)), seed)
