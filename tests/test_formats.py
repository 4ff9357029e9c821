"""The rest of Stream Load: compression, Arrow and Parquet, expressions, Doris' spellings."""

import bz2
import gzip
import io
import json
import re
import zlib
from datetime import date, datetime
from decimal import Decimal
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import JSON, SYNC, raw_load, read_reply, wait_until
from readers import READERS, column, data_files, with_polars
from test_readers import FLIGHTS, assert_all_read

COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "deflate": zlib.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.fixture
def path(node):
    return node.create("db.t", "(id INT NOT NULL, name STRING)")


def as_arrow(table, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue()


def as_parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


@pytest.mark.parametrize("method", COMPRESSORS)
def test_compressed_bodies_load_whole_or_not_at_all(node, path, method):
    compress = COMPRESSORS[method]
    large = "".join(f"{id}\tname\n" for id in range(400_000)).encode()
    for damaged in [compress(large)[:-5], compress(b"1\ta\n") + b"trailing", large]:
        assert "cannot decompress" in node.load("db.t", damaged, format=method)["Message"]
    node.must_load("db.t", compress(large[:1_000_001]) + compress(large[1_000_001:]), format=method)
    for id, header in enumerate(["compression", "Content-Encoding", "compress_type"], 400_000):
        node.must_load("db.t", compress(b'{"id":%d}' % id), **JSON, **{header: method})
    assert column(path, "id") == list(range(400_003))


def test_a_body_that_is_not_what_its_headers_say_is_told_what_to_send(node, path):
    assert "Content-Encoding" in node.load("db.t", gzip.compress(b"1\ta"))["Message"]
    assert "format: parquet" in node.load("db.t", as_parquet(pa.table({"id": [1]})))["Message"]
    for format in ["arrow", "parquet"]:
        assert (
            "cannot read the body as" in node.load("db.t", "1\tnot that", format=format)["Message"]
        )
    cut_off = as_arrow(pa.table({"id": range(100)}))[:-50]
    assert "middle of a message" in node.load("db.t", cut_off, format="arrow")["Message"]
    both = {"compression": "gzip", "Content-Encoding": "gzip"}
    assert "another header" in node.load("db.t", "", **both)["Message"]
    assert not data_files(path)


@pytest.mark.parametrize("format", ["arrow", "parquet", "csv_with_names"])
def test_real_flights_with_their_columns_in_another_order(node, flights, format):
    path = node.create("db.flights", FLIGHTS)
    shuffled = flights.select(reversed(flights.columns))
    bodies = {
        "arrow": lambda: as_arrow(shuffled.to_arrow(), compression="lz4"),
        "parquet": lambda: as_parquet(shuffled.to_arrow(), compression="gzip"),
        "csv_with_names": lambda: shuffled.write_csv(line_terminator="\r\n", null_value="NA"),
    }
    node.must_load("db.flights", bodies[format](), format=format, null_value="NA")
    assert_all_read(path, flights)


NESTED = """(id INT, price DECIMAL(20,3), doc JSON, raw VARBINARY, grid ARRAY<ARRAY<INT>>,
    tags MAP<STRING,DOUBLE>, place STRUCT<city STRING, days ARRAY<DATE>, at DATETIME>)"""


@pytest.mark.parametrize("format", ["json", "csv", "arrow", "parquet"])
def test_nested_types_reach_every_reader(node, format):
    path = node.create("db.t", NESTED)
    place = {"city": "Köln", "days": [date(2024, 2, 29), None], "at": datetime(2024, 1, 2, 3, 4, 5)}
    full = {
        "id": 1,
        "price": Decimal("12345678901234567.891"),
        "doc": '{"a":[1,"x"]}',
        "raw": b"\0\xff",
    }
    full |= {"grid": [[1, None], [], [3]], "tags": {"k": 0.5, "none": None}, "place": place}
    rows = [full, {**dict.fromkeys(full), "id": 2}]
    if format in ("arrow", "parquet"):
        table = pa.Table.from_pylist(rows).drop_columns("tags")
        tags = pa.array([row["tags"] for row in rows], pa.map_(pa.string(), pa.float64()))
        body = {"arrow": as_arrow, "parquet": as_parquet}[format](table.append_column("tags", tags))
    else:
        plain = json.loads(json.dumps({**full, "raw": "00ff", "doc": {"a": [1, "x"]}}, default=str))
        fields = [
            value if isinstance(value, str) else json.dumps(value) for value in plain.values()
        ]
        body = [plain, {"id": 2}] if format == "json" else "\t".join(fields) + "\n2" + "\t\\N" * 6
    node.must_load("db.t", body, format=format)
    for reader in READERS:
        # chdb hands bytes to Arrow as a string.
        first, second = reader(path).cast({"raw": pl.Binary}).sort("id").to_dicts()
        first["place"]["at"] = first["place"]["at"].replace(tzinfo=None)
        if isinstance(first["tags"], list):
            first["tags"] = {pair["key"]: pair["value"] for pair in first["tags"]}
        assert first == full, reader
        assert (second["price"], second["doc"], second["raw"]) == (None, None, None), reader


def test_nan_is_kept_and_never_hidden_by_statistics(node):
    path = node.create("db.t", "(v DOUBLE)")
    node.must_load("db.t", as_arrow(pa.table({"v": [1.0, float("nan")]})), format="arrow")
    assert len(pl.scan_delta(str(path)).filter(pl.col("v") > 5).collect()) == 1


def test_computed_columns_where_and_the_error_log(node):
    path = node.create("db.t", "(id BIGINT, day DATE, total DECIMAL(9,2))")
    body = {"data": [{"o": {"id": id}, "t": 86400 * id, "cents": id * 101} for id in range(5)]}
    body["data"][3]["cents"] = "many\nlines"
    headers = {
        **JSON,
        "json_root": "$.data",
        "strip_outer_array": "true",
        "jsonpaths": '["$.o.id", "$.t", "$.cents"]',
        "columns": "id, t, cents, day = to_date(from_unixtime(t)), total = cents / 100",
        "where": "id >= 2",
    }
    failed = node.load("db.t", json.dumps(body), **headers)
    reply = node.must_load("db.t", json.dumps(body), **headers, max_filter_ratio=0.34)
    counts = [reply[f"Number{kind}Rows"] for kind in ["Total", "Loaded", "Filtered", "Unselected"]]
    assert (failed["Status"], counts) == ("Fail", [5, 2, 1, 2])
    assert with_polars(path).rows() == [
        (id, date(1970, 1, 1 + id), id * Decimal("1.01")) for id in (2, 4)
    ]

    merged = node.load("db.t", json.dumps(body), **{**headers, **SYNC})
    tracking_url = re.search(
        r"The tracking url: (\S+error_log_[0-9a-f]+_[0-9a-f]+)$", merged["Message"]
    )
    for url in [failed["ErrorURL"], reply["ErrorURL"], tracking_url[1]]:
        (line,) = build_opener(ProxyHandler({})).open(url).read().decode().splitlines()
        assert line.startswith("Error: line 1, column total") and '. Row: {"o": {"id": 3}' in line
    assert node.request("GET", "/api/_load_error_log?file=../lock")[0].status == 404


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ('skip;1\t"a"', {"line_delimiter": ";", "skip_lines": 1, "trim_double_quotes": "true"}),
        ("name,id\nSTRING,INT\na,1", {"format": "csv_with_names_and_types"}),
        ("x,y\na,1", {"format": "csv_with_names", "columns": "name, id"}),
        ('{"id":1,"name":"a"}', {**JSON, "read_json_by_line": "true", "merge_type": "APPEND"}),
        ("1\ta", {"group_commit": "sync_mode"}),
    ],
)
def test_doris_spellings(node, path, body, headers):
    reply = node.must_load("db.t", body, **headers)
    assert with_polars(path).rows() == [(1, "a")]
    assert (
        reply.get("GroupCommit", False)
        == reply["Label"].startswith("group_commit_")
        == ("group_commit" in headers)
    )
    assert node.get(f"/api/db/get_load_state?label={reply['Label']}")["data"] == "VISIBLE"


