"""Operations and values, as a user would write them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ..control import scan_p
from ..ir import Source, is_real_float, type_of
from ..ir.dtypes import is_complex
from ..primitives.indexing import gather_p
from ..primitives.linalg.lu import FROM_FACTORS
from ..primitives.reductions import reduce_p
from ..primitives.slicing import window_p
from ..primitives.ties import settle_p
from .run import Operation

SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "matmul": "@",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
    "bitwise_and": "&",
    "bitwise_or": "|",
}
_PATTERNS = {"negative": "-{}", "invert": "~{}", "square": "{} ** 2"}
_NAMES = {
    "absolute": "abs",
    "broadcast": "broadcast_to",
    "convert": "astype",
    "determinant": "det",
    "gather": "index",
    "inverse": "inv",
    "log_determinant": "logdet",
    "logistic": "expit",
    "scale": "multiply",
    "scan": "loop",
    "scatter": "assign",
    "select": "where",
    "settle": "limit",
    "tied": "equal",
    "update": "assign",
    "while": "loop",
    "window": "index",
}
_FOLDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_MATMULS = (
    ((0,), (0,), ()),
    ((0, 1), (1,), (0,)),
    ((0,), (0, 1), (1,)),
    ((0, 1), (1, 2), (0, 2)),
)
_MOST_LISTED = 4


def name_of_operation(operation: Operation) -> str:
    """NumPy's name for it, or that of the user's function for a custom rule or a callback."""
    name, params = operation.equation.primitive.name, operation.equation.params
    if name in ("reduce", "accumulate"):
        return ("" if name == "reduce" else "cum") + _FOLDS[params["op"]]
    if name == "contract":
        return "matmul" if params["spec"] in _MATMULS else "einsum"
    if function := params.get("rule") or params.get("function"):
        return function.__name__
    return _NAMES.get(name, name.removeprefix("complex_"))


def written_operands(operation: Operation) -> Sequence[int]:
    """The positions of the operands, less a scan's count and the factors of a matrix."""
    positions, primitive = range(len(operation.operands)), operation.equation.primitive
    if primitive in FROM_FACTORS:
        return [0, *positions[3:]]
    if primitive is settle_p:
        return positions[-len(operation.results) :]
    return positions[1:] if primitive is scan_p else positions


def expression(operation: Operation, operands: list[str], rank: int) -> str:
    """The operation in Python's notation, given its written operands and its result's rank."""
    name, equation = name_of_operation(operation), operation.equation
    params, shape = equation.params, equation.operands[0].shape if operands else ()
    if name in SYMBOLS and len(operands) == 2:
        return f" {SYMBOLS[name]} ".join(operands)
    if name in _PATTERNS:
        return _PATTERNS[name].format(*operands)
    if equation.primitive in (window_p, gather_p):
        key = _key(params, shape, operands[1:], squeezed=rank < len(shape))
        return f"{operands[0]}[{key}]"
    if equation.primitive.traits.in_place:
        key, sign = _key(params, shape, operands[2:], squeezed=True), params["mode"] == "add"
        return f"{operands[0]} with [{key}] {'+=' if sign else '='} {operands[1]}"
    if equation.primitive is reduce_p and len(axes := params["axes"]) < len(shape):
        operands = [*operands, f"axis={axes[0] if len(axes) == 1 else axes}"]
    return f"{name}({listed(operands)})"


def _key(params: Any, shape: tuple[int, ...], indices: list[str], *, squeezed: bool) -> str:
    if "window" in params:
        parts = [_slice(*pair, squeezed) for pair in zip(params["window"], shape, strict=True)]
    else:
        picked = dict(zip(params["axes"], indices, strict=True))
        parts = [picked.get(axis, ":") for axis in range(len(shape))]
    while len(parts) > 1 and parts[-1] == ":":
        parts.pop()
    return ", ".join(parts)


def _slice(positions: range, extent: int, squeezed: bool) -> str:
    if squeezed and len(positions) == 1:
        return str(positions[0])
    start = "" if positions.start == (0 if positions.step > 0 else extent - 1) else positions.start
    stop = positions.stop if 0 <= positions.stop < extent else ""
    return f"{start}:{stop}" + ("" if positions.step == 1 else f":{positions.step}")


def listed(items: Sequence[Any]) -> str:
    if len(items) > _MOST_LISTED + 1:
        items = [*items[:_MOST_LISTED], f"and {len(items) - _MOST_LISTED:,} more"]
    return ", ".join(map(str, items))


def summary(value: Any) -> str:
    """A number, or an array's shape and range with a count of what is not finite."""
    if value is None:
        return "-"
    if isinstance(value, tuple):
        return f"({listed([summary(part) for part in value])})"
    array = np.asarray(value)
    if not array.ndim:
        if is_complex(array.dtype):
            return f"({array.item() + 0j:.4g})"
        return f"{array.item() + 0.0:.4g}" if is_real_float(array.dtype) else str(array)
    if array.dtype == bool:
        return f"{type_of(array)} {np.count_nonzero(array):,} true"
    finite, parts = array[np.isfinite(array)], []
    if is_complex(array.dtype) and finite.size:
        parts.append(f"abs {summary(abs(finite).min())} to {summary(abs(finite).max())}")
    elif finite.size:
        low, high = summary(finite.min()), summary(finite.max())
        parts.append(
            f"all {low}" if low == high and finite.size == array.size else f"{low} to {high}"
        )
    for name, test in (("nan", np.isnan), ("inf", np.isinf)):
        if count := np.count_nonzero(test(array)):
            parts.append(f"{count:,} {name}")
    return f"{type_of(array)} {', '.join(parts)}".rstrip()


def constant(array: Any, *, broadcasts: bool) -> str:
    """A constant operand. Where the operation `broadcasts`, a repeated number is that number."""
    is_repeated = array.size == 1 or (array.size and not any(array.strides))
    if is_repeated and (broadcasts or array.size == 1):
        return summary(array.flat[0])
    if array.ndim == 1 and array.size <= _MOST_LISTED:
        return f"[{', '.join(map(summary, array))}]"
    return f"<{type_of(array)}>"


def short_source(source: Source) -> str:
    if source.file.startswith("<"):  # a prompt, which has no file to name
        return f"line {source.line}"
    return f"{PurePath(source.file).name}:{source.line}"
