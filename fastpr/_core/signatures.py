"""Parameters by introspection, which is too slow to repeat in every small call."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any


@functools.cache
def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters
