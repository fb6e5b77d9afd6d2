"""What a call of a library's function may depend on. One that is not listed here is not pure."""

from __future__ import annotations

import enum
import functools
import inspect
import re
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from .libraries import is_library


class Reach(enum.Enum):
    """How far a call looks."""

    NOTHING = enum.auto()  # it goes through hooks, only moves references, or only shows things
    LAYOUT = enum.auto()  # at no element of its first argument, of which it may give a view
    ITEMS = enum.auto()  # at what its arguments yield, but not into that
    TREES = enum.auto()  # a transform, which takes trees apart and runs functions with hooks
    ARGUMENTS = enum.auto()  # at all that its arguments lead to
    FILES = enum.auto()  # at those and at files, which it does not change
    ANYTHING = enum.auto()


PURE_PACKAGES = frozenset(
    "abc argparse array bisect builtins cmath collections contextlib copy dataclasses datetime "
    "enum fractions funcgrad functools heapq inspect io itertools json math numbers numpy operator "
    "pandas random re reprlib scipy sklearn statistics string struct textwrap types typing "
    "weakref".split()
)
"""Their functions read and change nothing but their arguments, apart from the exceptions below."""

# Patterns for "module:name". The first that matches decides.
_EXCEPTIONS = {
    Reach.ANYTHING: r"""
        builtins:(__import__|breakpoint|eval|exec|globals|input)
        (datetime|pandas).*:(now|today|utcnow)
        inspect:(currentframe|stack)
        numpy.*:(dump|memmap|open_memmap|save.*|tofile)
        io:(FileIO|open_code)
        pandas.*:(eval|query|read_(clipboard|sql.*)|[gs]et_option|HDFStore|ExcelFile)
        pandas.*:to_(clipboard|csv|excel|feather|hdf|json|parquet|pickle|sql)
        random:SystemRandom
        (scipy|sklearn)\.(datasets|io)\b.*:(?!loadmat).*
        scipy.*:save_npz
    """,
    Reach.FILES: r"""
        (io|pathlib.*):open
        (genericpath|nt|ntpath|posix|posixpath):(abspath|exists|getcwd|getsize|is.*|listdir)
        (nt|posix):_path_(exists|is.*)
        numpy.*:(fromfile|fromregex|genfromtxt|load|loadtxt)
        pandas.*:read_.*
        pathlib.*:(exists|is_.*|read_.*|resolve)
        scipy.*:(load_npz|loadmat)
    """,
    Reach.NOTHING: r"""
        builtins:(abs|bool|callable|getattr|hasattr|id|isinstance|issubclass|len|locals|pow|print)
        builtins:(range|setattr|slice|sum|super|type|vars|__setattr__|\w*(Error|Warning|Exception))
        (builtins|collections):(add|append.*|clear|copy|get|insert|items|keys|pop.*|setdefault)
        (builtins|collections):values
        (logging|pprint|pytest\.assertion|rich|thread|traceback|(py_)?warnings)\b.*
        (io|ipykernel|pytest)\b.*:(flush|write)
        sys:(exc_info|exception|getrecursionlimit|intern)
        numba.*:prange
        typing:cast
    """,
    Reach.LAYOUT: r"""
        numpy(\.(?!ma\b).*)?:(as(any|contiguous|fortran)?array|atleast_.d|broadcast_to|expand_dims)
        numpy(\.(?!ma\b).*)?:(moveaxis|ravel|reshape|squeeze|swapaxes|transpose)
        numpy:(ndim|shape|size|(empty|full|ones|zeros)_like)
    """,
    Reach.ITEMS: r"""
        builtins:(__new__|all|any|dict|enumerate|iter|list|map|next|reversed|tuple|zip)
        (builtins|collections):(extend|update)
        itertools:(chain|islice|pairwise|product)
        tqdm\b.*
    """,
    Reach.TREES: r"funcgrad\.(api\b|frontend\.staging\b|testing\b).*",
    Reach.ARGUMENTS: r"""
        os:getenv
        (posixpath|ntpath):(basename|dirname|join|normpath|split.*)
        pathlib.*:(\w*Path|as_posix|joinpath|with_.*)
    """,
}
_PATTERNS = {reach: re.compile("|".join(text.split())) for reach, text in _EXCEPTIONS.items()}
_NEVER_DRAW = ("scipy.integrate", "scipy.interpolate", "scipy.linalg", "scipy.special")
_SEEDED = {
    "default_rng": "seed",
    "Random": "x",
    "RandomState": "seed",
    "SeedSequence": "entropy",
    **dict.fromkeys(["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"], "seed"),
}
"""What makes a source of random numbers, with the name of its first parameter."""


