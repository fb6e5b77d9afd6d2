import numpy as np
import pytest

import funcgrad as fg
from funcgrad.compiler.loop_ir.nodes import walk
from funcgrad.compiler.loop_ir.tiles import Tiles
from funcgrad.options import Options, current_options, using_options


def test_a_program_has_one_kernel_for_each_set_of_options():
    f, x = fg.jit(lambda x: np.exp(x)), np.ones(1000)
    usual = f.lower(x)
    with using_options(least_tiled_work=100, tile_work=50):
        assert any(isinstance(node, Tiles) for node in walk(f.lower(x).body))
    assert not any(isinstance(node, Tiles) for node in walk(usual.body))
    assert f.lower(x) is usual


def test_changes_nest_and_end_with_their_block():
    with pytest.raises(KeyError), using_options(tile_work=1), using_options(largest_nest=2):
        assert current_options() == Options(tile_work=1, largest_nest=2)
        raise KeyError
    assert current_options() == Options()
