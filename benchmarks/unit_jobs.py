"""Jobs of perceptrons and radial basis function networks, in the form that `jobs.py` describes."""

import warnings
from dataclasses import dataclass

import numpy as np

from benchmarks.class_jobs import FitPredict, find, standardised


@dataclass(frozen=True)
class Perceptrons(FitPredict):
    """Both run every epoch, on data that no hyperplane separates."""

    epochs: int
    is_binary: bool = False

    def __str__(self):
        classes = "two classes" if self.is_binary else "every class"
        return f"`Perceptron`, {classes}, {self.epochs} epochs, fit and predict"

    def labels(self, data):
        return np.unique(data[1], return_inverse=True)[1] % 2 if self.is_binary else data[1]

    def train(self, path, data, **options):
        warnings.simplefilter("ignore", find("sklearn.exceptions.ConvergenceWarning"))
        model = find(path)(max_iter=self.epochs, random_state=0, **options)
        return self.call(model, (standardised(data[0]), self.labels(data)))

    def run_fastpr(self, data):
        return self.train("fastpr.neural.Perceptron", data)

    def run_sklearn(self, data):
        return self.train("sklearn.linear_model.Perceptron", data, tol=None, n_jobs=-1)

    def loss(self, data, labels):
        return float((labels != self.labels(data)).mean())


@dataclass(frozen=True)
class RadialNetwork(FitPredict):
    """On standardised columns, with one width: the root of their number."""

    n_centers: int

    def __str__(self):
        return f"`RBFClassifier`, {self.n_centers} K-means centres, fit and predict"

    def run_fastpr(self, data):
        network = find("fastpr.neural.RBFClassifier")
        model = network(self.n_centers, width=data[0].shape[1] ** 0.5, random_state=0)
        return self.call(model, (standardised(data[0]), data[1]))

    def run_sklearn(self, data):
        from sklearn.cluster import KMeans
        from sklearn.linear_model import RidgeClassifier
        from sklearn.metrics.pairwise import rbf_kernel

        X = standardised(data[0])

        def fit_predict():
            centers = KMeans(self.n_centers, random_state=0).fit(X).cluster_centers_
            gamma = 0.5 / X.shape[1]
            model = RidgeClassifier(1e-6).fit(rbf_kernel(X, centers, gamma), data[1])
            return model.predict(rbf_kernel(X, centers, gamma))  # afresh, as for new rows

        return fit_predict
