"""`millrace load` and `millrace scan`."""

import bz2
import gzip
import json
import subprocess
import zipfile
from datetime import date

import duckdb
import polars as pl
import pytest
from harness import BINARY, JSON, wait_until
from polars.testing import assert_frame_equal
from readers import READERS, column, data_files, with_polars
from test_formats import NESTED

CLEAN = "id,unit_price,day,name\n1,2.5,2024-01-13,Zoë\n2,0.25,2024-02-01,Li\n"
ROWS = [(1, 2.5, date(2024, 1, 13), "Zoë"), (2, 0.25, date(2024, 2, 1), "Li")]
TABLE = "(id BIGINT, unit_price DOUBLE, day DATE, name STRING)"
LINES = pl.read_csv(CLEAN.encode()).write_ndjson()


def load(node, name, content, *options, table="db.t"):
    (node.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return node.run("load", table, name, *options, cwd=node.folder)


@pytest.mark.parametrize("name", ["airlines", "airports", "flights", "planes", "weather"])
def test_nycflights13_equals_duckdbs_reading(node, nycflights, name):
    (file,) = nycflights.glob(f"{name}.csv*")
    run = node.run("load", f"nyc.{name}", file, "--create", "--null", "NA")
    assert run.stdout.startswith(f"CREATE TABLE `nyc`.`{name}` ("), run.stderr
    if file.suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            file = archive.extract(f"{name}.csv", node.folder)
    theirs = duckdb.sql(
        f"SET TimeZone = 'UTC'; FROM read_csv('{file}', nullstr = 'NA', sample_size = -1)"
    ).pl()
    for reader in READERS:
        assert_frame_equal(
            reader(node.table_path(f"nyc.{name}")), theirs, check_row_order=False, check_exact=True
        )


SAVED = {
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old-mac.CSV": CLEAN.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + CLEAN.replace(",", ";") + ";;;\n",
    "tabs.txt": CLEAN.replace(",", "\t").replace("\n", "\t\n"),
    "spaced.csv": CLEAN.replace(",", ", "),
    "titled.csv": "Sales report,,,\n,,,\n"
    + CLEAN.replace("unit_price", "Unit Price ").replace("\n2", "\n  \n\n2"),
    "quoted.csv": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "year-first.csv": CLEAN.replace("2024-01-13", "2024/1/13").replace("2024-02-01", "2024/02/01"),
    "day-first.csv": CLEAN.replace("2024-01-13", "13/01/2024").replace("2024-02-01", "01/02/2024"),
    "month-first.jsonl": LINES.replace("2024-01-13", "1/13/2024").replace("2024-02-01", "2/1/2024"),
    "excel-unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.bz2": bz2.compress(LINES.encode()),
    "array.json": json.dumps([json.loads(line) for line in LINES.splitlines()], indent=2),
}


def test_files_as_people_save_them_give_the_same_rows(node):
    for index, (name, content) in enumerate(SAVED.items()):
        node.create(f"db.made{index}", TABLE)
        for table, options in [(f"db.made{index}", []), (f"db.inferred{index}", ["--create"])]:
            run = load(node, name, content, *options, table=table)
            assert run.returncode == 0, (name, run.stderr)
            assert with_polars(node.table_path(table)).rows() == ROWS, name


@pytest.mark.parametrize(
    ("content", "cause", "options"),
    [
        (CLEAN.encode("cp1252"), "line 2, column name", ["--encoding", "windows-1252"]),
        (CLEAN.replace(",", ";").replace(".", ","), "value '2,5'", ["--decimal-comma"]),
        (CLEAN.replace("2024-01-13", "01/02/2024"), "day or the month", ["--date-order", "dmy"]),
        (
            "Title\n\n" + CLEAN.replace("0.25", "n/a"),
            "line 5, column unit_price",
            ["--null", "n/a"],
        ),
        (CLEAN.replace("\n", ",x\n"), 'no column "x"', ["--ignore-unknown"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_doubtful_file_names_its_cause_and_the_option_that_settles_it(
    node, content, cause, options
):
    path = node.create("db.t", TABLE)
    refused = load(node, "file.csv", content)
    assert refused.returncode == 1 and cause in refused.stderr and options[0] in refused.stderr
    assert not data_files(path)
    assert "loaded 2 rows" in load(node, "file.csv", content, *options).stdout


def test_create_keeps_codes_and_considers_every_row_of_every_file(node):
    (node.folder / "a.csv").write_text("zip,n,at,\n" + "12345,1,2010/01/01 00:00,\n" * 50_000)
    run = load(node, "b.csv", "zip,n,at,extra\n00123,1.5,,true\n", "a.csv", "--create")
    types = [row[1] for row in node.sql("DESC db.t")["Rows"]]
    assert types == ["STRING", "DOUBLE", "DATETIME", "BOOLEAN"], run.stderr
    assert run.stderr.startswith('note: the column "zip" is STRING because of "00123"')
    assert column(node.table_path("db.t"), "zip")[:2] == ["00123", "12345"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the input is empty"),
        ("1,a\n2,b\n", "it has no header"),
        (gzip.compress(CLEAN.encode())[:-9], "cut off"),
        ("prénom\nx\n".encode("cp1252"), "--encoding"),
        ('{"a":1}\n{"a":', "invalid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_create_makes_no_table_from_an_unusable_file(node, content, cause):
    refused = load(node, "file", content, "--create")
    assert refused.returncode == 1 and cause in refused.stderr
    assert node.sql("SHOW DATABASES")["Rows"] == []


def test_a_second_run_after_an_interruption_doubles_nothing(node):
    path = node.create("db.t", "(id INT)")
    for name, ids in [("a.csv", range(10)), ("b.csv", range(10, 6_000_000))]:
        pl.DataFrame({"id": ids}).write_csv(node.folder / name)
    command = [BINARY, "load", "db.t", "a.csv", "b.csv", "--url", node.url]
    with subprocess.Popen(command, cwd=node.folder, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        wait_until(lambda: max(node.metric("request_bytes")) > 1 << 20)
        first.kill()
    second = subprocess.check_output(command, cwd=node.folder, text=True)
    assert second.startswith("a.csv: already loaded")
    assert subprocess.check_output(command, cwd=node.folder, text=True).count("already loaded") == 2
    assert with_polars(path)["id"].sort().equals(pl.Series(range(6_000_000)), check_dtypes=False)

    outputs = [
        node.run("load", "db.t", *again, input="id\n-1\n").stdout for again in ([], [], ["--again"])
    ]
    assert ["loaded 1 rows" in output for output in outputs] == [True, False, True]


def test_parquet_and_arrow_bring_their_own_types(node, flights):
    frame = flights.head(1000).with_columns(pl.concat_list("dep_time", "arr_time").alias("times"))
    frame.write_parquet(node.folder / "f.parquet")
    frame.write_ipc_stream(node.folder / "f.arrows")
    for name in ["parquet", "arrows"]:
        assert node.run("load", f"db.{name}", node.folder / f"f.{name}", "--create").returncode == 0
        assert_frame_equal(with_polars(node.table_path(f"db.{name}")), frame)


@pytest.mark.parametrize("format", ["csv", "json"])
def test_what_scan_prints_loads_back(node, format):
    definition = NESTED.replace("id INT", "id INT, s STRING, t TIMESTAMP")
    source, copy = (node.create(table, definition) for table in ["db.t", "db.copy"])
    place = {"city": 'a "b",\nc', "days": ["2024-02-29"], "at": "2024-01-02 03:04:05.5"}
    full = {
        "id": 1,
        "s": "",
        "t": "2024-01-02T03:04:05+01:00",
        "price": 1.5,
        "doc": {"a": None},
        "raw": "ff",
    }
    node.must_load(
        "db.t", [{**full, "grid": [[1]], "tags": {"k": 1}, "place": place}, {"id": 2}], **JSON
    )
    printed = node.run("scan", "db.t", "--format", format).stdout
    assert node.run("load", "db.copy", "--null", "", input=printed).returncode == 0
    assert_frame_equal(with_polars(copy), with_polars(source))


def test_scan_shows_a_table_safely(node):
    node.create("db.t", "(id INT, name STRING)")
    node.must_load("db.t", [{"id": 1, "name": "\x1b[2Ja\nb"}], **JSON)
    node.must_load("db.t", [{"id": id, "new": 0} for id in range(2, 100)], **JSON)
    lines = node.run("scan", "db.t", "--limit", 2).stdout.splitlines()
    expected = ["id name _extra", "1 \\u{1b}[2Ja\\nb NULL", '2 NULL {"new":0}', "(2 of 99 rows)"]
    assert [" ".join(line.split()) for line in lines] == expected
    assert "unknown table db.nope" in node.run("scan", "db.nope").stderr
