"""A network's training curve, and the activations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastpr.plot._style import NEUTRAL, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_USUAL = "linear", "sigmoid", "tanh", "relu", "leaky_relu", "prelu", "elu", "threshold"


def training(model: Any, quantity: str = "loss", *, ax: "Axes | None" = None) -> "Axes":
    """Draw a multilayer perceptron's record against the epoch, with the loss's goal.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
    quantity : {"loss", "gradient", "rate"}, default "loss"
    ax : Axes, optional

    Examples
    --------
    >>> from fastpr import neural, plot
    >>> model = neural.MLPRegressor(3, "tanh", solver="lm", goal=1e-3, random_state=0)
    >>> plot.training(model.fit([[0], [1], [2]], [0, 1, 0])).get_legend().get_texts()[1].get_text()
    'goal: 0.001'
    """
    if not hasattr(model, "loss_curve_") or not isinstance(getattr(model, "history_", None), dict):
        raise ValueError("model must be a trained fastpr.neural.MLPClassifier or MLPRegressor")
    if quantity not in model.history_:
        raise ValueError(f"quantity must be one of {', '.join(model.history_)}, got {quantity!r}")
    values, ax = model.history_[quantity], axes_or_new(ax)
    ax.plot(values, ".-" if len(values) < 40 else "-", label=f"{quantity}: {values[-1]:.3g}")
    if quantity == "loss" and model.goal:
        ax.axhline(model.goal, color=NEUTRAL, ls="--", label=f"goal: {model.goal:g}")
    ax.set(xlabel="epoch", ylabel=quantity, yscale="log" if values.any() else "linear")
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return ax


def activations(names: str | Sequence[str] = _USUAL, *, ax: "Axes | None" = None) -> "Axes":
    """Draw activations, as the networks compute them.

    PReLU has its first slope, 1/4. Maxout is shown with the pieces z and -z/2.

    Parameters
    ----------
    names : str or sequence of str, optional
        As for `fastpr.neural.MLPClassifier`.
    ax : Axes, optional

    Examples
    --------
    >>> from fastpr import plot
    >>> [float(line.get_ydata()[0]) for line in plot.activations(["relu", "maxout"]).lines]
    [0.0, 1.5]
    """
    from fastpr.neural import MLPRegressor

    sums, ax = np.linspace(-3, 3, 601), axes_or_new(ax)
    for name in [names] if isinstance(names, str) else names:
        slopes = np.array([1, -0.5] if name == "maxout" else [1])
        unit = MLPRegressor((), [name]).set_weights([slopes[None]], [slopes * 0])
        ax.plot(sums, unit.predict(sums[:, None]), label=name)
    ax.set(xlabel="weighted sum", ylabel="output", ylim=(-1.5, 2))
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax
