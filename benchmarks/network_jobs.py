"""Jobs of back-propagation, in the form that `jobs.py` describes."""

import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from benchmarks.class_jobs import find, standardised


def _quietly(call):
    """The epochs are fixed, so nothing converges."""

    def quiet():
        with warnings.catch_warnings(action="ignore"):
            return call()

    return quiet


@dataclass(frozen=True)
class Adam:
    sizes: tuple
    batch: int
    epochs: int
    is_labelled, loss_name = True, "error rate"

    def __str__(self):
        return f"`MLPClassifier` {self.sizes}, batch {self.batch}, {self.epochs} epochs"

    def call(self, kind, data):
        options = {"batch_size": self.batch, "max_iter": self.epochs, "n_iter_no_change": 999}
        model, X = kind(self.sizes, random_state=0, **options), standardised(data[0])
        return _quietly(lambda: model.fit(X, data[1]).predict(X))

    def run_fastpr(self, data):
        return self.call(find("fastpr.neural.MLPClassifier"), data)

    def run_sklearn(self, data):
        return self.call(find("sklearn.neural_network.MLPClassifier"), data)

    def run_torch(self, data):
        import torch

        names, codes = np.unique(data[1], return_inverse=True)
        X, y = torch.from_numpy(standardised(data[0])), torch.from_numpy(codes)

        def call():
            torch.manual_seed(0)
            shapes = pairwise([X.shape[1], *self.sizes, len(names)])
            layers = [
                part
                for shape in shapes
                for part in (torch.nn.Linear(*shape, dtype=X.dtype), torch.nn.ReLU())
            ]
            net = torch.nn.Sequential(*layers[:-1])
            optimiser = torch.optim.Adam(net.parameters(), fused=True)
            for _ in range(self.epochs):
                for batch in torch.randperm(len(X)).split(self.batch):
                    optimiser.zero_grad()
                    torch.nn.functional.cross_entropy(net(X[batch]), y[batch]).backward()
                    optimiser.step()
            with torch.no_grad():
                return names[net(X).argmax(dim=1).numpy()]

        return call

    def loss(self, data, labels):
        return float((labels != data[1]).mean())


class _Curve:
    """One layer of tanh units on a smooth function, from the same first weights."""

    loss_name = "squared error"

    def problem(self, X):
        random = np.random.default_rng(0)
        shapes = (X.shape[1], self.units), self.units, self.units, 1
        first = np.concatenate([random.normal(0, 0.5, shape).ravel() for shape in shapes])
        return np.sin(X[:, 0]) + np.tanh(X[:, -1] * 2) + random.normal(0, 0.1, len(X)), first

    def parts(self, X, values):
        weights, *rest = np.split(values, np.cumsum([X.shape[1], 1, 1]) * self.units)
        return weights.reshape(-1, self.units), *rest

    def residuals(self, X, y, values):
        W, b, v, c = self.parts(X, values)
        return np.tanh(X @ W + b) @ v + c - y

    def ours(self, X, **options):
        y, first = self.problem(X)
        W, b, v, c = self.parts(X, first)
        model = find("fastpr.neural.MLPRegressor")(self.units, "tanh", warm_start=True, **options)
        return _quietly(lambda: model.set_weights([W, v[:, None]], [b, c]).fit(X, y).loss_)

    def loss(self, X, error):
        return float(error)


@dataclass(frozen=True)
class Descent(_Curve):
    units: int
    epochs: int

    def __str__(self):
        return f'`MLPRegressor` {self.units} units, "gdx", {self.epochs} epochs'

    def run_fastpr(self, X):
        return self.ours(X, solver="gdx", max_iter=self.epochs, tol=0)

    def run_numpy(self, X):
        y, first = self.problem(X)

        def measure(values):
            W, b, v, c = self.parts(X, values)
            errors = (hidden := np.tanh(X @ W + b)) @ v + c - y
            deltas = errors[:, None] * v * (1 - hidden * hidden)
            parts = (X.T @ deltas).ravel(), deltas.sum(axis=0), errors @ hidden, [errors.sum()]
            return errors @ errors / len(X), np.concatenate(parts) * (2 / len(X))

        def call():
            values, rate, (error, gradient) = first, 0.01, measure(first)
            step = -rate * gradient
            for _ in range(self.epochs):
                step = 0.9 * step - 0.1 * rate * gradient
                if (new := measure(values + step))[0] > 1.04 * error:
                    rate *= 0.7
                    step = -rate * gradient
                else:
                    rate *= 1.05 if new[0] < error else 1
                    values, (error, gradient) = values + step, new
            return error

        return call


@dataclass(frozen=True)
class Marquardt(_Curve):
    """SciPy has 100 evaluations, and fastpr runs until its error is as low."""

    units: int

    def __str__(self):
        return f'`MLPRegressor` {self.units} units, "lm", to the peer\'s error'

    def run_fastpr(self, X):
        return self.ours(X, solver="lm", goal=self.run_scipy(X)() * 1.001)

    def run_scipy(self, X):
        from scipy.optimize import least_squares

        y, first = self.problem(X)

        def jacobian(values):
            W, b, v, _ = self.parts(X, values)
            deltas = v * (1 - (hidden := np.tanh(X @ W + b)) ** 2)
            products = (X[:, :, None] * deltas[:, None]).reshape(len(X), -1)
            return np.hstack([products, deltas, hidden, np.ones((len(X), 1))])

        def call():
            found = least_squares(
                lambda v: self.residuals(X, y, v), first, jacobian, method="lm", max_nfev=100
            )
            return 2 * found.cost / len(X)

        return call
