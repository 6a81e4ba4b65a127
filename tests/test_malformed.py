"""Every public entry either refuses bad input with a message, or gives a result with no NaN."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.core.errors import NumbaError
from scipy.linalg import LinAlgWarning
from sklearn.base import BaseEstimator
from sklearn.exceptions import UndefinedMetricWarning

from fastpr import plot
from tests.entries import ASSIGNED, ENTRIES, METHODS, PUBLIC, RESULTS, USUAL


def with_item(array, value, at=1):
    array = array.astype(np.result_type(array, np.asarray(value)))
    array.flat[at % array.size] = value
    return array


def with_column(array, value):
    array = array.astype(float)
    array[..., 0] = value
    return array


SHAPES = {
    "empty": lambda a: a[:0],
    "one row": lambda a: a[:1],
    "two rows": lambda a: a[:2],
    "short": lambda a: a[:-1],
    "long": lambda a: np.concatenate([a, a]),
    "no column": lambda a: a[..., :0],
    "one column": lambda a: a[..., :1],
    "narrow": lambda a: a[..., :-1],
    "wide": lambda a: np.concatenate([a, a], axis=-1),
    "flat": np.ravel,
    "deep": lambda a: a[..., None],
    "deeper": lambda a: a[None, None],
    "transposed": np.transpose,
    "list": lambda a: a.tolist(),
}
ARRAYS = SHAPES | {
    "ragged": lambda a: [*a.tolist()[:-1], [0] * 7],
    "reversed": lambda a: a[::-1],
    "masked": lambda a: np.ma.array(a, mask=with_item(np.zeros(a.shape, bool), True)),
    "all masked": lambda a: np.ma.array(a, mask=True),
    "zeros": np.zeros_like,
    "ones": np.ones_like,
    "negated": np.negative,
    "constant column": lambda a: with_column(a, 1),
    "duplicates": lambda a: a[np.arange(len(a)) % 2],
    "distinct": lambda a: np.arange(a.size).reshape(a.shape),
    "far": lambda a: a + 1e15,
    "huge float32": lambda a: (a / abs(a).max() * 3e38).astype(np.float32),
    "tiny float32": lambda a: (a * 1e-42).astype(np.float32),
    **{f"times {s}": lambda a, s=s: a * s for s in (1e307, 1e150, 1e-160, 1e-320)},
    **{
        f"holds {value}": lambda a, value=value: with_item(a, value)
        for value in (np.nan, np.inf, -np.inf, 1.7e308, 5e-324, -1, 0, 0.5, 99, 2**62, None, "a")
    },
    **{
        f"as {dtype}": lambda a, dtype=dtype: a.astype(dtype)
        for dtype in ("?", "u1", "i8", "u8", "f2", "f4", ">f8", "g", "c16", "O", "U4", "M8[s]")
    },
}
HUGE = [10**12, 2**63, 10**400]
VALUES = [
    *(-1, 0, 1, 2, 19, np.uint8(200), *HUGE, -0.5, 0.0, 5e-324, 0.5, 1.0, 1e30, 1e308),
    *(np.nan, np.inf, -np.inf, None, True, "", "text", 1j, [], [0], [-1, 99], [np.nan], {}),
    *(np.array([1, 2]), np.ones((2, 2)), ...),
]
# A huge one of these asks for a long run, and gets it.
EFFORTS = {"max_iter", "n_init", "max_sweeps", "max_steps"}
# Documented as NaN when there is nothing to count.
UNDEFINED = {"accepted_accuracy", "risk"}


def is_valid_but_costly(name, value):
    if name == "n_jobs":  # starts processes
        return isinstance(value, int | float | np.integer) and value not in (0, 1)
    if name == "degree":  # a million terms, which fit in memory
        return isinstance(value, np.uint8)
    return name in EFFORTS and any(value is huge for huge in HUGE)


def spoilers(name, valid):
    """By description, the functions that turn a valid argument into an odd one."""
    if isinstance(valid, list) and isinstance(valid[0], np.ndarray):
        return {"no layer": lambda _: [], "a layer short": lambda layers: layers[:-1]} | {
            f"layer {at} {how}": lambda layers, at=at, spoil=spoil: [
                spoil(layer) if place == at else layer for place, layer in enumerate(layers)
            ]
            for how, spoil in (SHAPES if name in ASSIGNED else ARRAYS).items()
            for at in range(len(valid))
        }
    if name in ASSIGNED:
        return SHAPES
    values = [value for value in VALUES if not is_valid_but_costly(name, value)]
    if isinstance(valid, np.ndarray):
        return ARRAYS | {repr(v): lambda _, v=v: v for v in (None, 1, np.nan, "text", [], {})}
    return {" ".join(repr(value).split())[:20]: lambda _, value=value: value for value in values}


@functools.cache
def parameters(function):
    found = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in found if p.name != "self" and p.kind != p.VAR_KEYWORD}


def arguments(function, route):
    valid = USUAL | route
    return {name: valid.get(name, default) for name, default in parameters(function).items()}


def valid_steps(name, number, method):
    """The arguments of each step. An estimator is made, fitted, assigned to and then used."""
    entry, route = PUBLIC[name], ENTRIES[name][number]
    if not inspect.isclass(entry):
        steps = {"call": arguments(entry, route) | route}
        return steps | (
            {method: arguments(getattr(run(name, steps)[0], method), {})} if method else {}
        )
    steps = {"make": arguments(entry, route)}
    if hasattr(entry, "fit") and method != "first partial_fit":
        steps["fit"] = arguments(entry.fit, route)
    model, method = run(name, steps)[0], method.removeprefix("first ")
    if not hasattr(model, method):
        return None
    fitted = [key for key in ASSIGNED if key in vars(model) and np.iterable(getattr(model, key))]
    steps["assign"] = {key: getattr(model, key) for key in fitted}
    steps[method] = arguments(getattr(entry, method), route)
    if method == "inverse_transform":
        steps[method]["X"] = model.transform(USUAL["X"])
    return steps


def run(name, steps):
    results = []
    for step, given_arguments in copy.deepcopy(steps).items():
        if step == "assign":
            vars(results[0]).update(given_arguments)
        elif not results:
            results.append(PUBLIC[name](**given_arguments))
        elif hasattr(results[0], step):  # only some solvers have partial_fit
            results.append(getattr(results[0], step)(**given_arguments))
    return results


def nan_places(value, place="result"):
    if isinstance(value, BaseEstimator):
        value = {key: part for key, part in vars(value).items() if key.endswith("_")}
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict | list | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in UNDEFINED:
                yield from nan_places(part, f"{place}.{key}")
    elif (
        isinstance(value, float | np.floating | np.ndarray)
        and np.ma.filled(value != value, 0).any()
    ):
        yield place


@contextlib.contextmanager
def only_numpy_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", LinAlgWarning)
        warnings.filterwarnings("ignore", "init gives the centres")
        warnings.simplefilter("error", UndefinedMetricWarning)  # its NaN is not silent
        yield


def check(name, steps, faults):
    """`faults` are (step, argument, description)."""
    spoilt = {step: {} if step == "assign" else dict(valid) for step, valid in steps.items()}
    for step, key, how in faults:
        with warnings.catch_warnings(action="ignore"):
            spoilt[step][key] = spoilers(key, steps[step][key])[how](steps[step][key])
    try:
        with only_numpy_warnings():
            results = run(name, spoilt)
    except (np.linalg.LinAlgError, NumbaError):
        raise
    except (ValueError, TypeError, OverflowError, MemoryError, UndefinedMetricWarning) as error:
        if not str(error):
            raise
    else:
        assert not list(nan_places(results))


def uses(name):
    """Each route with each method that it offers."""
    methods = METHODS[name].split() if name in METHODS else [None]
    methods += ["first partial_fit"] * ("partial_fit" in methods)
    for number in range(len(ENTRIES[name])):
        for method in methods:
            if "early_stopping" in ENTRIES[name][number] and "partial_fit" in method:
                continue
            with only_numpy_warnings():
                steps = valid_steps(name, number, method)
            if steps:
                yield number, method, steps


def alike(steps, step, how):
    """The same fault in all of a step's arrays, whose lengths then still agree."""
    arrays = [key for key, valid in steps[step].items() if isinstance(valid, np.ndarray)]
    return [(step, key, how) for key in arrays if len(steps[step][key]) == len(USUAL["X"])]


