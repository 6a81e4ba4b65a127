"""The engine's parts, one at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastpr._core import memory
from fastpr._core.blocks import RowBlocks
from fastpr._core.checks import as_floats, extent_of, frozen, storage_type
from fastpr._core.jit import Kernel
from fastpr._core.kdtree import LEAF_ROWS, build_tree
from fastpr._core.launch import scratch
from fastpr._core.moments import column_scatter
from fastpr._core.points import Points
from fastpr._core.screen import CodePanel, encode, frame_for, score_limit
from fastpr._core.simd import F32, F64, loop, strips, traced
from fastpr._core.target import COLUMNS, PANEL_32
from fastpr._core.vmath import exp, exp2, expm1, log, log2, tanh
from tests import oracles


def as_kernel(function):
    """A callable that runs traced code once."""
    code = traced()(function)

    def run(job, args):
        for _ in job:
            code(*args)

    compiled = Kernel(run)
    return lambda *args: compiled(1, 0, args)


@pytest.mark.parametrize("cost", [0, 1e6, 1e12])
def test_every_task_runs_once(cost):
    def count(job, runs):
        for task in job:
            runs[task] += 1

    runs = np.zeros(1001, int)
    Kernel(count)(len(runs), cost, runs)
    assert (runs == 1).all()


def test_scratch_that_cannot_be_had_is_an_error():
    def greedy(job, size, out):
        work = scratch(job, size, np.uint8)
        for task in job:
            work[task] = 1
            out[task] = work[out[task]]

    with pytest.raises(MemoryError):
        Kernel(greedy)(2, 1e6, 2**60, np.zeros(2, int))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("function", "true"), [(log2, np.log2), (exp2, np.exp2)])
def test_vector_maths(rng, function, true, dtype):
    @as_kernel
    def apply(values, out):
        for at, mask in strips(values.size, 8):
            out.store(at, function(values.load(at, 8, mask)), mask)

    info = np.finfo(dtype)
    exponents = np.append(rng.uniform(info.minexp, info.maxexp - 1, 9999), rng.normal(size=9999))
    values = (exponents if function is exp2 else 2**exponents).astype(dtype)
    out = np.empty_like(values)
    apply(values, out)
    assert_allclose(out, true(values.astype(float)), rtol=6 * info.eps)


@as_kernel
def _screen_bounds(frame, codes, squares, low, high, slack):
    panel = CodePanel(codes, 0, codes.shape[1])
    for first in loop(0, PANEL_32, COLUMNS):
        for column, score in enumerate(panel.scores(codes, first)):
            at = (first + column) * PANEL_32
            for out, bound in zip(
                (low, high), panel.distance_range(score, frame.error.astype(F32)), strict=True
            ):
                out.store(at, bound)
            limit = score_limit(squares.load(at, PANEL_32), panel.norms, frame)
            slack.store(at, limit.astype(F64) - score)


@given(
    st.sampled_from([1, 2, 3, 16, 51, 784]),
    st.sampled_from([0, 1, 30]),
    st.sampled_from([1, 1e-3, 1e-7]),
    st.integers(0, 1000),
)
def test_the_screens_bounds_hold(d, decades, closeness, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(PANEL_32, d)) * 10 ** rng.uniform(-decades, decades, (PANEL_32, 1))
    X[1::2] = X[::2] * (1 + closeness * rng.normal(size=X[::2].shape))
    points, true = Points(frozen(X)), oracles.distances(X, X)
    frame = frame_for(points.central_row(), abs(X).max())
    low, high, slack = np.empty((3, PANEL_32, PANEL_32))
    _screen_bounds(frame, encode(points, frame), true**2, low, high, slack)
    assert (low <= true * frame.unit).all()
    assert (true * frame.unit <= high).all()
    assert (slack >= 0).all()
    assert np.median(high - low) < 0.01 * true.max() * frame.unit


@given(st.integers(1, 2000), st.integers(1, 4), st.sampled_from([1, 3, 10**6]))
def test_the_tree_is_a_balanced_partition(n, d, levels):
    X = np.random.default_rng(n).integers(levels, size=(n, d)) * 1.0
    tree = build_tree(X)
    assert_array_equal(np.sort(tree.rows), np.arange(n))
    assert_array_equal(tree.points, X[tree.rows])
    for level in range(tree.depth + 1):
        edges = np.arange(2**level + 1) * n >> level
        nodes = slice(2**level, 2 ** (level + 1))
        assert_array_equal(tree.boxes[nodes, 0], np.minimum.reduceat(tree.points, edges[:-1]))
        assert_array_equal(tree.boxes[nodes, 1], np.maximum.reduceat(tree.points, edges[:-1]))
        assert_array_equal(tree.first_rows[nodes], np.minimum.reduceat(tree.rows, edges[:-1]))
    assert np.diff(edges).max() <= LEAF_ROWS
    for node in range(1, 2**tree.depth):
        axis = tree.axes[node]
        assert (
            tree.boxes[2 * node, 1, axis] <= tree.splits[node] <= tree.boxes[2 * node + 1, 0, axis]
        )


@pytest.mark.parametrize(("n", "d"), [(2, 1), (9000, 3), (100, 37)])
def test_moments_are_centred(rng, n, d):
    X = rng.integers(100, size=(n, d)) * 1.0
    assert_allclose(
        column_scatter([RowBlocks(Points(frozen(X + 1e15)))]), X.var(axis=0) * n, rtol=1e-12
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [3, 33, 300_001])
def test_the_extent(n, dtype):
    X = np.zeros((n, 1), dtype)
    assert extent_of(frozen(X)) == (0, np.inf, False)
    X[0], X[-1] = 0.25, -8
    assert extent_of(frozen(X)) == (8, 0.25, True)
    X[-1] = np.nan
    assert np.isnan(extent_of(frozen(X)).largest)


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "pod" / "job").mkdir(parents=True)
    (tmp_path / "pod" / "memory.max").write_text("123456789\n")
    (tmp_path / "pod" / "job" / "memory.max").write_text("max\n")
    (tmp_path / "membership").write_text("0::/pod/job\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    assert memory.usable_bytes() == 123456789


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [exp, expm1, log, tanh])
def test_vector_maths_is_within_four_ulps_everywhere(rng, function, dtype):
    def apply(values, out):
        for at, mask in strips(values.size, 16):
            out.store(at, function(values.load(at, 16, mask)), mask)

    any_bits = np.frombuffer(rng.bytes(800_000), dtype)
    near = rng.normal(size=(4, 20_000)) * [[0.1], [1], [40], [400]]
    x = np.concatenate([any_bits[~np.isnan(any_bits)], *near, 1 + near[0] / 99], dtype=dtype)
    x = np.append(
        x, np.array([0, np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal], dtype)
    )
    x = np.minimum(x, 80) if function is expm1 else x
    as_kernel(apply)(x, found := np.empty_like(x))
    with np.errstate(all="ignore"):
        true = getattr(np, function.__name__)(x.astype(np.longdouble))
        rounded = true.astype(dtype)
    finite = np.isfinite(rounded)
    assert_array_equal(found[~finite], rounded[~finite])
    assert (np.abs(found[finite] - true[finite]) <= 4 * np.spacing(np.abs(rounded[finite]))).all()


@pytest.mark.parametrize("dtype", ["i8", "i4", "u1", ">i8", "u8"])
def test_long_integer_tables_convert_as_numpy_does(rng, dtype):
    limits = np.iinfo(dtype)
    native = np.dtype(dtype).newbyteorder("=")
    X = rng.integers(limits.min, limits.max, (4001, 37), native, endpoint=True).astype(dtype)
    found = as_floats(X, storage_type(X), "X")
    assert found.dtype == storage_type(X)
    assert np.array_equal(found, X.astype(found.dtype))
