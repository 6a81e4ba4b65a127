"""The axis of an image's bands, and the values that mark missing data."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastpr._core.images import has_bands_first
from fastpr._core.integers import EXACT_MIXTURE
from fastpr._core.nodata import as_nodata, is_nodata
from fastpr.cluster import approximate_linkage, isodata, kmeans, score_k
from tests import dirty

LOWEST = np.finfo(np.float32).min
NETCDF = np.float32(dirty.NETCDF_FILL)
TAKERS = {
    "kmeans": lambda X, **options: kmeans(X, 3, **options).labels,
    "isodata": lambda X, **options: isodata(X, 3, max_iter=3, **options).labels,
    "tree": lambda X, **options: approximate_linkage(X, 5, **options).leaves,
    "score_k": lambda X, **options: score_k(X, [2], **options).scores["silhouette"],
}


def test_which_shapes_plainly_have_their_bands_first():
    first = [(6, 352, 349), (1, 99, 80), (3, 32, 32), (13, 64, 64), (103, 610, 340), (6, 50, 4000)]
    last = [(352, 349, 6), (2, 500, 6), (145, 145, 200), (86, 83, 224), (10, 20, 200), (9, 9, 999)]
    assert all(map(has_bands_first, [*first, (224, 614, 512)]))
    assert not any(map(has_bands_first, [*last, (100, 200, 224), (0, 99, 99)]))


@pytest.mark.parametrize("name", TAKERS)
@pytest.mark.parametrize("form", [np.asarray, np.ma.masked_invalid, da.from_array])
def test_bands_on_any_axis(rng, name, form):
    image, run = rng.random((20, 24, 3)), TAKERS[name]
    image[3, 5, 1] = -1
    options = {"nodata": -1, "random_state": 0}
    true = np.asarray(run(form(image), **options))
    for axis in 1, -1, 0:
        moved = form(np.moveaxis(image, 2, axis).copy())
        assert_array_equal(np.asarray(run(moved, band_axis=axis, **options)), true)
    with pytest.raises(ValueError, match="band_axis=0"):
        run(moved, **options)


@pytest.mark.parametrize(("shape", "axis"), [((4, 4, 4), 3), ((4, 4, 4), True), ((4, 4), 0)])
def test_a_bad_band_axis_is_refused(shape, axis):
    with pytest.raises(ValueError, match="band_axis"):
        kmeans(np.ones(shape), 1, band_axis=axis)


@pytest.mark.parametrize(
    ("dtype", "nodata", "fill", "neighbour"),
    [
        *(
            (dtype, printed, LOWEST, -3.39e38)
            for dtype in ("f4", ">f4", "f8")
            for printed in (-3.4e38, -3.40282e38, -3.4028234e38, -3.4028235e38, -3.402823466e38)
        ),
        ("f4", -3.40282e38, -3.402823e38, -3.4028e38),
        ("f4", 3.40282e38, -LOWEST, LOWEST),
        ("f8", -1.79769e308, np.finfo(float).min, -1.797e308),
        ("f4", 9.969e36, NETCDF, 9.96e36),
        ("f8", 9.96921e36, NETCDF, 9.9692e36),
        ("f8", 9.96921e36, 9.96921e36, 9.9692e36),
        ("f8", -9999.9, np.float32(-9999.9), -9999.9001),
        ("f8", 1e20, np.float32(1e20), 1.0000001e20),
        ("f8", 999999999, 999999999, 1e9),
        ("f4", -9999, -9999, -9999.001),
        ("f2", -6.55e4, -65504, -65472),
        ("f4", [1e-60, np.nan], np.nan, 0),
        ("i2", [-9999.0, 0.5, 1e9], -9999, 0),
        ("i4", -2.14748e9, -(2**31), 1 - 2**31),
        ("i4", 1.0 - 2**31, 1 - 2**31, -(2**31)),
        ("u4", 4.29497e9, 2**32 - 1, 2**32 - 2),
        ("i8", float(2**63), 2**63 - 1, 2**63 - 2),
        ("i8", 1.7e18, dirty.NANOSECONDS, dirty.NANOSECONDS + 1),
        ("i8", dirty.NANOSECONDS + 1, dirty.NANOSECONDS + 1, dirty.NANOSECONDS),
        (EXACT_MIXTURE, dirty.NANOSECONDS + 1, dirty.NANOSECONDS + 1, dirty.NANOSECONDS),
        ("O", -3.40282e38, float(LOWEST), -3.39e38),
        ("?", 0, False, True),
    ],
)
def test_nodata_matches_the_fill_and_no_neighbour(dtype, nodata, fill, neighbour):
    values = np.array([fill, neighbour], dtype)
    assert is_nodata(values, as_nodata(nodata)).tolist() == [True, False]


def test_a_printed_fill_value_is_left_out():
    found = kmeans(np.float32([[1], [3], [LOWEST]]), 1, nodata=-3.40282e38)
    assert (found.centers.item(), found.labels.tolist()) == (2, [0, 0, -1])
