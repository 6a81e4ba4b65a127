"""The `fastpr` command from start to exit, in the form that `jobs.py` describes."""

import atexit
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_SCRIPT = """
import sys
import pandas as pd
from sklearn.cluster import KMeans

source, k, output = sys.argv[1:]
table = pd.read_csv(source)
numbers = table.select_dtypes("number").dropna()
table["cluster"] = -1
table.loc[numbers.index, "cluster"] = KMeans(int(k), random_state=0).fit_predict(numbers)
table.to_csv(output, index=False)
"""


@dataclass(frozen=True)
class Command:
    k: int
    loss_name = "SSE"

    def __str__(self):
        return f"`fastpr cluster -k {self.k}`, from CSV to CSV, against a script with pandas"

    def call(self, X, arguments):
        import polars as pl

        folder = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, folder)
        source, output = folder / "in.csv", folder / "out.csv"
        pl.DataFrame(X, orient="row").write_csv(source, float_precision=6)
        command = [sys.executable, *map(str, arguments(source, output))]

        def call():
            subprocess.run(command, check=True, capture_output=True, cwd=Path(__file__).parents[1])
            return output

        return call

    def run_fastpr(self, X):
        start = ["-m", "fastpr", "cluster", "-k", self.k, "--seed", 0]
        return self.call(X, lambda source, output: [*start, source, "--output", output])

    def run_sklearn(self, X):
        import pandas  # noqa: F401  (so that the race can tell that it is missing)

        return self.call(X, lambda source, output: ["-c", _SCRIPT, source, self.k, output])

    def loss(self, X, output):
        import polars as pl

        labels = pl.read_csv(output, columns=["cluster"])["cluster"].to_numpy()
        parts = (X[labels == label].astype(float) for label in np.unique(labels))
        return sum(float(np.square(part - part.mean(axis=0)).sum()) for part in parts)