@st.composite
def faults_in(draw, steps):
    """Data has the most ways to be wrong, so it is drawn more often than parameters."""
    places = [(step, key) for step in steps for key in steps[step]]
    data = [(step, key) for step, key in places if isinstance(steps[step][key], np.ndarray | list)]
    if draw(st.integers(0, 4)) == 4:
        return alike(steps, draw(st.sampled_from(data))[0], draw(st.sampled_from(list(SHAPES))))
    place = st.sampled_from(places) | st.sampled_from(data)
    return [
        (step, key, draw(st.sampled_from(list(spoilers(key, steps[step][key])))))
        for step, key in draw(st.lists(place, min_size=1, max_size=2, unique=True))
    ]


def test_the_table_has_every_public_name():
    assert set(PUBLIC) == set(ENTRIES) | RESULTS
    for name in ENTRIES:
        if inspect.isclass(PUBLIC[name]):
            members = [key for key, _ in inspect.getmembers(PUBLIC[name], inspect.isfunction)]
            own = {
                key
                for key in members
                if not re.match("_|[gs]et_(params|output|metadata|.*_request)", key)
            }
            assert own - {"fit"} == set(METHODS[name].split()), name


@pytest.mark.parametrize("name", ENTRIES)
def test_malformed_input_is_refused_or_gives_no_nan(name):
    offered = {(number, method): steps for number, method, steps in uses(name)}
    for steps in offered.values():
        with only_numpy_warnings():
            assert not list(nan_places(run(name, steps)))

    @settings(max_examples=min(30 + 8 * len(offered), 140))
    @given(st.sampled_from(list(offered)), st.data())
    def holds(use, data):
        check(name, offered[use], data.draw(faults_in(offered[use])))

    holds()