def origin_of(callee: Any) -> tuple[str, str]:
    """The module that defines a callable, and its name there."""
    if type(callee) is MethodType:
        callee = callee.__func__
    kind, name = type(callee), getattr(callee, "__name__", None)
    owner = getattr(callee, "__self__", None) if kind in _BOUND else None
    if kind is FunctionType:
        module = callee.__globals__.get("__name__")
    elif isinstance(callee, type):  # the user's class may have a library's constructor
        definer = next(filter(is_library, callee.__mro__))
        module, name = definer.__module__, definer.__name__
    elif owner is not None and not isinstance(owner, ModuleType):
        classes = (*getattr(owner, "__mro__", ()), *type(owner).__mro__)
        definer = next((x for x in classes if name in vars(x) and is_library(x)), type(owner))
        module = "scipy" if definer.__name__ == "SuperLU" else definer.__module__
    elif kind is np.ufunc:
        module = "numpy"
    elif kind.__module__ == "builtins" or kind.__module__.startswith("_cython"):
        module = getattr(getattr(callee, "__objclass__", callee), "__module__", None)
    else:
        module = kind.__module__
    return str(module).lstrip("_"), str(name or kind.__name__)


_BOUND = (BuiltinFunctionType, MethodWrapperType)


@functools.lru_cache(maxsize=4096)
def reach_of(module: str, name: str) -> Reach:
    for reach, pattern in _PATTERNS.items():
        if pattern.fullmatch(f"{module}:{name}"):
            return reach
    return Reach.ARGUMENTS if module.partition(".")[0] in PURE_PACKAGES else Reach.ANYTHING


def may_draw(module: str, name: str) -> bool:
    """Whether a function might draw from NumPy's global generator without being given it."""
    if module.startswith(("pandas", "scipy.stats._distn", "scipy.stats._multivariate")):
        return name in ("rvs", "sample")
    return module.startswith(("scipy", "sklearn")) and not module.startswith(_NEVER_DRAW)


def asks_the_system(callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether these arguments make a call ask for entropy or the time, or write to a file."""
    module, name = origin_of(callee)
    if name == "open" and reach_of(module, name) is Reach.FILES:
        at = int(module == "io")  # a path's method has no file among its arguments
        return kwargs.get("mode", args[at] if len(args) > at else "r").strip("rbt") != ""
    if name in _SEEDED and module.startswith(("numpy.random", "random")):
        return (args[0] if args else kwargs.get(_SEEDED[name])) is None
    if type(getattr(callee, "__self__", None)).__name__ == "SystemRandom":
        return True
    if name == "seed" and module.startswith(("numpy.random", "random")):
        return all(x is None for x in (*args, *kwargs.values()))
    if module.startswith(("numpy", "pandas")):
        return bool(args) and type(args[0]) is str and args[0] in ("now", "today")
    if module.startswith("scipy") and isinstance(callee, FunctionType | type):
        position = _position_of_seed(callee)
        if kwargs.get("scramble") is False:
            return False
        given = (*args[position:][:1], *map(kwargs.get, ("rng", "seed", "random_state")))
        return position is not None and all(x is None for x in given)
    return False


@functools.lru_cache(maxsize=1024)
def _position_of_seed(function: Any) -> int | None:
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:  # a compiled class may have no signature
        return None
    return names.index("rng") if "rng" in names else None
