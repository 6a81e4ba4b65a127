"""Jobs of classification and regression, in the form that `jobs.py` describes."""

import importlib
from dataclasses import dataclass

import numpy as np


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def standardised(X):
    return (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)


class FitPredict:
    is_labelled, loss_name = True, "error rate"

    def call(self, model, data):
        return lambda: model.fit(*data).predict(data[0])

    def loss(self, data, labels):
        return float((labels != data[1]).mean())


@dataclass(frozen=True)
class Bayes(FitPredict):
    covariance: str

    def __str__(self):
        return f"`GaussianBayes`, {self.covariance}, fit and predict"

    def run_fastpr(self, data):
        return self.call(find("fastpr.classify.GaussianBayes")(self.covariance), data)

    def run_sklearn(self, data):
        from sklearn import discriminant_analysis, naive_bayes

        models = {
            "full": discriminant_analysis.QuadraticDiscriminantAnalysis(tol=1e-12),
            "pooled": discriminant_analysis.LinearDiscriminantAnalysis("lsqr"),
            "diagonal": naive_bayes.GaussianNB(),
        }
        return self.call(models[self.covariance], data)


@dataclass(frozen=True)
class Classify(FitPredict):
    name: str

    def __str__(self):
        return f"`{self.name}`, fit and predict"

    def run_fastpr(self, data):
        return self.call(find(f"fastpr.classify.{self.name}")(), data)

    def run_sklearn(self, data):
        peers = {
            "KNeighborsClassifier": "neighbors.KNeighborsClassifier",
            "PrototypeClassifier": "neighbors.NearestCentroid",
            "LeastSquaresClassifier": "linear_model.RidgeClassifier",
        }
        return self.call(find(f"sklearn.{peers[self.name]}")(), data)

    def run_intelex(self, data):
        if self.name == "KNeighborsClassifier":
            return self.call(find("sklearnex.neighbors.KNeighborsClassifier")(), data)


@dataclass(frozen=True)
class Regress(FitPredict):
    degree: int
    loss_name = "squared error"

    def __str__(self):
        return f"`LeastSquaresRegressor`, degree {self.degree}, fit and predict"

    def run_fastpr(self, data):
        basis = "linear" if self.degree == 1 else "polynomial"
        return self.call(find("fastpr.regress.LeastSquaresRegressor")(basis), data)

    def peer(self, model, data):
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import PolynomialFeatures

        terms = PolynomialFeatures(self.degree, include_bias=False)
        return self.call(model if self.degree == 1 else make_pipeline(terms, model), data)

    def run_sklearn(self, data):
        return self.peer(find("sklearn.linear_model.Ridge")(1e-9), data)  # its quickest solver

    def run_intelex(self, data):
        return self.peer(find("sklearnex.linear_model.LinearRegression")(), data)

    def loss(self, data, values):
        return float(np.square(values - data[1]).mean())


@dataclass(frozen=True)
class Wrapper:
    model: str
    is_labelled, loss_name = True, "error rate"

    def __str__(self):
        return f"Forward selection of 10 by five-fold accuracy, {self.model}"

    def peer(self):
        is_knn = self.model == "5-NN"
        name = (
            "neighbors.KNeighborsClassifier"
            if is_knn
            else "discriminant_analysis.LinearDiscriminantAnalysis"
        )
        return find(f"sklearn.{name}")()

    def run_fastpr(self, data):
        from fastpr.classify import GaussianBayes, KNeighborsClassifier
        from fastpr.features import select

        model = KNeighborsClassifier() if self.model == "5-NN" else GaussianBayes("pooled")
        X = standardised(data[0])
        return lambda: select(X, data[1], 10, model, "forward").features

    def run_sklearn(self, data):
        from sklearn.feature_selection import SequentialFeatureSelector

        selector = SequentialFeatureSelector(self.peer(), n_features_to_select=10)
        X = standardised(data[0])
        return lambda: selector.fit(X, data[1]).get_support()

    def loss(self, data, columns):
        from sklearn.model_selection import cross_val_score

        return 1 - cross_val_score(self.peer(), standardised(data[0])[:, columns], data[1]).mean()


class Confusion:
    is_labelled, loss_name = True, "trace"

    def __str__(self):
        return "`confusion_report`"

    def run_fastpr(self, data):
        from fastpr.metrics import confusion_report

        return lambda: confusion_report(data[1], data[1][::-1]).matrix

    def run_sklearn(self, data):
        from sklearn.metrics import confusion_matrix

        return lambda: confusion_matrix(data[1], data[1][::-1])

    def loss(self, data, matrix):
        return float(matrix.trace())
