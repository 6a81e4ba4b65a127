"""The one list of cases, which asv tracks and the race runs against the peers."""

from typing import NamedTuple

from benchmarks.class_jobs import Bayes, Classify, Confusion, Regress, Wrapper
from benchmarks.command_jobs import Command
from benchmarks.datasets import describe, load, load_labelled
from benchmarks.dirty_jobs import Dirty
from benchmarks.feature_jobs import (
    Components,
    Discriminants,
    Fuzzify,
    FuzzyIndex,
    Select,
    Separability,
)
from benchmarks.jobs import Cdist, Fit, Lloyd, Nearest, Pdist, Predict
from benchmarks.memory_jobs import Memory, Salesman
from benchmarks.network_jobs import Adam, Descent, Marquardt
from benchmarks.scale_jobs import Isodata, Refine, Stored
from benchmarks.tree_jobs import Linkage, Score
from benchmarks.unit_jobs import Perceptrons, RadialNetwork


class Case(NamedTuple):
    job: object
    source: str | tuple[int, int]
    dtype: str
    goal: float = 2  # the fastest peer's time over fastpr's

    def data(self):
        is_labelled = getattr(self.job, "is_labelled", False)
        return (load_labelled if is_labelled else load)(self.source, self.dtype)

    def input_name(self):
        return f"{describe(self.source)}, {self.dtype}"


