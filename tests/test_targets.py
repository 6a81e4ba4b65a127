"""The kernels' tests once more: with bounds checks, and on narrower vectors."""

import pytest

from fastpr._core.target import FEATURES

KERNEL_TESTS = [
    "tests/test_core.py",
    "tests/test_distance.py",
    "tests/test_nearest.py",
    "tests/test_kmeans.py",
    "tests/test_isodata.py",
    "tests/test_streams.py",
    "tests/test_linkage.py",
    "tests/test_metrics.py",
    "tests/test_malformed.py",
    "tests/test_moments.py",
    "tests/test_select.py",
    "tests/test_fuzzy.py",
    "tests/test_least_squares.py",
    "tests/test_classify.py",
    "tests/test_hopfield.py",
    "tests/test_perceptron.py",
    "tests/test_mlp.py",
    "tests/test_dirty_trees.py",
    "tests/test_dirty_classes.py",
]
# One metric for each kind of term, and no test that repeats another with more data.
QUICK = (
    "core or ((oracle or every_route) and not scipy and (euclidean or minkowski-options4))"
    " or tile_edges or lowest or lloyd or strategy or seeding or masking or any_shape"
    " or any_tied or few_pairs or silhouette_equals or step_by_step or uint8"
    " or every_shape or whole_numbers or equals_exhaustive or toggles or do_not_wrap"
    " or associator or for_the_screen or relaxes_alike or oracles_steps or marquardt"
    " or (fast_wrappers and floating and tied) or (finite_differences and softmax) or fruit"
    " or (year_of and (neighbours or without_a_matrix or wide_rows)) or near_tie or quickest_form"
    " or (duration_is_found and full)"
)
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"}
# Elsewhere LLVM ignores this feature, so the tiles have ARM's shape in the host's plainest code.
NEON = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+neon"}


@pytest.mark.parametrize(
    ("variables", "register_bytes"),
    [
        pytest.param({"NUMBA_BOUNDSCHECK": 1, "NUMBA_OPT": 1}, None, id="bounds-checked"),
        pytest.param(
            AVX2, 32, id="avx2", marks=pytest.mark.skipif("avx2" not in FEATURES, reason="no AVX2")
        ),
        pytest.param(NEON, 16, id="neon-shape"),
    ],
)
@pytest.mark.cold
def test_the_kernels_on_another_target(python, tmp_path, variables, register_bytes):
    chosen = QUICK if register_bytes else f"{QUICK} or test_malformed"
    code = f"""
        import pytest
        from fastpr._core.target import REGISTER_BYTES
        assert {register_bytes} in (None, REGISTER_BYTES)
        options = ["-qx", "-n0", "-p", "no:cacheprovider", "-k", {chosen!r}]
        raise SystemExit(pytest.main(options + {KERNEL_TESTS}))
    """
    assert " passed" in python(code, NUMBA_CACHE_DIR=tmp_path, **variables)


@pytest.mark.parametrize(
    "access", ["values.load(2, 4)", "values.store(-1, values.load(0, 4))", "values[5]"]
)
def test_bounds_checks_see_vector_accesses(python, access):
    code = f"""
        import numpy as np
        from tests.test_core import as_kernel
        try:
            as_kernel(lambda values: [{access}].clear())(np.zeros(5))
        except IndexError:
            print("caught")
    """
    assert python(code, NUMBA_BOUNDSCHECK=1) == "caught"
