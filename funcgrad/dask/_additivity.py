"""Testing that a loss is a sum over rows, without which its total would depend on the chunks."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from ..api.jit import disable_jit
from ..frontend.staging.boundary import Template, separate
from ..frontend.staging.transformed import Function, definition_of, name_of
from ..ir import TracingError

_PARTS = 3
_FIX = (
    "For a mean, sum and divide by the whole count. Add a penalty outside the Dask loss. For a "
    "lag, pass the shifted arrays, x[1:] and x[:-1], as two arguments."
)


def _nearby(parameter: Any) -> Any:
    steps = np.linspace(0.5, 1, np.size(parameter)).reshape(np.shape(parameter))
    moved = parameter + steps * (0.1 * parameter + 0.01)
    return moved.astype(parameter.dtype) if hasattr(parameter, "dtype") else float(moved)


def require_sum_over_rows(
    loss: Function, template: Template, arrays: list[Any], split: list[int], count: int
) -> None:
    """Compare the plain loss on the first `count` rows with its sum over parts of them.

    `split` says which of the `arrays` have rows.
    """
    count = min(count, len(arrays[split[0]]))
    rows = np.arange(max(count, 2)) % count  # a single row is taken twice
    problem = (
        f"{definition_of(loss)}: {name_of(loss)} is not a sum over rows, so its total would "
        "depend on the chunks"
    )

    def on_rows(part: Any, change: Function) -> float:
        args, kwargs = template.fill(x[part] if k in split else x for k, x in enumerate(arrays))
        parameters, nesting = separate(args[0])
        return float(loss(nesting.fill(map(change, parameters)), *args[1:], **kwargs))

    def whole_and_parts(change: Function) -> list[float]:
        return [on_rows(x, change) for x in (rows, *np.array_split(rows, min(len(rows), _PARTS)))]

    with disable_jit(), np.errstate(all="ignore"):
        try:
            trials = [whole_and_parts(lambda parameter: parameter)]
        except (IndexError, ValueError) as error:
            raise TracingError(f"{problem}: it fails on a part of a chunk. {_FIX}") from error
        # A penalty that is zero here may still have a slope, and a perfect fit is all rounding.
        with contextlib.suppress(Exception):  # the loss may not allow these parameters
            trials.append(whole_and_parts(_nearby))
    trials = [each for each in trials if np.isfinite(each).all()]
    is_single = any(getattr(x, "dtype", None) == np.float32 for x in arrays)
    tolerance = (1e-4 if is_single else 1e-10) * np.max(np.abs(trials), initial=0)
    for whole, *parts in trials:
        if abs(whole - sum(parts)) > tolerance:
            raise TracingError(
                f"{problem}: {len(rows)} rows give {whole:.10g} together and {sum(parts):.10g} in "
                f"parts. {_FIX}"
            )
