"""What is promised to users, and the errors for options of the wrong kind."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import funcgrad as fg

PARAMETERS = {
    "grad value_and_grad jacfwd jacrev jacobian hessian": "fun argnums has_aux holomorphic",
    "sparse_jacobian sparse_hessian": "fun argnums",
    "vjp linearize": "fun primals has_aux",
    "jvp": "fun primals tangents has_aux",
    "hvp checkpoint trace": "fun",
    "stop_gradient": "x",
    "vmap": "fun in_axes out_axes",
    "jit": "fun static_argnums static_argnames",
    "disable_jit": "disable",
    "clear_cache": "",
    "scan": "f init xs length reverse",
    "fori_loop": "lower upper body_fun init_val",
    "while_loop": "cond_fun body_fun init_val max_steps",
    "cond": "pred true_fun false_fun operands",
    "switch": "index branches operands",
    "custom_jvp custom_vjp": "fun nondiff_argnums nondiff_argnames",
    "custom_root": "f initial_guess solve tangent_solve has_aux",
    "custom_linear_solve": "matvec b solve transpose_solve symmetric has_aux",
    "pure_callback": "callback result_like args vmap_method kwargs",
    "explain": "fun argnums has_aux cotangent",
}


def attributes(value):
    return " ".join(name for name in dir(value) if not name.startswith("_"))


def test_the_names_and_their_parameters():
    expected = {name: words for names, words in PARAMETERS.items() for name in names.split()}
    functions = set(fg.__all__) - {"TracingError", "tree"}
    found = {name: " ".join(inspect.signature(getattr(fg, name)).parameters) for name in functions}
    assert found == expected
    assert fg.tree.__all__ == ["flatten", "leaves", "map", "ravel", "register", "unflatten"]


def test_the_attributes_of_what_transforms_return():
    assert attributes(fg.jit(abs)) == "lower to_numba"
    assert attributes(fg.custom_jvp(abs)) == "defjvp defjvps"
    assert attributes(fg.custom_vjp(abs)) == "defvjp"
    for value in (fg.grad(abs), fg.sparse_jacobian(abs), fg.trace(abs)(1.0)):
        assert attributes(value) == ""


def test_a_graph_is_no_sequence():
    with pytest.raises(TypeError, match="not iterable"):
        list(fg.explain(np.sin)(1.0))


def test_the_other_modules_need_no_import():
    script = "import funcgrad as fg; fg.scipy.linalg.solve, fg.testing.check_grads"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fg.grad(np.sin, "x")(1.0), "argnums takes the position"),
        (lambda: fg.grad(np.sin, np.ones(2))(1.0), "argnums takes the position"),
        (lambda: fg.grad(np.add, True)(1.0, 2.0), "argnums takes the position"),
        (lambda: fg.jit(np.sin, static_argnums="x"), "static_argnums takes the position"),
        (lambda: fg.jit(np.sin, static_argnames=0), "static_argnames takes the name"),
        (lambda: fg.custom_jvp(lambda x: x, nondiff_argnames="size"), "has 'size', but"),
        (lambda: fg.custom_vjp(np.sin).defvjp(np.sin, None), "defvjp takes a function"),
        (lambda: fg.pure_callback(1.0, np.sin), "pure_callback takes a function"),
        (lambda: fg.switch(0, np.sin, np.cos), "branches as one sequence"),
    ],
)
def test_a_bad_option_is_named_with_its_line(call, message):
    with pytest.raises((TypeError, ValueError), match=rf"surface.py:\d+: .*{message}"):
        call()


@pytest.mark.parametrize("option", [{"nondiff_argnums": 1}, {"nondiff_argnames": "slope"}])
def test_one_argument_without_a_derivative_needs_no_tuple(option):
    f = fg.custom_jvp(lambda x, slope: x, **option)
    f.defjvp(lambda slope, xs, dxs: (xs[0], slope * dxs[0]))
    assert fg.grad(f)(1.0, 3.0) == 3
