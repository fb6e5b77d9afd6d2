"""Count what gradient checkers catch and how often they cry wolf, and print Markdown tables.

    python benchmarks/checker_study.py [--right 10000] [--planted 1400] [--checkers funcgrad jax]

Every checker runs with its defaults, and sees the same NumPy function and the same derivative,
which is funcgrad's. PyTorch is not among the extras: install it yourself, or leave it out.
"""

import argparse
import collections
import warnings

import numpy as np
from checker_cases import planted_case, right_case

import funcgrad as fg
from funcgrad.testing import GradientError, check_grads


def funcgrad_verdict(case):
    try:
        return check_grads(case.f, (case.x,), modes=case.modes).verdict
    except GradientError as error:
        return "located" if "rule of planted" in str(error) else "wrong"


def jacobian_of(case):
    return np.asarray(fg.jacrev(case.f)(case.x))


def jax_verdict(case):
    """The two checks that `jax.test_util.check_grads` makes at order 1."""
    import jax
    from jax.test_util import check_jvp, check_vjp

    jax.config.update("jax_enable_x64", True)
    jacobian, value = jacobian_of(case), np.asarray(case.f(case.x))

    def f(x):
        return np.asarray(case.f(np.asarray(x)))

    def jvp(primals, tangents):
        return value, np.tensordot(jacobian, tangents[0], case.x.ndim)

    def vjp(x):
        return value, lambda cotangent: (np.tensordot(cotangent, jacobian, value.ndim),)

    try:
        if "fwd" in case.modes:
            check_jvp(f, jvp, (case.x,))
        check_vjp(f, vjp, (case.x,))
    except AssertionError:
        return "wrong"
    return "right"


def torch_verdict(case):
    import torch

    jacobian = jacobian_of(case)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return torch.from_numpy(np.array(case.f(x.detach().numpy().copy())))

        @staticmethod
        def backward(context, cotangent):
            return torch.from_numpy(np.tensordot(cotangent.numpy(), jacobian, cotangent.ndim))

    x = torch.tensor(case.x, requires_grad=True)
    return (
        "right" if torch.autograd.gradcheck(Function.apply, x, raise_exception=False) else "wrong"
    )


CHECKERS = {"funcgrad": funcgrad_verdict, "jax": jax_verdict, "torch": torch_verdict}


def tally(cases, checkers):
    """Counts of `(checker, verdict)`, and of "cases", for each family and for each float width."""
    families, widths = (collections.defaultdict(collections.Counter) for _ in range(2))
    with fg.disable_jit(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for case in cases:
            verdicts = ["cases", *((name, CHECKERS[name](case)) for name in checkers)]
            families[case.family].update(verdicts)
            widths[f"all {case.x.dtype}"].update(verdicts)
    return {**families, **widths, "all": sum(widths.values(), collections.Counter())}


def print_table(title, rows, columns):
    print(f"\n| {title} | Cases | {' | '.join(columns)} |\n|---{'|--:' * (len(columns) + 1)}|")
    for name, counts in rows.items():
        cells = [counts["cases"], *(sum(counts[key] for key in keys) for keys in columns.values())]
        print(f"| {name} | {' | '.join(f'{cell:,}' for cell in cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--right", type=int, default=10_000, help="how many right derivatives")
    parser.add_argument("--planted", type=int, default=1400, help="how many wrong rules")
    parser.add_argument("--checkers", nargs="+", choices=CHECKERS, default=list(CHECKERS))
    options = parser.parse_args()

    rejected = {name: [(name, "wrong"), (name, "located")] for name in options.checkers}
    ours = ["located", "undecided"] if "funcgrad" in options.checkers else []
    details = {f"funcgrad: {verdict}": [("funcgrad", verdict)] for verdict in ours}
    planted = tally(map(planted_case, range(options.planted)), options.checkers)
    print_table("Wrong rules caught", planted, rejected | details)
    details.pop("funcgrad: located", None)
    right = tally(map(right_case, range(options.right)), options.checkers)
    print_table("False alarms", right, rejected | details)


if __name__ == "__main__":
    main()
