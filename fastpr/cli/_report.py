"""What a run did, as text or as JSON. No text from the file is ever markup or a control code."""

import argparse
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fastpr._core.labels import printable
from fastpr.cli._dataset import Dataset
from fastpr.cli._table import counted, listed


def _plain(value: Any) -> Any:
    """As JSON's own types. It has no NaN or infinity, so they are null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _facts(data: Dataset, args: argparse.Namespace) -> dict[str, Any]:
    names, n_rows = data.table.names, len(data.complete)
    return {
        "rows": n_rows,
        "rows_used": len(data.rows),
        "rows_missing": n_rows - len(data.rows) - len(data.totals),
        "columns_used": data.names,
        "columns_left_out": {names[i]: data.left_out[i] for i in sorted(data.left_out)},
        "missing_by_column": {k: n for k, n in zip(data.names, data.missing, strict=True) if n},
        "standardized": args.standardize,
        "notes": data.table.notes,
        "output": args.output and str(args.output),
        "plot": args.plot and str(args.plot),
    }


def _account(facts: dict[str, Any], fate: str) -> list[str]:
    lines = [
        f"Used {facts['rows_used']:,} of {counted(facts['rows'], 'row')} and "
        f"{counted(len(facts['columns_used']), 'column')}{', standardised' * facts['standardized']}"
        f": {listed(facts['columns_used'])}"
    ]
    by_reason: dict[str, list[str]] = {}
    for name, reason in facts["columns_left_out"].items():
        by_reason.setdefault(reason, []).append(name)
    lines += [f"Left out ({reason}): {listed(names)}" for reason, names in by_reason.items()]
    if facts["rows_missing"]:
        worst = sorted(facts["missing_by_column"].items(), key=lambda pair: -pair[1])
        where = listed([f"{name} ({count:,})" for name, count in worst], 8)
        rows = counted(facts["rows_missing"], "row")
        lines.append(f"Missing values in {rows}, {fate}{': ' * bool(where)}{where}")
    return lines + facts["notes"]


def _grid(rows: Sequence[Sequence[str]]) -> str:
    table = Table(box=None, pad_edge=False)
    for title in rows[0]:
        table.add_column(Text(printable(title)), justify="right", no_wrap=True, max_width=40)
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=1000)
    with console.capture() as capture:
        console.print(table)
    return capture.get()


def show(
    data: Dataset,
    args: argparse.Namespace,
    result: dict[str, Any],
    fate: str,
    lines: list[str],
    grid: Sequence[Sequence[str]],
) -> None:
    """`result` is for JSON. The rest is for people, with the `fate` of incomplete rows."""
    facts = _facts(data, args)
    if args.json:
        print(json.dumps(_plain(result | facts), allow_nan=False))
        return
    print(*map(printable, [*_account(facts, fate), "", *lines, ""]), _grid(grid), sep="\n", end="")
    if written := [str(path) for path in (args.output, args.plot) if path]:
        print(f"\nWrote {printable(' and '.join(written))}")
