"""Each message that advises an option is followed as it is printed, and the result is checked."""

import re
import shlex

import numpy as np
import polars as pl
import pytest

from tests.test_cli_support import command as command
from tests.test_cli_support import table_of, text_of, write

BODY = "1.5,2\n2.5,3\n9.5,8\n"
AB = {"a": [1.5, 2.5, 9.5], "b": [2, 3, 8]}
GROUPS = "n,a,b\nA,1.5,2\nB,2.5,4\n{},4,6\nC,9.5,8\nD,8,1\n{},17.5,9\n"
WITH_TOTALS = {"a": [1.5, 2.5, 4, 9.5, 8, 17.5], "b": [2, 4, 6, 8, 1, 9]}
LESS_TOTALS = {"a": [1.5, 2.5, None, 9.5, 8, None], "b": [2, 4, None, 8, 1, None]}
DOSES = [[4.21, 3.35, 1.22], [5.13, 3.17, 1.14], [9.25, 1.31, 7.26]]


def numbered(*columns):
    return {f"column_{at + 1}": column for at, column in enumerate(columns) if column}


def headed(header, names):
    """A header of numbers over the doses, and the tables with and without it."""
    text = header + "\n" + text_of([map(str, row) for row in DOSES])
    columns = np.transpose(DOSES).tolist()
    rows = [[float(name), *column] for name, column in zip(names, columns, strict=True)]
    cures = {"--header": dict(zip(names, columns, strict=True)), "--no-header": numbered(*rows)}
    return text, "line 1", cures


