"""The origin that keeps large integers' digits."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastpr._core.integers import EXACT_MIXTURE, find_origin, less_origin
from tests.dirty import NANOSECONDS


def column(*values, dtype=np.int64):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, object, EXACT_MIXTURE])
@pytest.mark.parametrize("form", [np.asarray, np.ma.array, lambda X: da.from_array(X, chunks=2)])
def test_differences_are_exact(dtype, form):
    rows = form(np.array([[NANOSECONDS + gap, gap] for gap in (0, 1, 3)], dtype))
    shifted = np.asarray(less_origin(rows, find_origin(rows)))
    assert shifted.dtype == np.float64
    assert_array_equal(shifted - shifted[0], [[0, 0], [1, 1], [3, 3]])


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1))
def test_a_difference_never_wraps(value, origin):
    origin = float(origin)
    found = less_origin(column(value), np.array([origin])).item()
    assert found == pytest.approx(value - int(origin), rel=3e-16, abs=0)


def test_ordinary_columns_have_no_origin():
    assert find_origin(column(1, 2, 2**52)) is None
    assert find_origin(np.full((3, 1), 1e30)) is None
    assert find_origin(np.empty((0, 2), np.int64)) is None


def test_the_origin_serves_the_values_and_not_their_markers():
    times = [NANOSECONDS + gap for gap in (0, 1, 3)]
    assert find_origin(column(*[0] * 9, *times)) == [NANOSECONDS]
    assert find_origin(column(*[-(2**63)] * 9, 0, 1, 3)) is None
    assert find_origin(column(-2, -1, 0, *times), nodata=(-2, -1)) == [NANOSECONDS]
    assert find_origin(np.ma.masked_less(column(-2, -1, 0, *times), 1)) == [NANOSECONDS]
    assert find_origin(column(0, 1, 3, *range(10**18, 6 * 10**18, 10**18))) is None


@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, chunks=7000)])
def test_rare_large_integers_are_found(form):
    rows = np.zeros((50_000, 2), np.int64)
    rows[9001:9004, 1] = NANOSECONDS + np.array([1, 2, 9])
    assert find_origin(form(rows)).tolist() == [0, NANOSECONDS]
    assert find_origin(form(np.ma.masked_equal(rows, 0))).tolist() == [0, NANOSECONDS]
    assert find_origin(form(rows // 2**20)) is None


def test_digits_that_no_origin_keeps_are_refused():
    with pytest.raises(ValueError, match="column 0 of X has integers from 0 to"):
        find_origin(column(0, 1, 3, NANOSECONDS, NANOSECONDS + 1, NANOSECONDS + 3))