@pytest.mark.parametrize(
    ("name", "number", "method", "fault"),
    [
        ("pdist", 5, None, ("call", "X", "times 1e-320")),
        ("isodata", 1, None, ("call", "sample_weight", "times 1e+307")),
        ("separability", 1, None, ("call", "X", "times 1e-320")),
        ("separability", 1, None, ("call", "sample_weight", "times 1e-320")),
        ("select", 5, None, ("call", "temperature", "1e+308")),
        ("select", 7, None, ("call", "cv", "array([[1., 1.], [1.")),
        ("select", 7, None, ("call", "y", "holds inf")),
        ("PCA", 0, "score", ("score", "X", "empty")),
        ("PCA", 0, "score", ("score", "X", "as c16")),
        ("PCA", 0, "get_covariance", ("assign", "components_", "list")),
        ("PCA", 1, "transform", ("fit", "X", "times 1e-320")),
        ("DiscriminantProjection", 1, "transform", ("fit", "X", f"holds {2**62}")),
        ("DiscriminantProjection", 1, "transform", ("fit", "X", "times 1e-320")),
        ("GaussianBayes", 0, "predict", ("fit", "X", "times 1e-320")),
        ("GaussianBayes", 0, "score", ("score", "y", "holds nan")),
        ("PrototypeClassifier", 1, "predict", ("assign", "prototypes_", "wide")),
        ("LeastSquaresRegressor", 0, "predict", ("fit", "X", "times 1e-320")),
        ("LeastSquaresRegressor", 0, "score", ("score", "y", "times 1e+307")),
        ("LeastSquaresRegressor", 1, "expand", ("expand", "X", "holds nan")),
        ("RBFRegressor", 2, "predict", ("make", "width", "5e-324")),
        ("RBFRegressor", 2, "predict", ("fit", "y", "holds 1.7e+308")),
        ("MLPClassifier", 0, "predict", ("assign", "coefs_", "no layer")),
        ("MLPClassifier", 4, "predict", ("fit", "X", "tiny float32")),
    ],
)
def test_faults_that_few_draws_meet(name, number, method, fault):
    with only_numpy_warnings():
        steps = valid_steps(name, number, method)
    check(name, steps, [fault])


@pytest.mark.parametrize("name", plot.__all__)
def test_a_plot_refuses_what_is_not_its_subject(name, figures):
    function = getattr(plot, name)
    count = sum(default is inspect.Parameter.empty for default in parameters(function).values())
    with pytest.raises((ValueError, TypeError), match=r"\w"):
        function(*[np.full((2, 2, 2), np.nan)] * max(1, count))
