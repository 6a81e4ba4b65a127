"""Valid calls of every public entry, for tests to spoil. An entry has one for each main route."""

import numpy as np

from fastpr import classify, cluster, distance, features, metrics, neural, regress

MODULES = [classify, cluster, distance, features, metrics, neural, regress]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
# Users get these and do not make them.
RESULTS = {
    *("ApproximateTree", "ClassPairs", "ConfusionReport", "ISODATAResult", "KMeansResult"),
    *("KScores", "ScatterCriteria", "Selection"),
}

y = np.arange(18) % 3
X = np.random.default_rng(0).normal(size=(18, 3)) + y[:, None]
SPINS = np.where(X[:4] > 1, 1.0, -1.0)
LOSS, PRIORS = 1 - np.eye(3), np.array([0.5, 0.25, 0.25])
TREE = np.array([[0, 1, 1, 2], [2, 3, 2, 2], [4, 5, 3, 3], [6, 7, 4, 5]], float)

# What a parameter of this name gets, unless its entry says otherwise.
USUAL = {
    **dict.fromkeys(["X", "XA", "XB"], X),
    **dict.fromkeys(["y", "labels", "y_true", "y_pred"], y),
    **dict.fromkeys(["patterns", "cues", "states", "outputs"], SPINS),
    "sample_weight": 1.0 + np.arange(18) % 2,
    "classes": np.arange(3),
    "n_clusters": 3,
    "random_state": 0,
    "Z": TREE,
    "coefs": [np.ones((3, 4)), np.ones((4, 3))],
    "intercepts": [np.ones(4), np.ones(3)],
}
UNWEIGHTED = {"sample_weight": None}
NETWORK = {"hidden_layer_sizes": (4,), "max_iter": 3}
NETWORKS = [
    NETWORK,
    NETWORK | {"solver": "sgd", "early_stopping": True, "validation_fraction": 0.3},
    NETWORK | {"solver": "lbfgs", "activation": "tanh"},
    NETWORK | {"solver": "lm", "activation": "tanh"},
    NETWORK | {"solver": "gdx", "activation": "tanh"},
]
MACHINES = [
    {},
    {"basis": "polynomial", "degree": 2},
    {"basis": "radial", "n_units": 4, "width": 1.0},
    {"basis": "sigmoidal", "n_units": 4},
]
RBFS = [{"n_centers": 4}, {"centers": X[:4], "solver": "lms"}, {"n_centers": 4, "solver": "rls"}]
METRICS = [
    {},
    {"metric": "cosine"},
    {"metric": "minkowski", "p": 3, "w": PRIORS},
    {"metric": "seuclidean", "V": PRIORS},
    {"metric": "mahalanobis", "VI": np.eye(3)},
    {"metric": "mahalanobis"},
]
SEARCHES = [
    {"search": "floating", "beyond": 1, "include": [0], "exclude": [1]},
    {"search": "branch_and_bound", "criterion": "bhattacharyya", "priors": PRIORS},
    {"search": "exhaustive", "criterion": "chernoff", "s": 0.3, "ridge": 0.01},
    {"search": "plus_minus", "plus": 2, "minus": 1},
    {"search": "genetic", "max_iter": 2, "population": 4, "mutation": 0.5},
    {"search": "annealing", "max_iter": 2, "chains": 2, "temperature": 1.0, "cooling": 0.5},
    {"search": "tabu", "max_iter": 2, "tenure": 1},
    {"criterion": classify.GaussianBayes("pooled"), "cv": 2} | UNWEIGHTED,
]

