"""The `fastpr` command. Each subcommand imports only what it needs, when it runs."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from fastpr.cli._arguments import UsageError, parser

__all__ = ["main"]
_EXTRAS = {"polars": "cli", "rich": "cli", "matplotlib": "plot"}


def _say(message: object) -> None:
    from fastpr._core.labels import printable

    print(f"fastpr: {printable(message)}", file=sys.stderr)


def _explained(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
        return f"this needs {error.name}: install fastpr's {_EXTRAS[error.name]} extra"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = str(error).partition("\n")[0]
    if isinstance(error, MemoryError):
        return f"not enough memory: {text or 'use fewer rows or columns'}"
    if isinstance(error, ValueError | OSError | OverflowError):
        return text
    return f"{type(error).__name__}: {text} (FASTPR_TRACEBACK=1 shows where)"


def _run(argv: Sequence[str] | None) -> None:
    args = parser().parse_args(argv)
    module, function = args.run
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for category in DeprecationWarning, PendingDeprecationWarning, ResourceWarning:
            warnings.simplefilter("ignore", category)
        getattr(importlib.import_module(f"fastpr.cli.{module}"), function)(args)
    sys.stdout.flush()
    for text in dict.fromkeys(" ".join(str(warning.message).split()) for warning in caught):
        _say(f"warning: {text}")


def main(argv: Sequence[str] | None = None) -> int:
    """Gives the exit code: 0, 1 for a failure, 2 for wrong usage, or 128 plus a signal's number."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not fit the locale
    try:
        _run(argv)
    except SystemExit:  # after --help or --version
        pass
    except KeyboardInterrupt:
        print("fastpr: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("FASTPR_TRACEBACK"):
            raise
        _say(_explained(error))
        return 2 if isinstance(error, UsageError) else 1
    return 0
