"""fastpr is repeatable, and a good guest among threads, forks and other libraries."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import threadpoolctl

import fastpr
from fastpr._core.threads import _blas, serial_blas
from fastpr.classify import GaussianBayes, LeastSquaresClassifier
from fastpr.cluster import isodata, kmeans, linkage
from fastpr.distance import cdist, nearest, pdist
from fastpr.features import PCA, select
from fastpr.metrics import scatter_criteria, silhouette_samples
from fastpr.neural import MLPClassifier

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork or CPU affinity")
layers = pytest.mark.parametrize("layer", ["default", "workqueue"])
JOB = """
import numpy as np
X = np.random.default_rng(0).normal(size=(20_000, 16))
def job(_=None):
    import fastpr
    return fastpr.cluster.kmeans(X, 30, max_iter=5, random_state=0).centers.tobytes()
"""


def fingerprint(seed=0):
    rng = np.random.default_rng(seed)
    small, X = rng.normal(size=(3000, 3)).astype(np.float32), rng.normal(size=(20_000, 24))
    fits = (
        kmeans(small, 5, random_state=0),
        kmeans(X, 140, sample_weight=X[:, 0] ** 2, max_iter=9, random_state=0),
    )
    parts = [part for fit in fits for part in (fit.centers, fit.labels, fit.inertia)]
    parts += [cdist(X[:500], X[:900], "mahalanobis"), pdist(X[:900], "seuclidean")]
    parts += [*nearest(X, X[:300], 3), *nearest(small, k=3)]
    grid = rng.integers(40, size=(9000, 3))
    for method in "single", "average", "ward", "centroid":
        parts += [linkage(grid, method), linkage(X[:5000].round(), method)]
    parts += [linkage(X[:12_000], "median"), linkage(X[:1500], "complete", max_memory=4e6)]
    parts += [silhouette_samples(X[:3000], grid[:3000, 0]), scatter_criteria(X, X[:, 0] > 0).within]
    parts += [
        isodata(X, random_state=0, max_iter=6).centers,
        kmeans(small, 9, refine=True, random_state=0).centers,
    ]
    parts.append(kmeans(rng.normal(size=(150_000, 2)), 4, random_state=0, max_iter=5).centers)
    y = (X[:, 0] + X[:, 1] ** 2 > 1).astype(int) + (X[:, 2] > 1)
    parts += [PCA(5).fit_transform(X), PCA(5).fit_transform(X.reshape(400, -1))]
    parts.append(select(X, y, 12, "divergence", "branch_and_bound").history["score"])
    parts += [GaussianBayes().fit(X, y).predict_proba(X), LeastSquaresClassifier().fit(X, y).coef_]
    parts.append(MLPClassifier(random_state=0).partial_fit(X, y, [0, 1, 2]).coefs_)
    return joblib.hash(parts)


def test_the_same_bits_on_any_number_of_threads(python):
    with fastpr.threads(1), threadpoolctl.threadpool_limits(1):
        serial = fingerprint()
    code = """
        import os
        os.sched_getaffinity = lambda _: range(5)
        from tests.test_guest import fingerprint
        print(fingerprint())
    """
    assert serial == fingerprint() == python(code, NUMBA_NUM_THREADS=5, OMP_WAIT_POLICY="passive")


@layers
def test_many_python_threads_at_once(python, layer):
    code = f"""{JOB}
from concurrent.futures import ThreadPoolExecutor
print(set(ThreadPoolExecutor(6).map(job, range(24))) == {{job()}})
"""
    assert python(code, NUMBA_THREADING_LAYER=layer) == "True"


@linux
@layers
@pytest.mark.parametrize(
    "parent",
    [
        "job()",
        # The pool is started by other code, before fastpr is even imported.
        "import numba; numba.njit(parallel=True)(lambda x: x.sum())(X)",
    ],
)
def test_forked_children(python, layer, parent):
    code = f"""{JOB}
import multiprocessing
{parent}
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(set(pool.map_async(job, range(4)).get(200)) == {{job()}})
"""
    assert python(code, NUMBA_THREADING_LAYER=layer) == "True"


def test_under_joblib(python):
    code = f"""{JOB}
from joblib import Parallel, delayed
print(set(Parallel(2)(delayed(job)() for _ in range(4))) == {{job()}})
"""
    assert python(code) == "True"


def test_no_global_setting_changes(python):
    code = f"""{JOB}
import multiprocessing, os, signal, warnings
import fastpr, numba, threadpoolctl
blas = threadpoolctl.ThreadpoolController()
def settings():
    return (
        multiprocessing.get_start_method(allow_none=True), dict(os.environ), np.geterr(),
        np.random.get_state()[1].tolist(), signal.getsignal(signal.SIGINT),
        blas.info(),
    )
