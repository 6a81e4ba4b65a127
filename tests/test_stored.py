"""Fitted models open in a new process, and so do those that each release stored.

`python -m tests.test_stored` writes this version's file. Run it once, for a release.
"""

import inspect
import pickle
import pickletools
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator
from sklearn.exceptions import InconsistentVersionWarning

import fastpr
from fastpr import classify, cluster, features, metrics, neural, regress

STORED = Path(__file__).parent / "stored"
Y = np.arange(24) % 2
X = np.sin(np.arange(72).reshape(24, 3) ** 2) + Y[:, None]
PATTERNS = np.sign(np.sin(np.arange(36).reshape(3, 12) ** 2 + 1))


def fitted():
    """Each object, with the method or attribute that shows what it holds."""
    seed = {"random_state": 0}
    estimators = {
        "predict": [
            cluster.KMeans(2, **seed),
            cluster.ISODATA(2, **seed),
            classify.DecisionRule(rule="neyman_pearson", false_alarm_rate=0.2, cv=2),
            *map(regress.LeastSquaresRegressor, ("linear", "polynomial", "radial", "sigmoidal")),
            neural.RBFRegressor(4, solver="rls", **seed),
            neural.MLPRegressor(3, "maxout", solver="lm", max_iter=3, **seed),
        ],
        "predict_proba": [
            *map(classify.GaussianBayes, ("full", "pooled", "diagonal")),
            classify.KNeighborsClassifier(3, weights="distance"),
            neural.MLPClassifier(3, "prelu", max_iter=3, **seed),
        ],
        "decision_function": [
            classify.PrototypeClassifier(2, **seed),
            classify.LeastSquaresClassifier(),
            neural.Perceptron(max_iter=3, **seed),
            neural.RBFClassifier(4, **seed),
        ],
        "transform": [
            features.PCA(2, whiten=True),
            features.DiscriminantProjection(),
            features.FeatureSelector(2),
            features.Fuzzifier(2),
        ],
        "labels_": [cluster.AgglomerativeClustering()],
    }
    with warnings.catch_warnings(action="ignore"):
        found = [(m.fit(X, Y), use, X[:4]) for use, models in estimators.items() for m in models]
    memories = [neural.Hopfield(rule).fit(PATTERNS) for rule in ("hebb", "projection", "storkey")]
    found += [(memory, "energy", PATTERNS) for memory in memories]
    return [
        *found,
        (neural.HeteroAssociator().fit(PATTERNS, PATTERNS[:, :4]), "recall", PATTERNS),
        (neural.ContinuousHopfield([[0, -1], [-1, 0]], 0.5), "relax", [[0.6, 0.4]]),
        (features.pairwise_separability(X, Y), "table", None),
        (metrics.confusion_report(Y, Y[::-1]), "matrix", None),
    ]


def shown(model, use, rows):
    found = getattr(model, use)
    return found(rows) if callable(found) else found


def as_bytes():
    return pickle.dumps([(*case, shown(*case)) for case in fitted()], protocol=5)


def check(path):
    # scikit-learn's base class warns of its own version, on which no fitted state depends.
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        cases = pickle.loads(path.read_bytes())
    for *case, true in cases:
        assert_allclose(shown(*case), true, rtol=1e-9, atol=1e-12, err_msg=repr(case[0]))
        if hasattr(case[0], "partial_fit"):
            case[0].partial_fit(X, Y)
    return {type(case[0]) for case in cases}


def test_every_estimator_opens_in_a_new_process_and_names_no_private_module(python, tmp_path):
    (path := tmp_path / "models").write_bytes(as_bytes())
    code = f"from tests.test_stored import *; print(len(check(Path({str(path)!r}))))"
    assert int(python(code)) == len(kinds := check(path))
    packages = classify, cluster, features, neural, regress
    public = [getattr(package, name) for package in packages for name in package.__all__]
    assert {
        kind for kind in filter(inspect.isclass, public) if issubclass(kind, BaseEstimator)
    } <= kinds
    words = {str(word) for _, word, _ in pickletools.genops(path.read_bytes())}
    assert not [word for word in words if word.startswith("fastpr") and "._" in word]


@pytest.mark.parametrize("path", sorted(STORED.glob("models-*.pickle")), ids=lambda path: path.stem)
def test_what_a_release_stored_still_gives_its_results(path):
    assert len(check(path)) >= 20


if __name__ == "__main__":
    (STORED / f"models-{fastpr.__version__.rpartition('.')[0]}.pickle").write_bytes(as_bytes())
