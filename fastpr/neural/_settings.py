"""A network's parameters, checked and with each solver's defaults; and its first weights."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastpr._core.checks import (
    Array,
    as_choice,
    as_count,
    as_flag,
    as_number,
    is_finite,
    out_of_range,
)
from fastpr._core.signatures import parameters_of
from fastpr.neural._layout import ACTIVATIONS, PRELU, Layer, Layout

ALIASES = {
    "linear": "identity",
    "purelin": "identity",
    "sigmoid": "logistic",
    "logsig": "logistic",
    "tansig": "tanh",
    "poslin": "relu",
}
MATLAB = "gd", "gdm", "gda", "gdx", "lm"
_BATCHED, _ADAPTIVE = ("adam", "sgd"), ("gda", "gdx")
_READ_BY = {
    **dict.fromkeys(("batch_size", "learning_rate"), _BATCHED),
    "power_t": ("sgd",),
    **dict.fromkeys(("beta_1", "beta_2", "epsilon"), ("adam",)),
    **dict.fromkeys(("lr_inc", "lr_dec", "max_perf_inc"), _ADAPTIVE),
    **dict.fromkeys(("mu", "mu_dec", "mu_inc", "mu_max"), ("lm",)),
    "learning_rate_init": (*_BATCHED, "gd", "gdm", *_ADAPTIVE),
    "momentum": ("sgd", "gdm", "gdx"),
    "nesterovs_momentum": ("sgd",),
    "max_fun": ("lbfgs",),
}
# scikit-learn's default, and MATLAB's.
_DEFAULTS: dict[str, Any] = {
    "alpha": (1e-4, 0.0),
    "learning_rate_init": (1e-3, 0.01),
    "max_iter": (200, 1000),
    "tol": (1e-4, 1e-5),
    "n_iter_no_change": (10, 6),
    "activation": ("relu", "tanh"),
    "init": ("glorot", "nguyen_widrow"),
}
_TINY, _BELOW_1 = 1e-300, 1 - 1e-16
_RANGES = {
    **dict.fromkeys(("alpha", "power_t", "tol", "goal"), (0, 1e300)),
    **dict.fromkeys(("learning_rate_init", "mu", "mu_max"), (_TINY, 1e300)),
    **dict.fromkeys(("beta_1", "beta_2", "validation_fraction"), (0, _BELOW_1)),
    **dict.fromkeys(("lr_dec", "mu_dec"), (_TINY, _BELOW_1)),
    **dict.fromkeys(("lr_inc", "max_perf_inc"), (1, 1e300)),
    "momentum": (0, 1),
    "mu_inc": (1.001, 1e300),
    "epsilon": (1e-30, 1e30),
}
_ACTIVE_HALF_WIDTHS = {"logistic": 4, "tanh": 2}


def activation_name(name: Any) -> str:
    return ALIASES.get(as_choice(name, "activation", [*ACTIVATIONS, *ALIASES]), name)


def settings(model: Any, kind: type, usual_loss: str) -> SimpleNamespace:
    params, usual = vars(model), parameters_of(kind)
    found = {name: params[name] for name in usual}
    solver = as_choice(found["solver"], "solver", (*_BATCHED, "lbfgs", *MATLAB))
    for name, readers in _READ_BY.items():
        unset = usual[name].default, _DEFAULTS.get(name, [usual[name].default])[0]
        if solver not in readers and found[name] not in unset:
            raise ValueError(f"solver={solver!r} does not use {name}: only {', '.join(readers)} do")
    defaults = (
        _DEFAULTS
        | {"loss": (usual_loss, "squared_error")}
        | ({"tol": (0, 1e-7)} if solver == "lm" else {})
    )
    found |= {
        name: pair[solver in MATLAB] for name, pair in defaults.items() if found[name] is None
    }
    for name, (least, most) in _RANGES.items():
        found[name] = as_number(found[name], name, most, least)
    for name in "max_iter", "max_fun", "n_pieces":
        found[name] = as_count(found[name], name)
    if found["n_iter_no_change"] != math.inf:
        as_count(found["n_iter_no_change"], "n_iter_no_change")
    for name in "shuffle", "warm_start", "nesterovs_momentum", "early_stopping":
        found[name] = as_flag(found[name], name)
    as_choice(found["learning_rate"], "learning_rate", ("constant", "invscaling", "adaptive"))
    if (solver, found["learning_rate"]) == ("adam", "invscaling"):
        raise ValueError("learning_rate='invscaling' would stall 'adam': it is for solver='sgd'")
    as_choice(found["init"], "init", _DEFAULTS["init"])
    found["loss"] = "log_loss" if found["loss"] == "cross_entropy" else found["loss"]
    as_choice(
        found["loss"],
        "loss",
        {"squared_error": 0} if solver == "lm" else {usual_loss: 0, "squared_error": 0},
    )
    return SimpleNamespace(**found)


def architecture(options: Any, usual_output: str) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The hidden layers' sizes, and every layer's activation."""
    sizes, names = options.hidden_layer_sizes, options.activation
    sizes = tuple(
        as_count(size, "hidden_layer_sizes") for size in (sizes if np.iterable(sizes) else [sizes])
    )
    names = (
        list(names) if isinstance(names, list | tuple) else [activation_name(names)] * len(sizes)
    )
    if len(names) - len(sizes) not in (0, 1):
        raise ValueError(
            f"activation has {len(names)} names: give one for each of the {len(sizes)} hidden "
            "layers, and perhaps one more for the output"
        )
    kinds = tuple(map(activation_name, [*names, usual_output][: len(sizes) + 1]))
    if options.n_pieces != 2 and "maxout" not in kinds:
        raise ValueError("n_pieces belongs to activation='maxout', which no layer has")
    is_entropy = options.loss == "log_loss"
    if "softmax" in kinds[: -1 if is_entropy else None]:
        raise ValueError("softmax can be only the output of a classifier with loss='log_loss'")
    if is_entropy and kinds[-1] != usual_output:
        raise ValueError(
            f"loss='log_loss' needs the output {usual_output!r}: pass loss='squared_error'"
        )
    return sizes, kinds


