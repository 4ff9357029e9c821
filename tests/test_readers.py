"""What goes in comes out, through every outside reader."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from harness import ASYNC, JSON
from polars.testing import assert_frame_equal
from readers import READERS, column, commits, data_files, with_chdb, with_deltalake

FLIGHTS = """(
    year SMALLINT NOT NULL, month TINYINT NOT NULL, day TINYINT NOT NULL, dep_time INT,
    sched_dep_time INT, dep_delay INT, arr_time INT, sched_arr_time INT, arr_delay INT,
    carrier CHAR(2), flight INT, tailnum VARCHAR(6), origin CHAR(3), dest CHAR(3), air_time INT,
    distance BIGINT, hour INT, minute INT, time_hour TIMESTAMP
) DUPLICATE KEY(year, month, day) DISTRIBUTED BY HASH(flight) BUCKETS 8"""


def assert_all_read(path, expected):
    for reader in READERS:
        assert_frame_equal(reader(path).cast(expected.schema), expected, check_row_order=False)


def test_real_flights_in_one_body(node, flights):
    path = node.create("db.flights", FLIGHTS)
    reply = node.must_load("db.flights", flights.write_ndjson(), **JSON)
    assert reply["NumberLoadedRows"] == len(flights) == 336_776
    assert_all_read(path, flights)
    assert len(data_files(path)) == 1


@pytest.mark.parametrize("shifts", [range(64), range(63, -1, -1)], ids=["steps", "dictionary"])
def test_numbers_with_steps_of_every_width(node, shifts):
    draw = random.Random(1)
    longs = [draw.randrange(-(2**63), 2**63) >> shift for shift in shifts for _ in range(3000)]
    rows = pl.DataFrame({"l": [None if draw.random() < 0.1 else each for each in longs]})
    rows = rows.with_columns(i=pl.col("l").cast(pl.Int32, wrap_numerical=True), d=pl.col("l") / 7)
    path = node.create("db.t", "(l BIGINT, i INT, d DOUBLE)")
    node.must_load("db.t", rows.write_ndjson(), **JSON)
    assert_all_read(path, rows)


def test_real_flights_in_thousands_of_concurrent_requests(node, flights):
    path = node.create("db.flights", FLIGHTS)
    bodies = [piece.write_json() for piece in flights.iter_slices(50)]

    def send(share):
        with node.client() as client:
            for body in share:
                reply = client.load("db.flights", body, **ASYNC, strip_outer_array="true")
                assert reply["Status"] == "Success", reply

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(send, [bodies[start::32] for start in range(32)]))
    node.await_rows("db.flights", len(flights))
    assert_all_read(path, flights)
    assert len(commits(path)) < len(bodies) / 20


EXTREMES = {
    "BOOLEAN": [False, True],
    "TINYINT": [-128, 127],
    "SMALLINT": [-(2**15), 2**15 - 1],
    "INT": [-(2**31), 2**31 - 1],
    "BIGINT": [-(2**63), 2**63 - 1],
    "LARGEINT": [Decimal(1 - 10**38), Decimal(10**38 - 1)],
    "DECIMAL(9,2)": [Decimal("-9999999.99"), Decimal("0.07")],
    "DECIMAL(18,9)": [Decimal("0.000000001"), Decimal("999999999.999999999")],
    "FLOAT": [-3.4028234663852886e38, 0.10000000149011612],
    "DOUBLE": [-5e-324, 1.7976931348623157e308],
    "STRING": ["", "語" * 30 + "\U0010ffff"],
    "DATE": [date(1900, 1, 1), date(2299, 12, 31)],
    "DATETIME": [datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime(2262, 1, 1, 0, 0, 0, 1)],
    "TIMESTAMP": [datetime(1900, 1, 1, tzinfo=UTC), datetime(2262, 1, 1, 0, 0, 0, 1, tzinfo=UTC)],
}


@pytest.mark.parametrize("format", ["csv", "json"])
def test_every_type_at_its_extremes_and_statistics_hide_no_row(node, format):
    names = [f"c {index}" for index in range(len(EXTREMES))]
    columns = ", ".join(f"`{name}` {type}" for name, type in zip(names, EXTREMES, strict=True))
    path = node.create("db.t", f"({columns})")
    rows = [*zip(*EXTREMES.values(), strict=True), [None] * len(names)]
    for row in rows:
        texts = [None if value is None else str(value) for value in row]
        line = "\t".join("\\N" if text is None else text for text in texts)
        body = line if format == "csv" else [dict(zip(names, texts, strict=True))]
        node.must_load("db.t", body, format=format)

    def plain(value):
        # chdb hands a DATETIME to Arrow as UTC.
        return value.replace(tzinfo=None) if isinstance(value, datetime) else value

    expected = {tuple(map(plain, row)) for row in rows}
    for reader in READERS:
        assert {tuple(map(plain, row)) for row in reader(path).rows()} == expected, reader
    for name, (type, values) in zip(names, EXTREMES.items(), strict=True):
        for value in values:
            scan = pl.scan_delta(str(path))
            literal = pl.lit(value, dtype=scan.collect_schema()[name])
            assert len(scan.filter(pl.col(name) == literal).collect()) == 1, (type, value)
            text = f"'{plain(value)}'"
            found = with_chdb(path, f"`{name}` = CAST({text}, toTypeName(`{name}`))")
            assert len(found) == 1, (type, value)


def test_a_commit_has_statistics_and_its_position(node):
    path = node.create("db.t", "(id INT NOT NULL, name STRING)")
    node.must_load("db.t", "3\tc\n1\t\\N\n")
    node.must_load("db.t", "9\tz\n")
    table = DeltaTable(str(path))
    files = pl.DataFrame(table.get_add_actions(flatten=True)).sort("min.id")
    stats = files.select("num_records", "min.id", "max.id", "null_count.name", "max.name")
    assert stats.rows() == [(2, 1, 3, 1, "c"), (1, 9, 9, 0, "z")]
    positions = [a["txn"]["version"] for commit in commits(path) for a in commit if "txn" in a]
    assert positions[0] < positions[1] == table.transaction_version("millrace")
    assert (table.protocol().min_reader_version, table.protocol().reader_features) == (1, None)


def test_checkpoints_stand_in_for_old_commits(node):
    path = node.create("db.t", "(id INT, at DATETIME) PROPERTIES ('commit_interval_ms' = '0')")
    for id in range(45):
        node.must_load("db.t", [{"id": id}], **JSON)
    node.stop()
    for version in range(40):
        (path / f"_delta_log/{version:020}.json").unlink()
    for reader in READERS:
        assert sorted(reader(path)["id"]) == list(range(45))
    node.start().must_load("db.t", [{"id": 45}], **JSON)
    assert column(path, "id") == list(range(46))


def test_another_programs_commits_are_kept(node):
    path = node.create("db.t", "(id BIGINT) PROPERTIES ('commit_interval_ms' = '0')")
    node.must_load("db.t", "1\n")
    write_deltalake(str(path), pl.DataFrame({"id": [2]}), mode="append")
    DeltaTable(str(path)).optimize.compact()
    DeltaTable(str(path)).create_checkpoint()
    for id in range(3, 30):
        node.must_load("db.t", f"{id}\n")
    node.stop()
    node.start()
    assert sorted(with_deltalake(path)["id"]) == list(range(1, 30))
    assert node.table_status("db.t")["rows"] == 29
