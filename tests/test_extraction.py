import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastpr.features import PCA, DiscriminantProjection, FeatureSelector, separability
from fastpr.features._forms import DENSITY_FORMS, SCATTER_FORMS
from tests import class_oracles as oracle


@parametrize_with_checks(
    [
        PCA(),
        PCA(1, whiten=True, form="within_class", rank_by="separability"),
        DiscriminantProjection(),
        FeatureSelector(1),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "count"),
    [
        ((200, 7), 3),
        ((200, 7), 0.9),
        ((30, 90), 12),
        ((500, 260), 5),
        ((230, 400), 4),
        ((300, 120), 15),
    ],
)
def test_pca_equals_the_full_svd(rng, shape, count, whiten):
    X = rng.normal(size=shape) * rng.lognormal(size=shape[1]) + 5
    ours = PCA(count, whiten=whiten).fit(X)
    peer = decomposition.PCA(count, whiten=whiten, svd_solver="full").fit(X)
    for name in filter(lambda name: name.endswith("_") and name[0] != "_", vars(peer)):
        assert_allclose(getattr(ours, name), getattr(peer, name), atol=1e-9, err_msg=name)
    assert_allclose(scores := ours.transform(X), peer.transform(X), atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), peer.inverse_transform(scores), atol=1e-8)
    if not whiten:
        assert_allclose(ours.get_covariance(), peer.get_covariance(), atol=1e-8)
        assert_allclose(ours.score_samples(X), peer.score_samples(X))


def test_weights_that_sum_to_one_leave_no_divisor(rng):
    with pytest.raises(ValueError, match="scale them up"):
        PCA().fit(rng.normal(size=(10, 2)), sample_weight=np.full(10, 0.1 + 1e-16))


def test_a_far_float32_mean_costs_no_variance():
    X = (np.tile([[2, 0], [-2, 0], [0, 1], [0, -1]], (25, 1)) + 1e4).astype(np.float32)
    assert_allclose(PCA().fit(X).explained_variance_, [200 / 99, 50 / 99], rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "rank"), [((60, 6), 4), ((12, 40), 11), ((12, 40), 5), ((2, 3), 1)]
)
def test_axes_without_variance_are_orthonormal_and_whiten_to_zero(rng, shape, rank):
    X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) + 3
    pca = PCA(whiten=True).fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(min(shape)), atol=1e-10)
    scores = pca.transform(X)
    assert_allclose(scores.var(axis=0, ddof=1), np.arange(min(shape)) < rank, atol=1e-8)
    assert_allclose(pca.inverse_transform(scores), X)


def test_unlike_units_keep_the_small_axes(rng):
    X = oracle.classes(rng, width=5)[0] * [1e-6, 1e5, 1, 1e-3, 1e2]
    assert_allclose(np.cov(PCA(whiten=True).fit_transform(X).T), np.eye(5), atol=1e-5)


def test_repeated_eigenvalues_are_all_found(rng):
    axes = np.linalg.qr(rng.normal(size=(220, 220)))[0] * np.r_[[3] * 4, np.linspace(2, 1, 216)]
    assert_allclose(PCA(5).fit(np.vstack([axes.T, -axes.T])).singular_values_ ** 2, [18] * 4 + [8])


@pytest.mark.parametrize("shape", [(80, 6), (6, 20)])
def test_the_autocorrelation_form_loses_the_discarded_eigenvalues(rng, shape):
    X = rng.normal(size=shape) + 2
    pca, values = PCA(2, form="autocorrelation").fit(X), np.linalg.eigvalsh(X.T @ X / len(X))[::-1]
    assert_allclose(pca.explained_variance_, values[:2])
    assert_allclose(pca.transform(X), X @ pca.components_.T)
    assert_allclose(
        np.square(X - pca.inverse_transform(pca.transform(X))).sum() / len(X), values[2:].sum()
    )


@pytest.mark.parametrize("rank_by", ["energy", "separability"])
def test_the_within_class_form(rng, rank_by):
    X, y = oracle.classes(rng)
    within, between = oracle.scatters(X, y)
    values, axes = np.linalg.eigh(within)
    keys = values if rank_by == "energy" else np.diag(axes.T @ between @ axes) / values
    found = PCA(3, form="within_class", rank_by=rank_by).fit(X, y).components_
    assert_allclose(abs(found @ axes[:, np.argsort(-keys)[:3]]), np.eye(3), atol=1e-9)


@pytest.mark.parametrize("model", [PCA(2), DiscriminantProjection(), FeatureSelector(2)])
def test_dask_gives_the_same_lazily(rng, model):
    X, y = oracle.classes(rng)
    true, lazy = model.fit_transform(X, y), model.fit_transform(da.from_array(X, (70, 5)), y)
    assert_allclose(lazy.compute(), true, atol=1e-10)


@pytest.mark.parametrize("name", SCATTER_FORMS)
def test_fishers_directions(rng, name):
    (X, y), priors = oracle.classes(rng, n_classes=4), [0.1, 0.2, 0.3, 0.4]
    model = DiscriminantProjection(criterion=name, priors=priors).fit(X[:, [*range(8), 2]], y)
    within, between = oracle.scatters(model.transform(X[:, [*range(8), 2]]), y, priors)
    values = scipy.linalg.eigvalsh(*oracle.scatters(X, y, priors)[::-1])[:-4:-1]
    assert_allclose(within, np.eye(3), atol=1e-10)
    assert_allclose(between, np.diag(values), atol=1e-10)
    assert_allclose(model.eigenvalues_, values)
    assert_allclose(model.score_, oracle.separability(X, y, name, priors))