before = settings()
job(), fastpr.distance.pdist(X[:99], "mahalanobis")
assert settings() == before
threads = numba.get_num_threads()
with fastpr.threads(1):
    job()
print(numba.get_num_threads() == threads)
"""
    assert python(code) == "True"


@pytest.mark.parametrize(
    ("variables", "setup", "expected"),
    [
        ({"NUMBA_NUM_THREADS": 1}, "", 1),
        ({"OMP_NUM_THREADS": "1,4"}, "", 1),
        ({"OMP_NUM_THREADS": 1, "NUMBA_NUM_THREADS": 2}, "", 2),
        ({"NUMBA_NUM_THREADS": 2}, "context = fastpr.threads(1); context.__enter__()", 1),
        ({"NUMBA_NUM_THREADS": 2}, "numba.set_num_threads(1)", 1),
        ({"NUMBA_NUM_THREADS": 2}, "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 1),
    ],
)
@linux
def test_thread_limits_are_honoured(python, variables, setup, expected):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    code = f"""
        import ctypes, os, fastpr, numba, numpy as np
        libc = ctypes.CDLL(None)
        thread_id, sleep = libc.pthread_self, libc.usleep
        thread_id.argtypes, thread_id.restype, sleep.argtypes = [], ctypes.c_int64, [ctypes.c_int64]
        metric = numba.njit(lambda a, b: sleep(50) * 0 + thread_id())
        {setup}
        print(len(np.unique(fastpr.distance.pdist(np.eye(120), metric))))
    """
    unset = {"NUMBA_NUM_THREADS": None, "OMP_NUM_THREADS": None}
    assert python(code, **unset | variables) == str(expected)


def test_the_blas_limit_holds_and_is_restored():
    def counts():
        return [pool["num_threads"] for pool in _blas().info()]

    def hold(_):
        with serial_blas(), serial_blas():
            np.linalg.eigh(np.eye(50))
            return set(counts())

    before = counts()
    assert set().union(*ThreadPoolExecutor(4).map(hold, range(40))) <= {1}
    with pytest.raises(ValueError, match="singular"):
        pdist(np.ones((9, 2)), "mahalanobis")
    assert counts() == before


@linux
@pytest.mark.parametrize(
    "call",
    [
        "fastpr.cluster.kmeans(X, len(X) // 10, init=X[::10], max_iter=10**6, tol=0)",
        "fastpr.distance.nearest(X, metric='minkowski', p=3)",
        "fastpr.cluster.linkage(X, 'ward')",
        "fastpr.cluster.linkage(X[:, :2], 'average')",
        "fastpr.metrics.silhouette_score(X, X[:, 0] > 0.5)",
        "fastpr.neural.MLPRegressor(solver='gda', max_iter=len(X) // 500).fit(X, X[:, 0])",
        "fastpr.features.select(Z := X.reshape(-1, 20 if len(X) < 9999 else 200)[:2000], "
        "np.arange(2000) % 9, Z.shape[1] // 3, search='branch_and_bound')",
    ],
)
def test_ctrl_c_interrupts_long_work(python, call):
    """The work would take many minutes. The time limit only catches an interrupt that is lost."""
    code = f"""
        import os, signal, threading, fastpr, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).random((1000, 40))
        {call}
        X = np.random.default_rng(0).random((2_000_000, 40))
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(code, timeout=60) == "interrupted"


def test_imports_are_lazy_and_every_name_resolves(python):
    code = """
        import sys, fastpr, fastpr.cluster, fastpr.distance, fastpr.metrics, fastpr.plot
        import fastpr.classify, fastpr.features, fastpr.neural, fastpr.regress
        assert not {"numba", "sklearn", "matplotlib"} & set(sys.modules)
        fastpr.features.select([[0], [1], [5], [7]], [0, 0, 1, 1], 1)
        fastpr.cluster.kmeans([[0], [1]], 2), fastpr.distance.nearest([[0], [1]])
        labels = fastpr.cluster.cut(fastpr.cluster.linkage([1, 5, 4]), 2)
        fastpr.metrics.silhouette_score([[0], [1], [5]], labels)
        assert "sklearn" not in sys.modules
        for package in fastpr, fastpr.cluster, fastpr.distance, fastpr.metrics, fastpr.plot:
            assert all(getattr(package, name) and name in dir(package) for name in package.__all__)
        print(hasattr(fastpr, "nothing"))
    """
    assert python(code) == "False"