def test_cancel_aborts_a_running_load_and_frees_its_label(node, path):
    def cancel(path):
        return json.loads(node.request("POST", path)[1])["status"]

    with node.socket() as slow:
        slow.sendall(raw_load("db.t", b"1\t", length=3, label="a"))
        wait_until(lambda: node.load_state("db", "a") == "PREPARE")
        assert [cancel("/api/db/a/_cancel"), cancel("/api/db/t/_cancel?label=a")] == ["OK", "OK"]
        assert node.load_state("db", "a") == "ABORTED"
        slow.sendall(b"a")
        assert read_reply(slow)["Message"] == "the load was cancelled"
    node.must_load("db.t", "2\tb", label="a")
    assert [cancel("/api/db/a/_cancel"), cancel("/api/db/never/_cancel")] == ["FAILED", "FAILED"]
    assert column(path, "id") == [2]


def test_what_clients_probe(node, path):
    assert json.loads(node.request("GET", "/api/bootstrap", headers={})[1])["msg"] == "Success"
    assert (
        node.get("/api/db/t/_stream_load_meta?type=nodes")["nodes"]["http"]
        == f"127.0.0.1:{node.port}"
    )


def test_limits_are_above_what_they_promise_and_refuse_what_is_past_them(node):
    wide = node.create("db.wide", "(" + ", ".join(f"c{index} INT" for index in range(4096)) + ")")
    node.must_load("db.wide", "".join("\t".join([str(row)] * 4096) + "\n" for row in range(600)))
    assert column(wide, "c4095") == list(range(600))
    path = node.create("db.t", "(v STRING)")
    node.must_load("db.t", "x" * (16 << 20) + "\nshort")
    node.must_load("db.t", '{"v":' + "[" * 63 + "]" * 63 + "}", **JSON)
    assert "longer than 16 MiB" in node.load("db.t", "x" * (17 << 20))["Message"]
    assert "64 levels" in node.load("db.t", '{"v":' + "[" * 64 + "]" * 64 + "}", **JSON)["Message"]
    assert "128 levels" in node.load("db.t", "x", where="(" * 5000)["Message"]
    assert sorted(map(len, column(path, "v"))) == [5, 126, 16 << 20]
    assert node.peak_memory_mib() < 512
