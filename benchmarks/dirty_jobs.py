"""Any job on dirty rows, against the same job on clean rows of their shape."""

from dataclasses import dataclass

import numpy as np

from tests import dirty

_TITLES = {
    "fill_in_one_column": "a fill value in 30% of one column",
    "fill_in_cells": "a fill value in 4% of the cells",
    "fill_in_rows": "a fill value in 0.5% of the rows",
    "timestamps": "two close timestamps",
    "tight_and_far": "tight clusters far apart",
}


@dataclass(frozen=True)
class Dirty:
    job: object
    kind: str
    loss_name = ""  # the tests hold these answers to an oracle

    def __str__(self):
        return f"{self.job}, {_TITLES[self.kind]}"

    @property
    def is_labelled(self):
        return getattr(self.job, "is_labelled", False)

    def _run_on(self, generate, data):
        X = data[0] if self.is_labelled else data
        rows = generate(np.random.default_rng(0), *X.shape).astype(X.dtype)
        return self.job.run_fastpr((rows, data[1]) if self.is_labelled else rows)

    def run_fastpr(self, data):
        return self._run_on(dirty.GENERATORS[self.kind], data)

    def run_clean(self, data):
        return self._run_on(dirty.plain, data)

    def loss(self, data, answer):
        return 0.0