ENTRIES = {
    "cdist": [*METRICS, {"out": np.empty((18, 18))}],
    "pdist": [*METRICS, {"out": np.empty(153)}],
    "nearest": [{"k": 2}, {"queries": X[:5], "metric": "cosine"}],
    "kmeans": [{"refine": True}, {"init": X[:3]}, {"metric": "cosine"}],
    "isodata": [{}, {"init": X[:3], "min_size": 2, "split_std": 0.5, "merge_distance": 1.0}],
    "linkage": [
        {"y": X} | UNWEIGHTED,
        {"y": X, "method": "ward"},
        {"y": X, "method": "flexible", "beta": -0.25} | UNWEIGHTED,
        {"y": np.arange(1.0, 11), "method": "average"} | UNWEIGHTED,
    ],
    "approximate_linkage": [{"n_summaries": 5}],
    "cut": [{}, {"n_clusters": None, "height": 2.5}],
    "score_k": [{"k": [2, 3]}],
    "KMeans": [{}, {"init": X[:3], "metric": "cosine"}],
    "ISODATA": [{}],
    "AgglomerativeClustering": [
        {},
        {"n_clusters": None, "distance_threshold": 1.0, "height": 2.0, "linkage": "average"},
    ],
    "calinski_harabasz_score": [{}],
    "davies_bouldin_score": [{}],
    "scatter_criteria": [{}],
    "sum_of_squares": [{}],
    "silhouette_samples": [{}, {"X": abs(X[:, :1] - X[:, 0]), "metric": "precomputed"}],
    "silhouette_score": [{}, {"sample_size": 12}],
    "confusion_report": [
        {"labels": None},
        {"labels": np.arange(3), "loss": LOSS, "reject_cost": 0.5, "reject_label": -1},
    ],
    "PCA": [{}, {"n_components": 2, "whiten": True}, {"form": "within_class"}],
    "DiscriminantProjection": [{}, {"n_components": 2, "criterion": "divergence"}],
    "FeatureSelector": [{}, {"n_features": 2, "search": "tabu", "search_params": {"max_iter": 2}}],
    "Fuzzifier": [{}, {"n_sets": 2, "set_names": ["low", "high"], "clip": False}],
    "error_bounds": [{"priors": PRIORS, "ridge": 0.01}],
    "fuzzy_index": [{}],
    "pairwise_separability": [{}, {"criterion": "chernoff", "s": 0.3}],
    "separability": [{"priors": PRIORS}, {"criterion": "entropy"}, {"criterion": "scatter_ratio"}],
    "select": [{"n_features": 2} | search for search in SEARCHES],
    "DecisionRule": [
        {},
        {"rule": "minimum_risk", "loss": LOSS, "reject": 0.4, "reject_label": -1},
        {"reject_rate": 0.2, "reject_label": -1, "cv": 2},
        {"rule": "neyman_pearson", "false_alarm_rate": 0.3, "y": y % 2, "cv": 2},
        {"rule": "minimax", "y": y % 2, "cv": 2},
    ],
    "GaussianBayes": [{}, {"covariance": "pooled", "priors": PRIORS}, {"covariance": "diagonal"}],
    "KNeighborsClassifier": [{}, {"weights": "distance", "n_neighbors": 2}],
    "PrototypeClassifier": [{}, {"n_prototypes": [2, 1, 2]}],
    "LeastSquaresClassifier": MACHINES,
    "LeastSquaresRegressor": MACHINES,
    "ContinuousHopfield": [{"weights": -LOSS, "states": (SPINS + 2) / 4, "max_steps": 50}],
    "HeteroAssociator": [{"inputs": SPINS}, {"inputs": SPINS, "rule": "projection"}],
    "Hopfield": [
        {"weights": -LOSS} | route
        for route in ({}, {"rule": "projection", "update": "sync"}, {"temperature": 0.5})
    ],
    "MLPClassifier": NETWORKS,
    "MLPRegressor": [network | {"y": X} for network in NETWORKS],
    "Perceptron": [
        {"max_iter": 5, "coef_init": np.eye(3), "intercept_init": PRIORS},
        {"max_iter": 5, "rule": "batch", "predict_with": "best"},
    ],
    "RBFClassifier": RBFS,
    "RBFRegressor": RBFS,
}

TRANSFORMS = "fit_transform transform get_feature_names_out"
CENTRES = f"{TRANSFORMS} fit_predict predict score"
# The methods of what an entry makes, besides `fit`.
METHODS = {
    "approximate_linkage": "cut",
    "KMeans": CENTRES,
    "ISODATA": CENTRES,
    "AgglomerativeClustering": "fit_predict cut",
    "PCA": f"{TRANSFORMS} inverse_transform get_covariance score score_samples",
    "DiscriminantProjection": TRANSFORMS,
    "FeatureSelector": f"{TRANSFORMS} inverse_transform get_support",
    "Fuzzifier": TRANSFORMS,
    "DecisionRule": "predict score predict_proba",
    "GaussianBayes": "predict score partial_fit predict_proba predict_log_proba decision_function",
    "KNeighborsClassifier": "predict score predict_proba kneighbors",
    "PrototypeClassifier": "predict score decision_function",
    "LeastSquaresClassifier": "predict score expand outputs decision_function",
    "LeastSquaresRegressor": "predict score expand",
    "ContinuousHopfield": "energy relax",
    "HeteroAssociator": "recall",
    "Hopfield": "energy recall set_weights",
    "MLPClassifier": "predict score partial_fit outputs predict_proba predict_log_proba "
    "set_weights",
    "MLPRegressor": "predict score partial_fit outputs set_weights",
    "Perceptron": "predict score partial_fit decision_function",
    "RBFClassifier": "predict score partial_fit expand outputs decision_function",
    "RBFRegressor": "predict score partial_fit expand",
}
# Fitted attributes that users assign.
ASSIGNED = [
    *("cluster_centers_", "coef_", "coefs_", "components_", "intercept_", "intercepts_"),
    *("prototypes_", "weights_"),
]
