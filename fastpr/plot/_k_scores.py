"""The criteria against the number of clusters."""

from typing import TYPE_CHECKING

import numpy as np

from fastpr.plot._style import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastpr.cluster._k_scores import KScores

_TITLES = {
    "silhouette": "silhouette",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
    "sum_of_squares": "sum of squares",
}
_LOWER_IS_BETTER = ("davies_bouldin", "sum_of_squares")


def k_scores(
    scores: "KScores", criterion: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the result of `fastpr.cluster.score_k`, with each criterion's choice ringed.

    Parameters
    ----------
    scores : KScores
    criterion : str, optional
        One key of ``scores.scores``, to draw in its own units. By default all are drawn, each
        scaled from its worst value to its best.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from fastpr import cluster, plot
    >>> scores = cluster.score_k([[0], [1], [10], [11], [20], [21]], [2, 3, 4], random_state=0)
    >>> plot.k_scores(scores, "silhouette").get_ylabel()
    'silhouette'
    """
    if not hasattr(scores, "best"):
        raise TypeError(f"scores must be the result of score_k, got {type(scores).__name__}")
    if criterion is not None and criterion not in _TITLES:
        raise ValueError(f"criterion must be one of {', '.join(_TITLES)}, got {criterion!r}")
    ax = axes_or_new(ax)
    for name in [criterion] if criterion else _TITLES:
        values, best = scores.scores[name], scores.best.get(name)
        if criterion is None:
            values = -values if name in _LOWER_IS_BETTER else values
            finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
            values = ((values - finite.min()) / (np.ptp(finite) or 1)).clip(0, 1)
        [line] = ax.plot(
            scores.k, values, ".-", label=_TITLES[name] + (f": k = {best}" if best else "")
        )
        if best:
            ax.scatter(
                best,
                values[scores.k == best],
                s=120,
                facecolors="none",
                edgecolors=line.get_color(),
            )
    ax.set(
        xlabel="number of clusters, k",
        ylabel=_TITLES[criterion] if criterion else "from worst (0) to best (1)",
    )
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return ax