def _nguyen_widrow(
    lows: Array, highs: Array, n_units: int, half_width: float, random: Any
) -> list[Array]:
    """Spreads the units' active regions over the inputs' ranges."""
    varies, halves = highs > lows, highs / 2 - lows / 2
    length = 0.7 * n_units ** (1 / max(1, varies.sum())) * half_width
    weights = random.standard_normal((int(varies.sum()), n_units))
    weights *= length / np.linalg.norm(weights, axis=0).clip(_TINY)
    biases = np.linspace(-length, length, n_units) * (
        np.sign(weights[:1]).sum(axis=0) * (n_units > 1)
    )
    whole = np.zeros((len(lows), n_units))
    whole[varies] = weights / halves[varies, None]
    return [whole, biases - (whole * (lows + halves)[:, None]).sum(axis=0)]


def first_weights(layout: Layout, init: str, rows: Array, random: Any) -> list[Array]:
    """Each layer's weights, biases and slopes. A seed gives the Glorot weights of scikit-learn."""
    found, kinds = [], [ACTIVATIONS[layer.kind] for layer in layout.layers]
    for at, (layer, kind) in enumerate(zip(layout.layers, kinds, strict=True)):
        shape, below = (layer.n_inputs, layer.n_sums // layer.padded * layer.n_units), kinds[at - 1]
        if init == "nguyen_widrow" and kind in _ACTIVE_HALF_WIDTHS:
            ends = np.ones(shape[0]) * [[-float(below != "logistic")], [1]]
            ends = ends if at else np.array([rows.min(axis=0), rows.max(axis=0)], float)
            found += _nguyen_widrow(
                ends[0], ends[1], layer.n_units, _ACTIVE_HALF_WIDTHS[kind], random
            )
        else:
            hidden = kinds[min(at, len(kinds) - 2)] if len(kinds) > 1 else ""
            bound = math.sqrt((2 if hidden == "logistic" else 6) / (layer.n_inputs + layer.n_units))
            is_plain = (
                init == "nguyen_widrow"
                and kind == "identity"
                and (not at or below in _ACTIVE_HALF_WIDTHS)
            )
            bound = 1 if is_plain else bound
            found += [random.uniform(-bound, bound, size) for size in (shape, shape[1])]
        found.append(_first_slopes(layer))
    return found


def _n_slopes(layer: Layer) -> int:
    return int(layer.n_units * (layer.kind == PRELU))


def _first_slopes(layer: Layer) -> Array:
    return np.full(_n_slopes(layer), 0.25)


def _has_slopes(layout: Layout, slopes: Any) -> bool:
    return bool(slopes) and list(map(np.size, slopes)) == [_n_slopes(a) for a in layout.layers]


def require_slopes(layout: Layout, slopes: Any) -> None:
    if not _has_slopes(layout, slopes):
        sizes = [_n_slopes(layer) for layer in layout.layers]
        raise ValueError(f"slopes_ must have an array for each layer, of sizes {sizes}")


def checked_weights(layout: Layout, coefs: Any, intercepts: Any, slopes: Any) -> Array:
    """Weights that a user may have set, packed. Layers that are new to PReLU get first slopes."""
    shapes = [(a.n_inputs, a.n_sums // a.padded * a.n_units) for a in layout.layers]
    given = [np.shape(part) for part in coefs], [np.size(part) for part in intercepts]
    if given != (shapes, [shape[1] for shape in shapes]):
        raise ValueError(
            f"these layers and data need weights of shapes {shapes} and a bias for each column, "
            f"but there are {given[0]} with {given[1]} biases"
        )
    if not _has_slopes(layout, slopes):
        slopes = list(map(_first_slopes, layout.layers))
    parts = [
        np.asarray(part) for each in zip(coefs, intercepts, slopes, strict=True) for part in each
    ]
    if all(part.dtype.kind in "biuf" for part in parts):
        with np.errstate(over="ignore"):
            if is_finite(weights := layout.packed(parts)):
                return weights
        if all(np.isfinite(part).all() for part in parts):
            raise out_of_range("coefs_")
    raise ValueError("the weights must be finite numbers")
