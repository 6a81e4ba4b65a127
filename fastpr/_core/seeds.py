"""The source of random numbers that a `random_state` stands for."""

import threading
from typing import Any

import numpy as np

from fastpr._core.checks import INTEGER


class _Reseeded(threading.local):
    """Making a RandomState takes as long as a small fit, and seeding one does not."""

    def __init__(self) -> None:
        self.random = np.random.RandomState(0)


_reseeded = _Reseeded()


def _is_source(random_state: Any) -> bool:
    return isinstance(random_state, (np.random.RandomState, np.random.Generator))


def require_random_state(random_state: Any) -> None:
    is_seed = isinstance(random_state, INTEGER) and 0 <= int(random_state) < 2**32
    if not (
        is_seed or random_state is None or random_state is np.random or _is_source(random_state)
    ):
        raise ValueError(
            "random_state must be None, an integer in [0, 2**32), a RandomState or a Generator, "
            f"got {random_state!r}"
        )


def random_source(random_state: Any, private: bool = True) -> Any:
    """A `private` source is used up before any of the user's code runs, so it can be reused."""
    if random_state is None or random_state is np.random:
        return np.random.mtrand._rand  # as in scikit-learn, np.random.seed applies
    if _is_source(random_state):
        return random_state
    require_random_state(random_state)
    random = _reseeded.random if private else np.random.RandomState()
    random.seed(int(random_state))
    return random