# A file, the place that its message names, and what each piece of advice must give.
ADVICE = {
    "thousands or decimals": (
        "a\tb\n950\t1\n45.300\t2\n",
        "line 3: '45.300'",
        {
            "--decimal .": {"a": [950, 45.3], "b": [1, 2]},
            "--decimal ,": {"a": [950, 45300], "b": [1, 2]},
        },
    ),
    "thousands in one column": (
        "a\n950\n45.300\n",
        "line 3: '45.300'",
        {"--decimal .": {"a": [950, 45.3]}, "--decimal ,": {"a": [950, 45300]}},
    ),
    "thousands beside a version": (
        "a;v\n950;1.2\n45.300;x\n7;y\n",
        "line 3: '45.300'",
        {"--decimal .": {"a": [950, 45.3, 7]}, "--decimal ,": {"a": [950, 45300, 7]}},
    ),
    "decimal commas with no header": (
        "1,05\n2,50\n",
        "line 1: '1,05'",
        {
            "--separator semicolon --decimal ,": numbered([1.05, 2.5]),
            "--columns 1-2": numbered([1, 2], [5, 50]),
        },
    ),
    "one decimal comma after a space": (
        "Ann 7,52\nBo 8,11\n",
        "line 1: 'Ann 7,52'",
        {
            "--separator space --decimal ,": numbered(None, [7.52, 8.11]),
            "--separator comma": numbered(None, [52, 11]),
        },
    ),
    "a decimal comma after what looks like thousands": (
        "17 175,5\n19 180,2\n",
        "line 1: '17 175,5'",
        {"--separator space --decimal ,": numbered([17, 19], [175.5, 180.2])},
    ),
    "tenths with no header": (
        "".join(f"{20 + at % 3},{at * 7 % 10}\n" for at in range(10)),
        "line 1: '20,0'",
        {
            "--separator semicolon --decimal ,": numbered(
                [20, 21.7, 22.4, 20.1, 21.8, 22.5, 20.2, 21.9, 22.6, 20.3]
            )
        },
    ),
    "tabs and spaces": (
        "1.5\t2 7\n2.5\t3  1\n",
        "line 1",
        {
            "--separator space": numbered([1.5, 2.5], [2, 3], [7, 1]),
            "--separator tab": numbered([1.5, 2.5]),
        },
    ),
    "tabs and spaces under a header": (
        "a \tb c\n1.5\t2 1\n9.5  8\t 2\n",
        "line 3: '9.5  8'",
        {"--separator space": {"a": [1.5, 9.5], "b": [2, 8], "c": [1, 2]}},
    ),
    "subtotals with no name": (
        GROUPS.format("", ""),
        "line 4 holds the sums",
        {"--totals": LESS_TOTALS, "--no-totals": WITH_TOTALS},
    ),
    "means of groups": (
        "n,a\nA,1\nB,2\nAverage,1.5\nC,5\nD,6\nAverage,5.5\n",
        "line 4 has 'Average'",
        {"--totals": {"a": [1, 2, None, 5, 6, None]}},
    ),
    "quoted thousands": (
        '"1,500",7\n"2,500",9\n',
        "line 1: '1,500'",
        {
            "--decimal .": numbered([1500, 2500], [7, 9]),
            "--decimal ,": numbered([1.5, 2.5], [7, 9]),
        },
    ),
    "one column of decimal commas": (
        "a\n1,5\n2,25\n",
        "line 1 ('a')",
        {
            "--separator semicolon --decimal ,": {"a": [1.5, 2.25]},
            "--skip-lines 1-1": numbered([1, 2], [5, 25]),
        },
    ),
    "one decimal comma": (
        "a\n1\n2,5\n9\n7\n",
        "line 3 ('2,5')",
        {"--separator semicolon --decimal ,": {"a": [1, 2.5, 9, 7]}},
    ),
    "row names or a decimal comma": (
        "a,b\n701,1,2\n705,9,8\n",
        "line 1 ('a,b')",
        {"--header": {"a": [1, 9], "b": [2, 8]}},
    ),
    "title, no header": (
        "Survey\n\n" + BODY,
        "line 1 ('Survey')",
        {"--skip-lines 1-2": numbered(*AB.values())},
    ),
    "a title over one column": (
        "Survey\n\na\n1\n3\n9\n",
        "line 3: 'a'",
        {"--skip-lines 1-2": {"a": [1, 3, 9]}},
    ),
    "footnote of two lines": (
        f'a,b\n{BODY}"Source:\nus"\n',
        "line 5",
        {"--skip-lines 5-6": AB},
    ),
    "footnotes": (f"a,b\n{BODY}\nSource: us\nIn mm\n", "line 6", {"--skip-lines 6-7": AB}),
    "open quote": (f'a,b\n{BODY}"note,\n', "line 5", {"--skip-lines 5": AB}),
    "units": (
        "a,b\nmm,g\n" + BODY,
        "line 2: 'mm'",
        {
            "--skip-lines 2": AB,
            "--skip-lines 1-1": dict(zip(["mm", "g"], AB.values(), strict=True)),
        },
    ),
    "details above the header": (
        "By,Lab\nSite,Leeds\na,b\n" + BODY * 2,
        "line 2: 'Site'",
        {"--skip-lines 1-2": {name: values * 2 for name, values in AB.items()}},
    ),
    "word among numbers": (
        "a,b\n1.5,2\nit's lost,3\n9.5,8\n",
        "line 3",
        {
            '--na="it\'s lost"': {"a": [1.5, None, 9.5], "b": [2, None, 8]},
            "--exclude='a'": {"b": [2, 3, 8]},
        },
    ),
    "codes with no zeros": (
        "-dept,b\n11,2\n2A,3\n75,8\n",
        "line 3: '2A'",
        {"--exclude='-dept'": {"b": [2, 3, 8]}},
    ),
    "years under a comment": (
        "# by year\n2019,2020\n" + BODY,
        "line 2",
        {
            "--header, with --skip-lines 1-1": {"2019": AB["a"], "2020": AB["b"]},
            "--no-header, with --skip-lines 1-1": numbered([2019, *AB["a"]], [2020, *AB["b"]]),
        },
    ),
    "whole names": headed("5,2,3", ["5", "2", "3"]),
    "short names": headed("2.5,0.5,1.5", ["2.5", "0.5", "1.5"]),
    "quoted names": headed('"4.25","1.25","3.75"', ["4.25", "1.25", "3.75"]),
    "subtotals": (
        GROUPS.format("Subtotal", "Subtotal"),
        "line 4 has 'Subtotal'",
        {
            "--totals": LESS_TOTALS,
            "--skip-lines 4,7": {"a": [1.5, 2.5, 9.5, 8], "b": [2, 4, 8, 1]},
            "--no-totals": WITH_TOTALS,
        },
    ),
    "totals of groups": (
        GROUPS.format("East Total", "West Total"),
        "line 4 has 'East Total'",
        {"--totals": LESS_TOTALS, "--no-totals": WITH_TOTALS},
    ),
    "totals as a category": (
        GROUPS.format("all", "all"),
        "line 4 has 'all'",
        {"--totals": LESS_TOTALS},
    ),
    "a total first": (
        "n,a\nTotal,13.5\nA,1.5\nB,2.5\nC,9.5\n",
        "line 2 has 'Total'",
        {"--totals": {"a": [None, 1.5, 2.5, 9.5]}},
    ),
    "a subtotal, and a last total": (
        "n,a\nA,1.5\nB,2.5\nSub-total,4\nC,9.5\nD,1\nTotal,14.5\n",
        "line 4 has 'Sub-total'",
        {"--totals": {"a": [1.5, 2.5, None, 9.5, 1, None]}},
    ),
    "a subtotal, and no last total": (
        "n,a\nA,1.5\nB,2.5\nSubtotal,4\nC,9.5\nD,1\n",
        "line 4 has 'Subtotal'",
        {"--totals": {"a": [1.5, 2.5, None, 9.5, 1]}},
    ),
    "identifiers with no header": (
        "842302,M,17.9,10\n84300903,M,19.5,21\n8670,B,15.5,19\n",
        "line 1: '842302'",
        {
            "--exclude 1": numbered(None, None, [17.9, 19.5, 15.5], [10, 21, 19]),
            "--columns 1,3-4": numbered(
                [842302, 84300903, 8670], None, [17.9, 19.5, 15.5], [10, 21, 19]
            ),
        },
    ),
    "dead sensors": (
        "a;b\n1,5;2\n-999,9;-999,9\n9,5;8\n",
        "line 3: '-999,9'",
        {
            "--na=-999,9": {"a": [1.5, None, 9.5], "b": [2, None, 8]},
            "--not-na=-999.9": {"a": [1.5, -999.9, 9.5], "b": [2, -999.9, 8]},
        },
    ),
}


