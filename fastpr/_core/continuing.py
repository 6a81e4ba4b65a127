"""What later rows must keep to, so that they and the earlier ones' factors describe one table."""

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.resolved import Resolved


def _mixed_columns(shear: Array) -> Array:
    """Flags of the columns that some sheared column combines with others."""
    return np.asarray(shear[:, np.count_nonzero(shear, axis=0) > 1].any(axis=1))


def _cancels_fills(shear: Array | None, fills: Array | None) -> bool:
    return shear is not None and fills is not None and bool(fills[_mixed_columns(shear)].any())


def binding_shears(earlier: Resolved) -> list[Array | None]:
    """Each class's own shear if it cancels fill values. No other would place those rows alike."""
    shears = earlier.coordinates().shears
    return [shear if _cancels_fills(shear, earlier.peaks) else None for shear in shears]


def _is_combined(resolved: Resolved) -> Array:
    """Flags of the inner coordinates that are not just a column."""
    return np.asarray(np.count_nonzero(resolved.inner_basis()[: resolved.width], axis=0) > 1)


def _has_faint_columns(resolved: Resolved) -> bool:
    """Whether a column that varies needed a shear."""
    own, is_combined = resolved.coordinates(), _is_combined(resolved)
    return any(
        is_combined[kept].any() or (shear is not None and _mixed_columns(shear[:, kept]).any())
        for shear, kept in zip(own.shears, own.kept, strict=True)
    )


def _has_outgrown(earlier: Resolved, found: Resolved) -> bool:
    if not earlier.is_settled:
        return _has_faint_columns(found)
    added, own = found.stages[len(earlier.stages) :], found.coordinates().shears
    for before, after in zip(binding_shears(earlier), own, strict=True):
        if before is not None and (added or after is None or not np.array_equal(before, after)):
            return True
    # A stage that was fitted to other fill values, or to none, spreads new ones over its columns.
    later = [(stage.shear, stage.tilts) for stage in added] + [(one, found.peaks) for one in own]
    is_combined = _is_combined(earlier)
    return any(
        fills is not None and _cancels_fills(shear, fills * is_combined) for shear, fills in later
    )


def require_continuation(earlier: Resolved, found: Resolved) -> None:
    """Refuses a result for which the earlier rows would have had to be measured otherwise."""
    if _has_outgrown(earlier, found):
        raise ValueError(
            "the earlier rows' moments have lost small differences beside huge values, and these "
            "rows need them. Use fit on all the rows or, if the huge values mark missing data, "
            "drop those rows"
        )
