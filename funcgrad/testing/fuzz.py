"""A property test of a function's derivatives, in one line."""

from __future__ import annotations

import dataclasses
import random
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import tree
from ..api.derivatives import vjp
from ..api.jit import disable_jit
from ..frontend.rewriter import rewritten
from ..ir import current_source
from ..lazy import importing
from .checks import require_options, try_check_grads, with_warnings
from .report import GradientError, Report
from .tree_vector import TreeVector, float_leaves, ints_as_floats

_LEAST_DECIDED = 0.2  # as a share of the draws


def fuzz_grads(
    f: Callable[..., Any],
    *examples_or_strategies: Any,
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    max_examples: int = 100,
    seed: int | None = 0,
) -> Report:
    """Run `check_grads` on many inputs, and shrink the first that fails. Needs Hypothesis.

    Give each argument of `f` as a strategy, or as an example for `strategies.trees_like`. Raises
    `GradientError` with a minimal input, and `AssertionError` if under a fifth of the draws could
    be decided. `seed=None` draws other inputs on each run.

    >>> import numpy as np
    >>> fuzz_grads(lambda x: np.sum(np.abs(x) ** 3), np.ones(2), max_examples=10).verdict
    'right'
    """
    __tracebackhide__ = True
    with importing:
        from .strategies import trees_like  # first, for its advice on installing Hypothesis

        # isort: split
        import hypothesis
        from hypothesis import strategies as st

    modes = require_options(order, modes)
    if not examples_or_strategies:
        raise TypeError(
            f"{current_source()}: fuzz_grads needs an example or a strategy for each argument. "
            "Write fuzz_grads(f, np.ones(3))."
        )
    given = [
        x if isinstance(x, st.SearchStrategy) else trees_like(x) for x in examples_or_strategies
    ]
    reports: list[Report] = []

    def fails(args: tuple[Any, ...]) -> bool:
        outcome = _outside_domain(f, args) or try_check_grads(f, args, order, modes)
        if isinstance(outcome, Report):
            reports.append(outcome)
        return isinstance(outcome, GradientError)

    settings = hypothesis.settings(
        max_examples=max_examples,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    try:
        args = hypothesis.find(
            st.tuples(*given), fails, settings=settings, random=random.Random(seed)
        )
    except hypothesis.errors.NoSuchExample:
        args = None
    if args is None:
        return with_warnings(_summary(reports))
    error = try_check_grads(f, args, order, modes, find_culprit=True)
    name = getattr(f, "__name__", "")
    call = f"{name if name.isidentifier() else 'f'}, {_as_source(args)}"
    raise GradientError(
        f"{error}\nThe smallest failing input that was found:\n"
        f"    check_grads({call}, order={order}, modes={modes})"
    )


def _outside_domain(f: Callable[..., Any], args: tuple[Any, ...]) -> Report | None:
    try:
        with disable_jit(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            result = f(*tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, args))
    except (ArithmeticError, AssertionError, ValueError) as error:
        return Report("undecided", f"the function raised {error!r}", (), 1)
    if any(map(np.iscomplexobj, tree.leaves(result))) and not _is_traced_as_complex(f, args):
        return Report("undecided", "the function's result is complex", (), 1)
    return None


def _is_traced_as_complex(f: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    """It is not where Python alone leaves the reals, as for a root of a negative float."""
    inputs = TreeVector(ints_as_floats(args), "args")
    with disable_jit():
        results, _ = vjp(
            lambda *leaves: float_leaves(rewritten(f)(*inputs.fill(leaves))),
            *inputs.split(inputs.vector),
        )
    return any(map(np.iscomplexobj, results))


def _summary(reports: list[Report]) -> Report:
    decided = [report for report in reports if report.verdict == "right"]
    if len(decided) < _LEAST_DECIDED * len(reports):
        reason = next(report.reason for report in reversed(reports) if report.reason)
        raise AssertionError(
            f"Only {len(decided)} of {len(reports)} draws could be decided. In one of the others, "
            f"{reason}. Pass strategies that keep to where the function is smooth, such as "
            'strategies.arrays(shape, "positive").'
        )
    return dataclasses.replace(decided[0], evaluations=sum(each.evaluations for each in reports))


class _Code(NamedTuple):
    text: str

    def __repr__(self) -> str:
        return self.text


def _as_source(value: Any) -> str:
    """Python that makes the same tree, to the last bit, given `import numpy as np`."""

    def spell(leaf: Any) -> Any:
        if not isinstance(leaf, float | np.ndarray | np.number):
            return leaf
        text = re.sub(r"\b(nan|inf)\b", r"np.\1", repr(np.asarray(leaf).tolist()))
        if isinstance(leaf, np.number):
            return _Code(f"np.{leaf.dtype}({text})")
        if isinstance(leaf, float):
            return _Code(text)
        dtype = "" if leaf.dtype == np.float64 else f", dtype=np.{leaf.dtype}"
        return _Code(f"np.array({text}{dtype})" if leaf.size else f"np.zeros({leaf.shape}{dtype})")

    return repr(tree.map(spell, value))
