"""Inputs: real sets from the folders in FASTPR_BENCH_DATA, and generated ones anywhere."""

import gzip
import os
from pathlib import Path

import numpy as np

DATA_VARIABLE = "FASTPR_BENCH_DATA"
# A set that is not found is replaced by a mixture of its shape.
REAL_SHAPES = {
    "birch1": (100_000, 2),
    "cities": (234_908, 2),
    "fashion": (60_000, 784),
    "glove50": (60_000, 50),
    "letter": (20_000, 16),
    "mfeat": (2000, 649),
    "mushroom": (8124, 22),
    "optdigits": (5620, 64),
    "pendigits": (10_992, 16),
    "satimage": (6435, 36),
    "skin": (245_057, 3),
    "sonar": (208, 60),
    "wdbc": (569, 30),
}


def mixture(n_rows, n_features, dtype):
    """100 unit Gaussians whose centres are standard normal, and ten classes of ten each."""
    random, classes = np.random.default_rng(0), []
    centers = random.standard_normal((100, n_features), dtype)
    rows = random.standard_normal((n_rows, n_features), dtype)
    for part in np.array_split(rows, 64):  # in parts, so that the peak memory is the job's
        components = random.integers(100, size=len(part))
        part += centers[components]
        classes.append(components % 10)
    return rows, np.concatenate(classes)


def find(name):
    file = "train-images-idx3-ubyte.gz" if name == "fashion" else f"{name}.npz"
    folders = filter(None, os.environ.get(DATA_VARIABLE, "").split(os.pathsep))
    return next((path for folder in folders if (path := Path(folder, file)).exists()), None)


def load(source, dtype):
    """`source` is a real set's name, or a mixture's shape."""
    if not isinstance(source, str):
        return mixture(*source, dtype)[0]
    if source == "photo":
        from sklearn.datasets import load_sample_image

        return load_sample_image("china.jpg").reshape(-1, 3).astype(dtype)
    path = find(source)
    if path is None:
        return mixture(*REAL_SHAPES[source], dtype)[0]
    if source == "fashion":
        pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
        return pixels.reshape(-1, 784).astype(dtype)
    return np.ascontiguousarray(np.load(path)["X"], dtype)


def load_labelled(source, dtype):
    if not isinstance(source, str) or (path := find(source)) is None:
        return mixture(*REAL_SHAPES.get(source, source), dtype)
    if source != "fashion":
        return load(source, dtype), np.load(path)["y"]
    labels = gzip.decompress(path.with_name("train-labels-idx1-ubyte.gz").read_bytes())
    return load(source, dtype), np.frombuffer(labels, np.uint8, offset=8).astype(int)


def describe(source):
    if not isinstance(source, str):
        return "mixture {:,} x {}".format(*source)
    return (
        source
        if source == "photo" or find(source)
        else f"{describe(REAL_SHAPES[source])} for {source}"
    )
