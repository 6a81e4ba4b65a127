"""The options of every subcommand. An option that was not given is None."""

import argparse
import codecs
import contextlib
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NoReturn

import fastpr

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_LINKAGES = "single complete average weighted centroid median ward flexible flexible_average"
_FLAGS = {"n_clusters": "-k", "n_features": "-n", "random_state": "--seed"}


class UsageError(ValueError):
    """The options are wrong, whatever the file holds."""


class _Parser(argparse.ArgumentParser):
    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """argparse would take a no-data value such as -3.4e38 for an option."""
        words: list[str] = []
        for word in sys.argv[1:] if args is None else args:
            if words[-1:] in (["--na"], ["--not-na"]) and not word.startswith("--"):
                words[-1] += f"={word}"
            else:
                words.append(word)
        return super().parse_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def flag(name: str) -> str:
    return _FLAGS.get(name, f"--{name.replace('_', '-')}")


def given(args: argparse.Namespace, names: Collection[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def refuse(args: argparse.Namespace, names: Collection[str], where: str) -> None:
    for name in given(args, names):
        raise UsageError(f"{flag(name)} does not apply to {where}: leave it out")


def is_angular(args: argparse.Namespace) -> bool:
    """Whether the metric is a cosine or a correlation, which depend on where zero is."""
    return bool(re.match("(abs_)?co", getattr(args, "metric", None) or "", re.IGNORECASE))


@contextlib.contextmanager
def options_named(args: argparse.Namespace) -> Iterator[None]:
    """The library's errors name its parameters. Here they name the options instead."""
    names = "|".join(name for name in vars(args) if "_" in name)
    try:
        yield
    except (ValueError, OverflowError, MemoryError) as error:
        text = re.sub(rf"\b({names})\b(=?)", lambda m: flag(m[1]) + " " * len(m[2]), str(error))
        text = re.sub(r"\b(search|ridge|metric)=", r"--\1 ", text)
        text = text.replace(", or pass VI", "")  # the command has no such option
        kind = MemoryError if isinstance(error, MemoryError) else ValueError
        raise kind(re.sub(r"\bX\b", "the data", text)) from error


def numbers_in(text: str) -> range | None:
    """From "3" or "3-7"."""
    found = re.fullmatch(r"\s*([0-9]+)(?:-([0-9]+))?\s*", text)
    return range(int(found[1]), int(found[2] or found[1]) + 1) if found else None


def _lines(text: str) -> list[range]:
    spans = [numbers_in(part) or range(0) for part in text.split(",")]
    if not all(span.start for span in spans):
        raise argparse.ArgumentTypeError(f"give line numbers such as 1-3,40, not {text!r}")
    return spans


def _bytes(text: str) -> float:
    """As messages print them, with commas between the thousands."""
    try:
        return float(re.sub(r",(?=\d{3}\b)", "", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"give bytes, such as 4e9, not {text!r}") from None


def _separator(text: str) -> str:
    mark = SEPARATORS.get(text, text.replace("\\t", "\t"))
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"give one character, or one of {', '.join(SEPARATORS)}")
    return mark


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a known text encoding") from None
    return codecs.lookup(text).name


def _add_shared(command: argparse.ArgumentParser, output: str) -> None:
    command.add_argument("file", type=Path, help="CSV, TSV, .parquet, .npy or .npz")
    add = command.add_argument_group(
        "columns, by name or by number from 1, as in a,b,5-8"
    ).add_argument
    add("--columns", action="append", metavar="LIST", help="default: all that hold measurements")
    add("--exclude", action="append", metavar="LIST", help="leave these out")
    add("--standardize", "--standardise", action="store_true", help="to mean 0 and deviation 1")
    add = command.add_argument_group("output").add_argument
    add("-o", "--output", type=Path, metavar="FILE", help=output)
    add("--plot", type=Path, metavar="FILE", help="a picture: .png, .svg or .pdf")
    add("--json", action="store_true", help="print the report as JSON")
    add("--verbatim", action="store_true", default=None, help="put no ' before text such as =A1")
    add = command.add_argument_group("reading").add_argument
    either = argparse.BooleanOptionalAction
    add("--na", action="append", metavar="VALUE", help="a further spelling of a missing value")
    add("--not-na", action="append", metavar="VALUE", help="a far value that is a measurement")
    add("--encoding", type=_encoding, help="default: utf-8")
    add("--separator", type=_separator, help=f"a character, or {', '.join(SEPARATORS)}")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--header", action=either, help="whether the first line names the columns")
    add("--keep-empty", action="store_true", default=None, help="keep rows of empty cells")
    add("--totals", action=either, help="whether to leave out totals and subtotals")
    add("--skip-lines", type=_lines, action="extend", metavar="LIST", help="such as 1-3,40")
    add("--array", metavar="NAME", help="the array of a .npz file")
    add("--band-axis", type=int, choices=range(-3, 3), metavar="N", help="of an image: 0 is first")


def _add_cluster(command: argparse.ArgumentParser) -> None:
    add, methods = command.add_argument, ["kmeans", "isodata", *_LINKAGES.split()]
    add("-k", "--clusters", dest="n_clusters", type=int, metavar="K", help="how many to find")
    add("--method", choices=methods, default="kmeans", metavar="NAME", help=", ".join(methods))
    add("--metric", help="default: euclidean. K-means also takes cosine, and linkages any metric")
    _add_shared(command, "the rows and their clusters (.csv, .tsv, .parquet), or labels (.npy)")
    add = command.add_argument_group("K-means and ISODATA").add_argument
    add("--seed", dest="random_state", type=int, metavar="N", help="default: 0")
    add("--max-iter", type=int, metavar="N", help="the most iterations")
    add("--tol", type=float, metavar="X", help="the change at which to stop")
    add = command.add_argument_group("K-means").add_argument
    add("--n-init", type=int, metavar="N", help="keep the best of this many runs")
    add("--refine", action="store_true", default=None, help="search for a better optimum")
    add = command.add_argument_group("ISODATA").add_argument
    add("--min-size", type=float, metavar="N", help="discard clusters of fewer rows")
    add("--split-std", type=float, metavar="X", help="split clusters with a larger deviation")
    add("--merge-distance", type=float, metavar="X", help="merge centres closer than this")
    add("--max-merges", type=int, metavar="N", help="in one iteration")
    add("--min-clusters", type=int, metavar="N", help="a hard limit")
    add("--max-clusters", type=int, metavar="N", help="a hard limit")
    add = command.add_argument_group("linkages").add_argument
    add("--height", type=float, metavar="X", help="cut the tree here, instead of at -k")
    add("--beta", type=float, metavar="X", help="for the flexible linkages. Default: -0.25")
    add("--max-memory", type=_bytes, metavar="BYTES", help="default: half of what may be used")
    command.set_defaults(run=("_cluster", "run"))


def _add_select(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--label", required=True, metavar="COLUMN", help="the classes, or their array in a .npz")
    add("-n", "--features", dest="n_features", type=int, metavar="N", help="default: as needed")
    add("--criterion", default="fisher", help="fisher (default), wilks, bhattacharyya and others")
    add("--search", default="floating", help="floating (default), branch_and_bound and others")
    add("--include", action="append", metavar="LIST", help="columns that must be chosen")
    add("--ridge", type=float, metavar="X", help="regularise the covariances")
    add("--time-limit", type=float, metavar="SECONDS", help="for an exact or a random search")
    add("--seed", dest="random_state", type=int, metavar="N", help="for a random search")
    _add_shared(command, "the chosen columns and the label (.csv, .tsv, .parquet)")
    command.set_defaults(run=("_select", "run"))


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="fastpr", description="Fast classical pattern recognition.")
    top.add_argument("--version", action="version", version=f"fastpr {fastpr.__version__}")
    commands = top.add_subparsers(required=True, metavar="command")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    _add_cluster(command("cluster", "cluster the rows of a table, or the pixels of an image"))
    _add_select(command("select", "find the columns that best tell the classes apart"))
    demo = command("demo", "cluster a Landsat scene with K-means")
    demo.add_argument("-k", "--clusters", type=int, default=8, help="default: %(default)s")
    demo.set_defaults(run=("_demo", "demo"))
    command("warmup", "compile the kernels into the disk cache").set_defaults(
        run=("_demo", "warmup")
    )
    return top
