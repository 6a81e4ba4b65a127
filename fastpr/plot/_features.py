"""Pictures of a feature search, of the classes' separability, and of retained energy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastpr._core.checks import Array
from fastpr.plot._style import NEUTRAL, PLAIN_TEXT, axes_or_new
from fastpr.plot._table import Side, draw_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastpr.features import PCA, ClassPairs, FeatureSelector, Selection

_RING: dict[str, Any] = {"ls": "", "marker": "o", "ms": 11, "mfc": "none", "color": "C3"}
_MOST_MARKERS = 100


def _as_selections(result: Any) -> list[Any]:
    items = result if isinstance(result, Sequence) else [result]
    results: list[Any] = [getattr(item, "selection_", item) for item in items]
    if not results or not all(hasattr(item, "history") for item in results):
        raise ValueError("result must be a Selection, a fitted FeatureSelector, or a list of them")
    if len(criteria := sorted({item.criterion for item in results})) > 1:
        raise ValueError(f"the selections must share one criterion, got {', '.join(criteria)}")
    return results


def _draw_scores(ax: "Axes", x: Array, scores: Array, **style: Any) -> None:
    """Infinite scores go on the top or bottom edge, as arrowheads unless they are ringed."""
    [line] = ax.plot(x, np.where(np.isfinite(scores), scores, np.nan), **style)
    for edge, arrow, infinity in (1, "^", np.inf), (0, "v", -np.inf):
        if len(places := x[scores == infinity]):
            look = _RING if "mfc" in style else {"marker": arrow, "label": f"score {infinity}"}
            look = {"ls": "", "color": line.get_color(), "clip_on": False, **look}
            ax.plot(places, [edge] * len(places), transform=ax.get_xaxis_transform(), **look)


def selection(
    result: "Selection | FeatureSelector | Sequence[Selection | FeatureSelector]",
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the best score found at each subset size, with the chosen subset ringed.

    A search that keeps to one size is drawn as its score at each step instead. Infinite scores are
    arrowheads on the edge.

    Parameters
    ----------
    result : Selection, fitted FeatureSelector, or a list of them
        A list, such as one exact search for each size, makes one curve.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpr import features, plot
    >>> y = np.arange(60) % 2
    >>> X = np.random.default_rng(0).normal(size=(60, 6)) + y[:, None]
    >>> plot.selection(features.select(X, y, 3)).get_xlabel()
    'number of features'
    """
    results = _as_selections(result)
    sizes = np.concatenate([[*item.history["size"], len(item.features)] for item in results])
    scores = np.concatenate([[*item.history["score"], item.score] for item in results])
    chosen = np.array([item.score for item in results], float)
    is_minimised, is_by_size = results[0].criterion == "entropy", len(results) > 1 or np.ptp(sizes)
    best = np.fmin if is_minimised else np.fmax
    if is_by_size:
        x = np.unique(sizes)
        scores = np.array([best.reduce(scores[sizes == size]) for size in x])
        places = np.array([len(item.features) for item in results])
    else:
        scores = scores[: max(1, len(scores) - 1)]
        x = np.arange(1, len(scores) + 1)
        places = x[[np.argmax(scores == best.reduce(scores))]]
    label = "chosen subsets" if len(results) > 1 else f"chosen subset of {sizes[-1]}"
    label += ", proved optimal" if all(item.optimal for item in results) else ""
    ax = axes_or_new(ax)
    _draw_scores(ax, x, scores, marker="." if len(x) <= _MOST_MARKERS else "")
    _draw_scores(ax, places, chosen, label=label, **_RING)
    ax.set_xlabel("number of features" if is_by_size else "step")
    ax.set_ylabel(results[0].criterion + " (lower is better)" * is_minimised, **PLAIN_TEXT)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(frameon=False)
    return ax


def class_pairs(pairs: "ClassPairs", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the separability of each pair of classes as a table, darkest where they overlap most.

    Parameters
    ----------
    pairs : ClassPairs
        From `fastpr.features.pairwise_separability`.
    ax : Axes, optional
        By default, those of a new figure that grows with the table. The numbers are left out if
        the cells are too small for them.

    Examples
    --------
    >>> from fastpr import features, plot
    >>> pairs = features.pairwise_separability([[0], [2], [4], [6], [8], [10]], list("aabbcc"))
    >>> [tick.get_text() for tick in plot.class_pairs(pairs).get_yticklabels()]
    ['a', 'b', 'c']
    """
    if not hasattr(pairs, "table"):
        raise ValueError("pairs must be the result of fastpr.features.pairwise_separability")
    table = np.ma.MaskedArray(pairs.table, np.eye(len(pairs.classes), dtype=bool), float)
    sides = Side("first class", pairs.classes), Side("second class", pairs.classes)
    return draw_table(ax, table, *sides, pairs.criterion, "viridis")


def energy(pca: "PCA", *, ax: "Axes | None" = None) -> "Axes":
    """Draw each component's share of the energy and their running total, ringed at the number kept.

    Parameters
    ----------
    pca : fitted fastpr.features.PCA
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from fastpr import features, plot
    >>> pca = features.PCA(1).fit([[2, 0], [-2, 0], [0, 1], [0, -1]])
    >>> plot.energy(pca).get_legend().get_texts()[-1].get_text()
    '1 kept: 80.0%'
    """
    if not hasattr(pca, "energy_ratio_"):
        raise ValueError("pca must be a fitted fastpr.features.PCA")
    shares, kept, ax = np.asarray(pca.energy_ratio_, float), pca.n_components_, axes_or_new(ax)
    counts, totals = np.arange(1, len(shares) + 1), shares.cumsum()
    ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, alpha=0.5, label="each")
    ax.plot(counts, totals, ".-" if len(shares) <= _MOST_MARKERS else "-", label="retained")
    ax.axvline(kept, color=NEUTRAL, ls=":", lw=1)
    ax.plot(kept, totals[kept - 1], label=f"{kept} kept: {totals[kept - 1]:.1%}", **_RING)
    ax.set(xlabel="component", ylabel="share of the energy", ylim=(0, 1.05))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(frameon=False)
    return ax