@pytest.mark.parametrize("name", DENSITY_FORMS)
def test_equal_covariances_need_one_direction_and_equal_means_rank_by_variance(rng, name):
    Z, y, mix = rng.normal(size=(200, 5)), np.repeat([0, 1], 200), rng.normal(size=(5, 5))
    Z = np.linalg.qr(Z - Z.mean(axis=0))[0] * 200**0.5
    X = np.vstack([Z, Z + rng.normal(size=5)]) @ mix
    assert_allclose(DiscriminantProjection(1, name).fit(X, y).score_, separability(X, y, name))
    X = np.vstack([Z, Z * [1.1, 3, 0.9, 0.2, 2]])
    assert_allclose(
        DiscriminantProjection(2, name).fit(X @ mix, y).score_, separability(X[:, [1, 3]], y, name)
    )


@pytest.mark.parametrize("search", ["floating", "tabu"])
@pytest.mark.parametrize("count", [2, 5, 8])
def test_the_candidate_search_beats_fishers_directions(rng, count, search):
    X, y = oracle.classes(rng)
    model = DiscriminantProjection(count, "bhattacharyya", search=search, random_state=0).fit(X, y)
    assert_allclose(model.score_, oracle.separability(model.transform(X), y, "bhattacharyya"))
    assert_allclose(oracle.scatters(model.transform(X), y)[0], np.eye(count), atol=1e-9)
    fisher = DiscriminantProjection().fit_transform(X, y)
    assert model.score_ >= separability(fisher, y, "bhattacharyya") - 1e-12


@pytest.mark.parametrize("name", ["fisher", "divergence"])
def test_more_columns_than_rows_still_separate(rng, name):
    X, y = rng.normal(size=(20, 60)), np.arange(20) % 2
    X[:, 40:] += 2 * y[:, None]
    fresh = rng.normal(size=(20, 60)) + 2 * y[:, None] * (np.arange(60) >= 40)
    assert separability(DiscriminantProjection(1, name).fit(X, y).transform(fresh), y) > 2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (PCA(9), "at most min"),
        (PCA("mle"), "count or a share"),
        (PCA(rank_by="separability"), "needs form"),
        (DiscriminantProjection(3), "at most 2 components"),
        (DiscriminantProjection(criterion="entropy"), "one of"),
    ],
)
def test_bad_parameters(rng, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*oracle.classes(rng))


@pytest.mark.parametrize("shrinkage", [None, 0.1])
@pytest.mark.parametrize("name", ["fisher", "pillai", "wilks"])
@pytest.mark.parametrize("rank", [5, 90])
@pytest.mark.parametrize("oddity", ["none", "separator", "repeats", "constants"])
def test_the_span_of_few_rows_gives_the_general_answer(rng, name, shrinkage, rank, oddity):
    y = np.arange(24) % 4
    X = (rng.normal(size=(24, rank)) + rng.normal(size=(4, rank))[y]) @ rng.normal(size=(rank, 90))
    X = X * 10.0 ** rng.integers(-4, 5, 90) + 100
    X[:, : 60 if oddity == "constants" else 1] = 3
    X[:, 70] = y if oddity == "separator" else X[:, 70]
    X[:8] = X[8:16] if oddity == "repeats" else X[:8]
    found = DiscriminantProjection(None, name, shrinkage=shrinkage).fit(X, y)
    # Weights take the general route.
    general = DiscriminantProjection(None, name, shrinkage=shrinkage).fit(X, y, np.ones(24))
    assert_allclose(abs(found.transform(X)), abs(general.transform(X)), atol=1e-6)
    assert_allclose(found.shrinkage_, general.shrinkage_)
    assert found.score_ == pytest.approx(general.score_)


@pytest.mark.parametrize(("width", "count"), [(3, 3), (9, 1), (30, 6)])
def test_the_likelihood_keeps_the_digits_of_a_small_rest(rng, width, count):
    axes = np.linalg.qr(rng.normal(size=(width, width)))[0]
    X = rng.normal(size=(500, width)) * np.where(np.arange(width) < count, 1, 1e-4) @ axes + 50
    model = PCA(count).fit(X)
    along = (X - model.mean_) @ model.components_.T
    across, noise = X - model.mean_ - along @ model.components_, model.noise_variance_ or 1
    squares = (along**2 / model.explained_variance_).sum(1) + (across**2).sum(1) / noise
    logs = np.log(model.explained_variance_).sum() + (width - count) * np.log(noise)
    assert_allclose(
        model.score_samples(X), -(squares + logs + width * np.log(2 * np.pi)) / 2, atol=1e-8
    )


def test_repeated_wide_rows_need_no_covariance_matrix(rng):
    X, y = rng.normal(size=(6, 200_000))[[0, 1, 2, 3, 4, 5, 0, 1]], np.arange(8) % 2
    scores = DiscriminantProjection().fit_transform(X, y)[:, 0]
    assert len(set(zip(y, scores > 0, strict=True))) == 2


@pytest.mark.parametrize("shape", [(500, 5), (400, 250), (30, 80)])
def test_a_huge_column_leaves_the_noise_variance_its_digits(rng, shape):
    X = rng.normal(size=shape)
    X[:, 0] *= 1e8
    variances = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / (len(X) - 1)
    for count in 1, 2:
        assert PCA(count).fit(X).noise_variance_ == pytest.approx(variances[count:].mean(), 1e-6)


def test_rows_within_the_kept_axes_have_no_likelihood(rng):
    X = rng.normal(size=(3, 9))
    with pytest.raises(ValueError, match="singular"):
        PCA(2).fit(X).score(X)