@pytest.mark.parametrize("name", ADVICE)
def test_advice_gives_what_it_promises(fastpr, name):
    text, place, cures = ADVICE[name]
    message = fastpr.error("cluster -k 2", write(text))
    assert place in message
    for cure, expected in cures.items():
        parts = cure.split(", with ")
        assert all(part in message for part in parts)
        assert table_of(f"in.csv {' '.join(parts)}") == expected


@pytest.mark.parametrize(
    ("text", "unsafe"),
    [
        ("a,b\n1,2 kg\n2,900 g\n3,800 g\n", "--na|--skip-lines"),
        ("a,b\n1.5,2\n(3),3\n2,4\n", "--na|--skip-lines"),
        ("a,b\n1.5,2\noops,3\n2,4\n", "--skip-lines"),
        ("a\tb\n1.5\t2\n9.5 8\t2\n3\t4\n", "--na|--skip-lines"),
        ("a\n1\n2,5\n9\n7\n", "--skip-lines"),
        ("a,b,c\n1,2,3\n4,5\n6,7\n7,8,9\n1,2,4\n2,2,2\n", "--skip-lines"),
        ("a,b\n701,1,2\n705,9,8\n", "--skip-lines"),
    ],
)
def test_no_advice_would_lose_measurements_or_cluster_names(fastpr, text, unsafe):
    assert not re.search(unsafe, fastpr.error("cluster -k 2", write(text)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_wrong_one_of_the_advised_encodings_gives_no_result(fastpr, encoding):
    write(f"é,b\n{BODY}", encoding=encoding)
    for advised in re.findall(r"--encoding (\S+)", fastpr.error("cluster in.csv -k 2")):
        if advised == encoding:
            assert table_of(f"in.csv --encoding {advised}") == {"é": AB["a"], "b": AB["b"]}
        else:
            fastpr.error(f"cluster in.csv -k 2 --encoding {advised}")


def test_a_repeated_name_is_settled_by_names_that_no_column_has(fastpr):
    write("3,x,x\n7,1,2\n5,9,8\n")
    assert "give 'x_2' or 'x_3'" in fastpr.error("cluster in.csv -k 2 --columns x")
    assert table_of("in.csv --columns x_3") == {"x_3": [2, 8]}


def test_the_emptiest_column_can_be_excluded(fastpr):
    write("a,b,c\n1,,5\n2,,6\n4,,8\n,3,7\n,4,7\n")
    assert "'b': --exclude it" in fastpr.error("cluster in.csv -k 1")
    assert table_of("in.csv --exclude b") == {
        "a": [1, 2, 4, None, None],
        "c": [5, 6, 8, None, None],
    }


def test_an_infinity_can_be_named_as_missing(fastpr):
    np.save("in.npy", [1, -np.inf, 9])
    assert "--na=-inf" in fastpr.error("cluster in.npy -k 1")
    assert table_of("in.npy --na=-inf") == {"column_1": [1, None, 9]}


@pytest.mark.parametrize("method", ["kmeans", "average"])
def test_a_row_to_drop_is_named_by_its_line(fastpr, method):
    line = f"cluster in.csv -k 2 --method {method} --metric cosine"
    write("a,b\n1,NA\n3,4\n5,1\n0,0\n1,2\n")
    assert "line 5 is all zero" in fastpr.error(line)
    assert fastpr.report(f"{line} --skip-lines 5")["rows_used"] == 3


def test_a_column_to_drop_is_named(fastpr):
    write("n,a,b,c\nx,1,2,3\nx,3,4,7\nx,5,1,6\nx,0,0,0\nx,1,3,4\n")
    line = "cluster in.csv -k 2 --method average --metric mahalanobis"
    message = fastpr.error(line)
    assert "'c' is a linear combination" in message
    assert "VI" not in message
    assert fastpr.report(f"{line} --exclude c")["columns_used"] == ["a", "b"]


@pytest.mark.parametrize("method", ["average", "ward", "flexible"])
def test_the_memory_that_is_asked_for_gives_the_same_clusters(fastpr, rng, method):
    line = f"cluster {saved(rng.normal(size=(400, 3)), 'npy')} -k 5 --method {method}"
    needed = re.search(r"needs (\S+) bytes", fastpr.error(f"{line} --max-memory 100"))[1]
    assert fastpr.report(f"{line} --max-memory {needed}") == fastpr.report(line)


def saved(values, suffix):
    frame = pl.DataFrame(values, orient="row")
    writers = {"npy": lambda name: np.save(name, values)}
    writers |= {"csv": frame.write_csv, "parquet": frame.write_parquet}
    writers[suffix](f"in.{suffix}")
    return f"in.{suffix}"


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
@pytest.mark.parametrize(
    ("fill", "dtype", "columns", "share"),
    [
        (-9999, "f8", [0, 1, 2], 0.1),
        (-9999, "i2", [1], 0.8),
        (-9999.9, "f4", [0, 2], 0.1),
        (999999, "f8", [2], 0.1),
        (65535, "u2", [0, 1], 0.1),
        (-(2**63), "i8", [0, 1], 0.1),
        (9.96921e36, "f4", [0], 0.1),
        (-5000, "f8", [0, 1], 0.1),
        (0, "f8", [1, 2], 0.1),
        (-9999, "f8", [0, 1], 0.0008),
        (-9999, "f8", [1], 0.0003),
        (9.96921e36, "f8", [1], 0.0003),
        (-999.25, "f4", [1], 0.1),
    ],
)
def test_a_far_value_in_many_rows_is_asked_about(fastpr, rng, suffix, fill, dtype, columns, share):
    values = rng.normal(1000, 5, (3000, 3)).astype(dtype)
    dead = np.sort(rng.choice(3000, round(3000 * share), replace=False))
    values[np.ix_(dead, columns)] = fill
    name = saved(values, suffix)
    message = fastpr.error(f"cluster {name} -k 2")
    assert (f"line {dead[0] + 2}:" if suffix == "csv" else f"row {dead[0] + 1}:") in message
    missing, real = re.findall(r"--(?:not-)?na=\S+", message)
    first = next(iter(table_of(f"{name} {missing}").values()))
    assert [row for row, value in enumerate(first) if value is None] == dead.tolist()
    assert None not in next(iter(table_of(f"{name} {real}").values()))


def test_na_is_not_advised_where_it_would_take_real_values_too(fastpr, rng):
    values = np.column_stack([rng.normal(1000, 5, (99, 2)), rng.poisson(1, 99)])
    values[:9, :2] = 0
    message = fastpr.error(f"cluster {saved(values, 'csv')} -k 2")
    assert "--na would take it from 'column_2' too" in message
    assert "--na=" not in message


@pytest.mark.parametrize(("fill", "low", "high"), [(99, 1, 6), (-9, 1, 6), (-200, 0, 2000)])
def test_a_short_code_in_several_columns_is_asked_about(fastpr, rng, fill, low, high):
    values = rng.integers(low, high, (200, 3))
    values[5:20] = fill
    assert f"--na={fill} " in fastpr.error(f"cluster {saved(values, 'csv')} -k 2")


@pytest.mark.parametrize("fills", [(-9999, 9999), (-9999, -8888), (9998, 9999), (1e20, 1e36)])
def test_two_fill_values_are_asked_about_in_turn(fastpr, rng, fills):
    values = rng.normal(20, 5, (200, 2))
    values[:10], values[10:20] = fills
    line = f"cluster {saved(values, 'csv')} -k 2"
    for _ in range(2):
        line += " " + shlex.split(re.search(r"--na=\S+", fastpr.error(line))[0])[0]
    assert fastpr.report(line)["rows_missing"] == 20


ORDINARY = {
    "saturated pixels": lambda rng: rng.normal(200, 60, (2000, 4)).clip(0, 255).round(),
    "faint pixels": lambda rng: rng.choice([0, 0, 0, 1, 2, 255], (500, 6)),
    "counts with many zeros": lambda rng: rng.poisson(0.3, (2000, 5)),
    "amounts with many zeros": lambda rng: (
        rng.normal(99, 2, (900, 3)) * (rng.random((900, 3)) < 0.2)
    ),
    "a heavy tail": lambda rng: rng.pareto(0.5, (2000, 4)).round(),
    "prices": lambda rng: rng.choice([199, 299, 499, 999], (300, 2)),
    "sizes of memory": lambda rng: rng.choice([512, 1024, 4096, 32768], (300, 2)),
    "masses of planets": lambda rng: rng.choice([3e23, 1.2e24, 5.9e24, 1.9e27], (300, 2)),
    "pressures": lambda rng: rng.integers(996, 1001, (300, 2)),
    "a scale from -1": lambda rng: rng.integers(-1, 9, (300, 4)),
    "signed integers": lambda rng: rng.integers(-99, 100, (2000, 3)),
    "flags": lambda rng: rng.integers(2, size=(300, 9)) * 100,
    "coordinates": lambda rng: rng.integers(10**5, 10**6, (300, 2)),
    "far groups": lambda rng: rng.normal(size=(300, 3)) + 1e4 * rng.integers(2, size=(300, 1)),
    "one outlier": lambda rng: np.append(rng.normal(size=(99, 2)), [[1e6, 1e6]], axis=0),
}


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_numbers_raise_no_question(fastpr, rng, name, has_header):
    values = ORDINARY[name](rng)
    pl.DataFrame(values, orient="row").write_csv("in.csv", include_header=has_header)
    assert list(table_of("in.csv").values()) == values.T.tolist()


@pytest.mark.parametrize("word", ["average", "All", "total", "Total Recall", "Mean Girls"])
@pytest.mark.parametrize("step", [3, 40])
def test_ordinary_words_are_no_totals(fastpr, rng, word, step):
    values = rng.integers(1, 9, (40, 2)).tolist()
    rows = [[word if at % step == 2 else "b", *map(str, row)] for at, row in enumerate(values)]
    write(text_of([["n", "a", "b"], *rows]))
    assert table_of("in.csv")["a"] == [row[0] for row in values]


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_an_image_with_its_bands_first_is_asked_about(fastpr, rng, save):
    image = rng.integers(9, size=(30, 40, 3), dtype="u1") + np.arange(40, dtype="u1")[:, None] * 5
    np.save("last.npy", image)
    fastpr.report("cluster last.npy -k 2 -o expected.npy")
    name = "in.npy" if save is np.save else "in.npz"
    save(name, np.ascontiguousarray(image.transpose(2, 0, 1)))
    first, last = re.findall(r"--band-axis \S+", fastpr.error(f"cluster {name} -k 2"))
    fastpr.report(f"cluster {name} -k 2 -o out.npy {first}")
    assert np.load("out.npy").tolist() == np.load("expected.npy").tolist()
    fastpr.report(f"cluster {name} -k 2 -o out.npy {last}")
    assert np.load("out.npy").shape == (3, 30)
    assert "--band-axis does not apply" in fastpr.error("cluster in.csv -k 2 --band-axis 0")
