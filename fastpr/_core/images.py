"""Images with their bands last, which is how the rest of the library reads them."""

import numbers
from typing import Any

_FEW_BANDS = 16  # a multispectral sensor has no more
_MOST_BANDS = 450  # nor has a usual hyperspectral one


def has_bands_first(shape: tuple[int, ...]) -> bool:
    """Whether the first axis is plainly the bands: short, before two that look like a picture."""
    first, middle, last = shape
    if last <= _FEW_BANDS or not first:
        return False
    if last > _MOST_BANDS:
        return 2 * first <= min(middle, last)
    return 3 * first <= min(middle, last) and middle / first > last / middle


def bands_last(rows: Any, band_axis: Any) -> Any:
    """A view of a plain, masked or Dask image. A table is returned as it is."""
    if band_axis is None:
        if rows.ndim == 3 and has_bands_first(rows.shape):
            raise ValueError(
                f"X has shape {rows.shape}, so its first axis looks like its bands. If it is, pass "
                "band_axis=0. If the bands are last, pass band_axis=-1"
            )
        return rows
    is_integer = isinstance(band_axis, numbers.Integral) and not isinstance(band_axis, bool)
    if not (is_integer and -3 <= band_axis < 3):
        raise ValueError(f"band_axis must be an integer from -3 to 2, got {band_axis!r}")
    if rows.ndim == 3:
        axis = int(band_axis) % 3
        return rows.transpose([*(other for other in range(3) if other != axis), axis])
    if band_axis not in (1, -1):
        raise ValueError(
            f"band_axis={band_axis} needs an image of three axes, but X has shape {rows.shape}"
        )
    return rows
