"""Calling code that cannot be traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import tree
from ..control.callback import callback_p
from ..frontend.staging.boundary import is_array, separate, to_input, to_result
from ..frontend.staging.subfunction import require_functions
from ..frontend.staging.transformed import Function, name_of
from ..frontend.tracer import is_weak
from ..frontend.tracer.constants import supported_dtype
from ..ir import ArrayType, TracingError, bind, current_source


def pure_callback(
    callback: Function, result_like: Any, *args: Any, vmap_method: str | None = None, **kwargs: Any
) -> Any:
    """Call `callback(*args, **kwargs)` on plain ndarrays, when the program runs.

    `result_like` nests as the result does, and its leaves have the result's shapes and dtypes.
    The callback must be pure: a call whose result is not used may be dropped. Under `vmap` it is
    called once for each lane. To differentiate it, call it from a `custom_jvp` or `custom_vjp`.

    >>> import funcgrad as fg, scipy.special
    >>> fg.vmap(lambda x: pure_callback(scipy.special.factorial, x, x))(np.array([3.0, 4.0]))
    array([ 6., 24.])
    """
    require_functions("pure_callback", callback)
    source, name = current_source(), name_of(callback)
    if vmap_method not in (None, "sequential"):
        raise TracingError(
            f"{source}: vmap_method={vmap_method!r} is not supported. Leave it out, and {name} is "
            "called once for each lane."
        )
    leaves, template = separate((args, kwargs))
    weak = [is_weak(leaf) for leaf in leaves]
    examples, structure = tree.flatten(result_like)
    types = tuple(map(_type_like, examples, structure.paths("result_like")))
    paths = structure.paths("result")

    def checked(value: Any, type: ArrayType, path: str) -> Any:
        yields = is_weak(value) and np.result_type(value, type.dtype) == type.dtype
        array = np.array(value, type.dtype if yields else None, order="C")
        if (array.shape, array.dtype) != type:
            raise TracingError(
                f"{source}: {name} gave {path} the shape {array.shape} and dtype {array.dtype}, "
                f"but result_like promises {type.shape} and {type.dtype}. Make them agree."
            )
        return array

    def function(*arrays: Any) -> list[Any]:
        given = [
            x.item() if flag else np.array(x)[()] for x, flag in zip(arrays, weak, strict=True)
        ]
        positional, keywords = template.fill(given)
        returned = callback(*positional, **keywords)
        try:
            values = structure.subtrees(returned, f"the result of {name}")
        except ValueError as error:
            raise TracingError(f"{source}: {error}. Make result_like agree with it.") from None
        return list(map(checked, values, types, paths))

    function.__name__ = name
    results = bind(callback_p, *map(to_input, leaves), function=function, result_types=types)
    return tree.unflatten(structure, [to_result(result) for result in results])


def _type_like(example: Any, path: str) -> ArrayType:
    if not (hasattr(example, "shape") and hasattr(example, "dtype")):
        if not is_array(example):
            raise TracingError(
                f"{current_source()}: {path} is {example!r}, which has no shape and dtype. Give "
                "an example of the result, such as np.zeros(3) or 0.0."
            )
        example = np.asarray(example)
    return ArrayType(tuple(example.shape), supported_dtype(example.dtype))
