import numpy as np
import pytest

from funcgrad.ir.hashing import constant_key


@pytest.mark.parametrize("read_up_to", [0, 100])
def test_different_constants_have_different_keys(read_up_to):
    square = np.arange(4.0).reshape(2, 2)
    constants = [
        *map(np.array, [0.0, -0.0, 0, [0.0]]),
        *(square, square.T, square[::-1], square.ravel(), square.view(np.int64)),
        *(np.broadcast_to(x, (2, 2)) for x in (square[0], square[0, :, None], 0.0)),
    ]
    assert len({constant_key(x, read_up_to) for x in constants}) == len(constants)


def test_copies_share_a_key_if_they_are_read():
    x = np.array([1.0, np.nan, 3.0])
    copy = x.copy()
    assert constant_key(x, 3) == constant_key(copy, 3)
    assert constant_key(x, 2) == constant_key(x[:], 2) != constant_key(copy, 2)


def test_a_repeated_number_is_read_once_however_large():
    first, second = (np.broadcast_to(np.array(2.0), (2**25, 2**25)) for _ in range(2))
    assert constant_key(first) == constant_key(second, 0)
