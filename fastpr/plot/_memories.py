"""An associative memory's cues, each beside what it recalled."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_count, as_floats, finite_extent
from fastpr.neural._spins import as_rows_of_units, unmasked
from fastpr.plot._style import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CUES = 400
_PAIRS_ACROSS = 4


def _levels(data: Any, name: str, units: int | None = None) -> Array:
    rows = as_floats(as_rows_of_units(unmasked(data), name, units)[0], FLOAT64, name)
    finite_extent(rows, name)
    return rows


def _image_shape(shape: Any, units: int) -> tuple[int, int]:
    if shape is None:
        side = math.isqrt(units)
        return (side, side) if side * side == units else (1, units)
    if np.shape(shape) != (2,) or math.prod(as_count(side, "shape") for side in shape) != units:
        raise ValueError(f"shape must be (height, width) with {units} units in all, got {shape!r}")
    return int(shape[0]), int(shape[1])


def recall(cues: Any, states: Any, shape: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each cue to the left of its recall: +1 in black, -1 in white, and unknown in grey.

    Parameters
    ----------
    cues, states : array of shape (n_cues, n_units) or (n_units,)
        At most 400 cues.
    shape : (height, width), optional
        Of one image. By default a square if the units make one, and otherwise a strip.
    ax : Axes, optional

    Examples
    --------
    >>> from fastpr import plot
    >>> ax = plot.recall([[1, 0, -1, 1]], [[1, -1, -1, 1]])
    """
    before = _levels(cues, "cues")
    after = _levels(states, "states", before.shape[1])
    if len(before) != len(after) or not 0 < len(before) <= _MOST_CUES:
        counts = f"got {len(before)} and {len(after)}"
        raise ValueError(f"cues and states must have the same 1 to {_MOST_CUES} rows, {counts}")
    height, width = _image_shape(shape, before.shape[1])
    across = (
        1 if height == 1 else min(len(before), max(_PAIRS_ACROSS, math.isqrt(len(before) // 2)))
    )
    gap, ax = max(width, height) / 10, axes_or_new(ax)
    pitch_x, pitch_y = 2 * width + 5 * gap, height + min(2 * gap, height / 2)
    for number, pair in enumerate(zip(before, after, strict=True)):
        top = number // across * pitch_y
        for side, image in enumerate(pair):
            left = number % across * pitch_x + side * (width + gap)
            x, y = (left, left + width), (top + height, top)
            pixels = image.reshape(height, width)
            ax.imshow(pixels, "gray_r", vmin=-1, vmax=1, extent=(*x, *y), interpolation="nearest")
    middles = np.arange(across)[:, None] * pitch_x + [width / 2, 1.5 * width + gap]
    ax.set_xticks(middles.ravel(), ["cue", "recall"] * across)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    margin = (pitch_y - height) / 2
    ax.set(xlim=(-gap, across * pitch_x - 3 * gap), ylim=(top + height + margin, -margin))
    ax.set(yticks=[], facecolor="#cfdcea", aspect="auto" if height == 1 else "equal")
    ax.spines[:].set_visible(False)
    return ax
