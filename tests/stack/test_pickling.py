"""Transformed functions on their way to other processes."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
import textwrap

import cloudpickle
import numpy as np
import pytest

import funcgrad as fg


@fg.custom_jvp
def rounded(x):
    return np.round(x)


rounded.defjvp(lambda primals, tangents: (rounded(*primals), 3 * tangents[0]))


@fg.jit
@fg.grad
def slope(x):
    return x * rounded(x)


def cube(x):
    return x**3


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    def energy(self, x):
        return self.stiffness * x**2

    @fg.checkpoint
    def doubled(self, x):
        return 2 * self.energy(x)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_an_importable_decorated_function_is_found_again(pickler, protocol):
    for function in (rounded, slope, Spring.doubled):
        assert pickle.loads(pickler.dumps(function, protocol)) is function
        assert copy.deepcopy(function) is function
    assert slope(2.0) == 8


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_bound_methods(pickler):
    forces = fg.jit(fg.grad(Spring(3.0).energy)), fg.grad(Spring(3.0).doubled)
    assert [force(1.0) for force in pickle.loads(pickler.dumps(forces))] == [6, 12]


def test_nothing_compiled_is_pickled():
    function = fg.jit(fg.grad(cube))
    before = pickle.dumps(function)
    assert [function(2.0) for _ in range(3)] == [12] * 3
    assert pickle.dumps(function) == before


def test_a_lambda_takes_its_closure_and_options():
    weights = np.arange(2.0)
    function = fg.jit(fg.grad(lambda n, x: np.sum(weights * x[:n] ** 2), 1), static_argnums=0)
    assert pickle.loads(cloudpickle.dumps(function))(2, np.ones(3)).tolist() == [0, 2, 0]


def test_attributes_travel():
    event = fg.jit(cube)
    event.terminal = True
    assert pickle.loads(pickle.dumps(event)).terminal


def test_a_module_registered_by_value_goes_by_value():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        rebuilt = pickle.loads(cloudpickle.dumps(slope))
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    assert rebuilt is not slope
    assert (rebuilt(2.0), repr(rebuilt)) == (8, "jit(grad(slope))")


SCRIPT = '''
import numpy as np
import funcgrad as fg

@fg.custom_jvp
def rounded(x):
    return np.round(x)

rounded.defjvps(lambda dx, result, x: 3 * dx)

@fg.custom_vjp
def clipped(x):
    return x

clipped.defvjp(lambda x: (clipped(x), None), lambda _, g: (np.clip(g, -1, 1),))

@fg.jit(static_argnames="n")
def power(x, n=3):
    """By recursion."""
    return x * power(x, n - 1) if n else 1.0

class Spring:
    @fg.checkpoint
    def energy(self, x):
        return power(x, 2)

@fg.jit
@fg.grad
def slope(x):
    return rounded(x) + 5 * clipped(x) + power(x) + Spring().energy(x)  # 3 + 1 + 3 x**2 + 2 x
'''


def run_script(folder, code):
    body = textwrap.indent(textwrap.dedent(code), "    ")
    (folder / "script.py").write_text(f"{SCRIPT}\nif __name__ == '__main__':{body}")
    run = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_a_scripts_functions_reach_a_process_that_lacks_them(tmp_path):
    code = """
        import cloudpickle, pathlib, pickle
        assert pickle.loads(pickle.dumps(slope)) is slope
        functions = slope, power, fg.grad(rounded), Spring().energy
        pathlib.Path("functions").write_bytes(cloudpickle.dumps(functions))
    """
    run_script(tmp_path, code)
    functions = pickle.loads((tmp_path / "functions").read_bytes())
    for slope, power, rounding, energy in (functions, pickle.loads(cloudpickle.dumps(functions))):
        assert (slope(2.0), power(2.0), rounding(2.0), energy(3.0)) == (20, 8, 3, 9)
        assert (power.__name__, power.__doc__) == ("power", "By recursion.")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(tmp_path, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {method}")
    code = f"""
        import multiprocessing
        slope(0.0)
        with multiprocessing.get_context("{method}").Pool(1) as pool:
            print(*pool.map(slope, [1.0, 2.0]), *pool.map(fg.grad(power), [1.0, 2.0]))
    """
    assert run_script(tmp_path, code) == "9.0 20.0 3.0 12.0"


def test_joblib(tmp_path):
    code = """
        from joblib import Parallel, delayed
        functions = slope, fg.jit(fg.grad(lambda x: x * rounded(x)))
        print(*Parallel(2)(delayed(function)(2.0) for function in functions))
    """
    assert run_script(tmp_path, code) == "20.0 8.0"
