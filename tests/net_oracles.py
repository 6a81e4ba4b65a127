"""A multilayer perceptron in plain NumPy. Its derivatives are finite differences."""

import numpy as np
from scipy.special import expit, softmax

UNITS = {
    "identity": lambda z, s: z,
    "logistic": lambda z, s: expit(z),
    "tanh": lambda z, s: np.tanh(z),
    "relu": lambda z, s: np.maximum(z, 0),
    "leaky_relu": lambda z, s: np.maximum(z, 0.01 * z),
    "prelu": lambda z, s: np.where(z > 0, z, s * z),
    "elu": lambda z, s: np.where(z > 0, z, np.expm1(np.minimum(z, 0))),
    "maxout": lambda z, s: z.reshape(len(z), 2, -1).max(axis=1),
    "softmax": lambda z, s: softmax(z, axis=1),
}


def parts_of(model):
    return [
        p for each in zip(model.coefs_, model.intercepts_, model.slopes_, strict=True) for p in each
    ]


def flat(model):
    return np.concatenate([part.ravel() for part in parts_of(model)])


def forward(model, kinds, values, X):
    """With the model's shapes and these values. Also gives the sum of the squared weights."""
    like, squares = parts_of(model), 0
    parts = np.split(values, np.cumsum([part.size for part in like]))
    for at, kind in enumerate(kinds):
        weights, biases, slopes = parts[3 * at : 3 * at + 3]
        X = UNITS[kind](X @ weights.reshape(like[3 * at].shape) + biases, slopes)
        squares += weights @ weights
    return X, squares


def derivative(function, values, step=1e-6):
    moves = np.eye(len(values)) * step
    return np.transpose([(function(values + m) - function(values - m)) / 2 / step for m in moves])


def descend(error, values, solver, epochs, rate):
    """MATLAB's four descents. Gives the last values, and each epoch's error and rate."""
    momentum = 0.9 * (solver in ("gdm", "gdx"))
    gradient = derivative(error, values)
    velocity, record = -rate * gradient, [(error(values), rate)]
    for _ in range(epochs):
        velocity = momentum * velocity - (1 - momentum) * rate * gradient
        old, new = error(values), error(values + velocity)
        if solver in ("gda", "gdx") and new > 1.04 * old:
            rate *= 0.7
            velocity = -rate * gradient
        else:
            rate *= 1.05 if solver in ("gda", "gdx") and new < old else 1
            values = values + velocity
            gradient = derivative(error, values)
        record.append((error(values), rate))
    return values, np.transpose(record)


def marquardt(residuals, values, epochs, mu=1e-3):
    for _ in range(epochs):
        J, errors = derivative(residuals, values), residuals(values)
        while True:
            trial = values - np.linalg.solve(J.T @ J + mu * np.eye(len(values)), J.T @ errors)
            if np.square(residuals(trial)).sum() < errors @ errors:
                break
            mu *= 10
        values, mu = trial, mu / 10
    return values, mu