F32, F64 = "float32", "float64"
CASES = {
    "lloyd-skin": Case(Lloyd(64), "skin", F32, 5),
    "lloyd-cities": Case(Lloyd(1000), "cities", F64, 5),
    "lloyd-letter": Case(Lloyd(100), "letter", F64, 3),
    "lloyd-100kx16": Case(Lloyd(256), (100_000, 16), F32),
    "lloyd-1Mx16": Case(Lloyd(256), (1_000_000, 16), F32, 3),
    "lloyd-glove50": Case(Lloyd(256), "glove50", F32, 3),
    "lloyd-fashion": Case(Lloyd(256), "fashion", F32, 3),
    "lloyd-200kx128": Case(Lloyd(1024), (200_000, 128), F32),
    "lloyd-1Mx128": Case(Lloyd(10), (1_000_000, 128), F32),
    "lloyd-1Mx5": Case(Lloyd(5), (1_000_000, 5), F32),
    "lloyd-2000x8": Case(Lloyd(8), (2000, 8), F64, 3),
    "fit-cities": Case(Fit(1000), "cities", F64, 5),
    "fit-glove50": Case(Fit(256), "glove50", F32, 5),
    "fit-fashion": Case(Fit(100), "fashion", F32, 5),
    "fit-mfeat": Case(Fit(10), "mfeat", F64),
    "fit-150x4": Case(Fit(3), (150, 4), F64),
    **{
        f"refine-{name}": Case(Refine(100), name, F32 if name == "glove50" else F64, 1)
        for name in ("birch1", "cities", "skin", "letter", "glove50")
    },
    "isodata-1Mx6": Case(Isodata(16), (1_000_000, 6), F32, 0.67),
    "isodata-glove50": Case(Isodata(64), "glove50", F32, 0.67),
    "stored-memmap": Case(Stored(32, "a memmap"), (4_000_000, 64), F32, 0.5),
    "stored-dask": Case(Stored(64, "Dask"), (2_000_000, 32), F32),
    "predict-1": Case(Predict(100, 1), "letter", F64, 3),
    "predict-1-fashion": Case(Predict(256, 1), "fashion", F32, 3),
    "predict-1Mx3": Case(Predict(8, 1_000_000), (1_000_000, 3), F32),
    "predict-glove50": Case(Predict(256, 60_000), "glove50", F32),
    "cdist-letter": Case(Cdist(6000), "letter", F64, 3),
    "cdist-128": Case(Cdist(4000), (8000, 128), F32),
    "cdist-fashion": Case(Cdist(4000), "fashion", F32),
    "cdist-784": Case(Cdist(4000), (8000, 784), F32),
    "cdist-cosine": Case(Cdist(6000, "cosine"), "glove50", F32),
    "cdist-cityblock-64": Case(Cdist(4000, "cityblock"), (8000, 128), F64, 5),
    "cdist-cityblock-32": Case(Cdist(4000, "cityblock"), (8000, 128), F32),
    "cdist-chebyshev": Case(Cdist(3000, "chebyshev"), "satimage", F64, 5),
    "cdist-minkowski": Case(Cdist(2000, "minkowski", {"p": 2.5}), "satimage", F64, 10),
    "cdist-mahalanobis": Case(Cdist(2000, "mahalanobis"), "satimage", F64, 100),
    "cdist-correlation": Case(Cdist(2000, "correlation"), "optdigits", F64),
    "cdist-hamming": Case(Cdist(4000, "hamming"), "mushroom", F64),
    "cdist-tiny": Case(Cdist(20), "letter", F64),
    "pdist-pendigits": Case(Pdist(10_000), "pendigits", F64),
    "nearest-glove50": Case(Nearest(10_000), "glove50", F32),
    "nearest-fashion": Case(Nearest(5000), "fashion", F32),
    "nearest-cities": Case(Nearest(100_000), "cities", F64),
    "nearest-letter": Case(Nearest(4000, 5), "letter", F64),
    "nearest-cityblock": Case(Nearest(2000, 10, "cityblock"), "glove50", F32),
    "linkage-ward-cities": Case(Linkage("ward", 50_000), "cities", F64, 100),
    "linkage-ward-glove50": Case(Linkage("ward", 20_000), "glove50", F64, 15),
    "linkage-ward-fashion": Case(Linkage("ward", 8000), "fashion", F64, 20),
    "linkage-ward-1Mx3": Case(Linkage("ward", against="single"), (1_000_000, 3), F64, 0.67),
    "linkage-ward-photo": Case(Linkage("ward", against="single"), "photo", F64, 0.5),
    "linkage-ward-150x4": Case(Linkage("ward"), (150, 4), F64),
    "linkage-ward-mfeat": Case(Linkage("ward"), "mfeat", F64),
    **{
        f"linkage-{method}-glove50": Case(Linkage(method, 20_000), "glove50", F64, goal)
        for method, goal in {
            "average": 6,
            "complete": 6,
            "weighted": 6,
            "centroid": 5,
            "median": 5,
            "single": 5,
        }.items()
    },
    "linkage-single-1Mx3": Case(Linkage("single"), (1_000_000, 3), F64),
    "linkage-flexible": Case(Linkage("flexible", 20_000, against="average"), "glove50", F64, 3),
    "linkage-flexible-average": Case(
        Linkage("flexible_average", 20_000, against="average"), "glove50", F64, 3
    ),
    "linkage-precomputed": Case(Linkage("average", 20_000, precomputed=True), "glove50", F64, 3),
    **{
        f"linkage-{method}-200kx2": Case(
            Linkage(method, max_memory=1e9, against="single"), (200_000, 2), F64, 0.0067
        )
        for method in ("average", "complete")
    },
    "score-silhouette": Case(Score("silhouette_score", 26), "letter", F64, 8),
    "score-calinski": Case(Score("calinski_harabasz_score", 50), (1_000_000, 16), F64),
    "score-davies": Case(Score("davies_bouldin_score", 50), (1_000_000, 16), F64),
    "pca-1Mx32": Case(Components(8), (1_000_000, 32), F64),
    "pca-150x4": Case(Components(2), (150, 4), F64),
    "pca-fashion": Case(Components(50), "fashion", F32),
    "pca-60kx784": Case(Components(50), (60_000, 784), F32),
    "pca-mfeat": Case(Components(8), "mfeat", F64),
    "pca-200x20k": Case(Components(10), (200, 20_000), F64, 1),
    "pca-2000x5000": Case(Components(10), (2000, 5000), F64, 1),
    "discriminants-letter": Case(Discriminants(), "letter", F64),
    "separability-1Mx32": Case(Separability(), (1_000_000, 32), F64, 5),
    "separability-3000x20": Case(Separability(), (3000, 20), F64, 5),
    "separability-150x4": Case(Separability(), (150, 4), F64, 5),
    "select-forward-3000x20": Case(Select(8, "fisher", "forward"), (3000, 20), F64, 5),
    "select-forward-150x4": Case(Select(2, "fisher", "forward"), (150, 4), F64, 5),
    "select-forward-mfeat": Case(Select(50, "fisher", "forward"), "mfeat", F64, 5),
    "select-exact-sonar": Case(Select(30, "fisher", "branch_and_bound"), "sonar", F64, 5),
    "select-exact-satimage": Case(
        Select(18, "bhattacharyya", "branch_and_bound"), "satimage", F64, 5
    ),
    **{
        f"select-{search}-sonar": Case(Select(30, "fisher", search), "sonar", F64, 5)
        for search in ("floating", "genetic", "annealing", "tabu")
    },
    "fuzzify-1Mx16": Case(Fuzzify(), (1_000_000, 16), F64, 5),
    "fuzzify-150x4": Case(Fuzzify(), (150, 4), F64, 5),
    "fuzzy-index-150x4": Case(FuzzyIndex(), (150, 4), F64, 5),
    "fuzzy-index-200kx16": Case(FuzzyIndex(), (200_000, 16), F64, 5),
    "bayes-full": Case(Bayes("full"), (1_000_000, 32), F64, 15),
    "bayes-pooled": Case(Bayes("pooled"), (1_000_000, 32), F64, 5),
    "bayes-diagonal": Case(Bayes("diagonal"), (1_000_000, 32), F64, 10),
    "bayes-wdbc": Case(Bayes("full"), "wdbc", F64),
    "wrapper-lda": Case(Wrapper("linear discriminant"), "wdbc", F64, 100),
    "wrapper-knn": Case(Wrapper("5-NN"), "sonar", F64, 20),
    "knn-letter": Case(Classify("KNeighborsClassifier"), "letter", F64),
    "prototypes-1Mx32": Case(Classify("PrototypeClassifier"), (1_000_000, 32), F64),
    "least-squares-letter": Case(Classify("LeastSquaresClassifier"), "letter", F64),
    "regress-1Mx32": Case(Regress(1), (1_000_000, 32), F64),
    "regress-quadratic": Case(Regress(2), "letter", F64),
    "confusion-1M": Case(Confusion(), (1_000_000, 1), F64),
    "mlp-letter": Case(Adam((64,), 32, 10), "letter", F32, 15),
    "mlp-satimage": Case(Adam((100, 50), 200, 50), "satimage", F32, 5),
    "mlp-fashion": Case(Adam((256,), 128, 3), "fashion", F32),
    "mlp-wdbc": Case(Adam((100,), 200, 100), "wdbc", F64),
    "mlp-gdx": Case(Descent(5, 300), (15, 2), F64, 5),
    "mlp-lm": Case(Marquardt(10), (2000, 4), F64, 5),
    "mlp-lm-small": Case(Marquardt(5), (200, 2), F64, 5),
    "perceptron-2": Case(Perceptrons(20, is_binary=True), "letter", F64),
    "perceptron-26": Case(Perceptrons(20), "letter", F64),
    "rbf-letter": Case(RadialNetwork(200), "letter", F64),
    "hopfield-hebb": Case(Memory("hebb", "sync"), (200, 4096), F32, 10),
    "hopfield-async": Case(Memory("hebb", "async"), (100, 2048), F32, 5),
    "hopfield-projection": Case(Memory("projection", "sync"), (200, 1024), F32, 5),
    "hopfield-storkey": Case(Memory("storkey", "sync"), (150, 1024), F32, 5),
    "hopfield-hebb-small": Case(Memory("hebb", "sync", 50), (10, 100), F32, 5),
    "hopfield-projection-small": Case(Memory("projection", "sync", 50), (10, 100), F32, 5),
    "hopfield-continuous": Case(Salesman(), (10, 2), F64, 5),
    "hopfield-one-tour": Case(Salesman(1), (10, 2), F64, 5),
    "hopfield-large-tour": Case(Salesman(1), (30, 2), F64, 5),
    "command-1Mx16": Case(Command(8), (1_000_000, 16), F64, 3),
    **{
        f"dirty-{name}-{kind}": Case(Dirty(job, kind), shape, F64, 0.33)
        for name, job, shape, kinds in [
            ("lloyd", Lloyd(8), (400_000, 8), ["fill_in_cells", "tight_and_far"]),
            ("average", Linkage("average"), (50_000, 3), ["fill_in_one_column"]),
            ("ward", Linkage("ward"), (200_000, 3), ["fill_in_one_column", "tight_and_far"]),
            ("mahalanobis", Cdist(3000, "mahalanobis"), (6000, 20), ["timestamps"]),
            ("pca", Components(8), (1_000_000, 32), ["timestamps", "fill_in_rows"]),
            ("bayes", Bayes("full"), (1_000_000, 32), ["timestamps", "fill_in_rows"]),
            (
                "select",
                Select(8, "fisher", "floating"),
                (20_000, 40),
                ["timestamps", "fill_in_rows"],
            ),
            ("regress", Regress(1), (1_000_000, 32), ["timestamps", "fill_in_rows"]),
        ]
        for kind in kinds
    },
}
