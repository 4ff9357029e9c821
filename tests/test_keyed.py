"""Tables with a key, through each interface."""

import io
import threading
import time

import polars as pl
import pytest
from deltalake import DeltaTable
from harness import ASYNC, JSON, wait_until
from native import Connection
from readers import READERS, agreed_rows, column, commits, live_files, with_chdb

KEYED = "(id INT, name STRING NOT NULL DEFAULT 'none', ver INT) PRIMARY KEY(id)"


def arrow(frame):
    frame.write_ipc_stream(body := io.BytesIO())
    return body.getvalue()


def test_every_interface_upserts_and_deletes(node, tmp_path):
    path = node.create("db.t", KEYED)
    node.must_load("db.t", "".join(f"{id}\told\t5\n" for id in range(14)))
    node.must_load("db.t", "0\tnew\t0\n1\t\\N\t1", columns="id, name, __op")
    node.must_load("db.t", "2", columns="id, __op = 'delete'")
    node.must_load("db.t", "3\tx\t1", merge_type="DELETE")
    node.must_load("db.t", "4\tx\t9\n5\tdoris\t1", merge_type="MERGE", delete="ver = 9")
    node.must_load("db.t", "6\tx\t1\t1", hidden_columns="__DORIS_DELETE_SIGN__")
    assert node.ingest("db.t", [{"id": 7, "__op": 1}, {"id": 8, "ver": 8}])[0] == 200
    frame = pl.DataFrame({"id": [9, 10], "name": ["arrow", None], "__op": [0, 1]})
    node.must_load("db.t", arrow(frame), format="arrow", partial_update="true")
    with Connection(node) as connection:
        mode = {"partial_columns": "id, ver", "merge_condition": "ver"}
        assert connection.write(1, "db.t", b'{"id":11,"ver":4} {"id":12,"ver":6}', **mode).rows == 2
    (file := tmp_path / "changes.csv").write_text("\ufeffID;Ver\r\n13;7\r\n14;1\r\n")
    assert node.run("load", "db.t", file, "--partial", "--merge-condition", "ver").returncode == 0
    expected = [(0, "new", None), (5, "doris", 1), (8, "none", 8), (9, "arrow", 5), (11, "old", 5)]
    expected += [(12, "old", 6), (13, "old", 7), (14, "none", 1)]
    assert sorted(agreed_rows(path)) == expected
    scanned = pl.read_csv(node.run("scan", "db.t", "--format", "csv").stdout.encode())
    assert sorted(scanned.rows()) == expected and node.metric("keys") == [8]


def test_large_typed_loads_with_few_deletes(node):
    path, ids = node.create("db.t", KEYED), pl.int_range(400_000, eager=True).alias("id")
    frame = pl.DataFrame(ids).with_columns(
        name=pl.lit("x"), __op=pl.when(ids == 399_000).then(pl.lit("delete"))
    )
    frame.write_parquet(parquet := io.BytesIO())
    for format, body in [("parquet", parquet.getvalue()), ("arrow", arrow(frame))]:
        node.must_load("db.t", "399000\tx\t1")
        node.must_load("db.t", body, format=format)
        assert column(path, "id") == ids.filter(ids != 399_000).to_list()


def test_composite_keys_are_told_apart_and_a_batch_condenses(node):
    path = node.create("db.t", "(a STRING, b STRING, at DATETIME, v INT) UNIQUE KEY(a, b, at)")
    keys = [("ab", "c"), ("a", "bc"), ("", "x"), (None, "x"), ("é" * 9000, ""), ("a\0", "bc")]
    node.must_load("db.t", [{"a": a, "b": b, "v": v} for v in range(99) for a, b in keys], **JSON)
    assert agreed_rows(path) == sorted(((*key, None, 98) for key in keys), key=repr)
    assert live_files(path)["num_records"].to_list() == [len(keys)]


def test_masks_of_any_size_and_shape_are_read_alike(node):
    path = node.create("db.t", "(id INT PRIMARY KEY, v INT)")
    expected = dict.fromkeys(range(300_000), 0)
    node.must_load("db.t", "".join(f"{id}\t0\n" for id in expected))
    for v, ids in enumerate([[0], range(1, 9), range(10, 70_000), range(70_001, 300_000, 7)], 1):
        node.must_load("db.t", "".join(f"{id}\t{v}\n" for id in ids))
        expected.update(dict.fromkeys(ids, v))
        assert all(dict(read(path).rows()) == expected for read in READERS)
    # The bounds of a masked file still hold.
    assert with_chdb(path, "id = 0").rows() == [(0, 1)]
    vectors = [a["add"].get("deletionVector") for c in commits(path) for a in c if "add" in a]
    assert {vector["storageType"] for vector in vectors if vector} == {"i", "u"}
    assert DeltaTable(str(path)).protocol().reader_features == ["deletionVectors"]


@pytest.mark.parametrize(
    ("table", "headers", "cause"),
    [
        ("t", {"partial_update": "true", "columns": "id, v"}, "it lacks must, which is NOT NULL"),
        ("t", {"partial_update": "true", "columns": "must, v"}, "it lacks id, which is in the key"),
        ("t", {"columns": "id, v"}, "column must: NULL or missing"),
        ("t", {"columns": "id, __op"}, "not 0, upsert, 1 or delete"),
        ("t", {"merge_condition": "must"}, "not a number or a time"),
        ("t", {"merge_type": "MERGE"}, "need each other"),
        ("log", {"partial_update": "true"}, "only primary key table support partial update"),
        ("log", {"columns": "id, __DORIS_DELETE_SIGN__"}, "needs a primary key table"),
        ("log", {"columns": "id, __op"}, "__op needs a primary key table"),
    ],
)
def test_what_cannot_be_applied_is_refused_before_it_is_logged(node, table, headers, cause):
    node.create("db.t", "(id INT PRIMARY KEY, must STRING NOT NULL, v INT)")
    node.create("db.log", "(id INT, v INT)")
    reply = node.load(f"db.{table}", "1\t2", **headers)
    assert reply["Status"] == "Fail" and cause in reply["Message"], reply
    assert sum(node.metric("log_bytes_total")) == 0


def test_a_full_key_index_refuses_upserts_until_rows_are_deleted(unstarted):
    config = "key_index_mib = 1\nadmission_wait_ms = 200"
    node = unstarted.start(config=config)
    path, [room] = node.create("db.t", "(id INT PRIMARY KEY)"), node.metric("keys_max")
    assert room == 2**20 // 48

    def ids(*bounds):
        return "".join(f"{id}\n" for id in range(*bounds))

    node.transact("begin", "db.t", "held")
    node.transact("load", "db.t", "held", ids(room - 10))
    node.kill()
    node.start(config=config)
    assert "may fill the key index" in node.load("db.t", ids(room, room + 11))["Message"]
    node.transact("commit", "db.t", "held")
    node.must_load("db.t", ids(room - 10, room))
    assert "raise key_index_mib" in node.load("db.t", "-1")["Message"]
    with Connection(node) as connection:
        assert "raise key_index_mib" in connection.write(1, "db.t", b'{"id": -1}').reason
    node.must_load("db.t", "0", columns="id, __op = 1")
    node.must_load("db.t", "-1")
    assert len(agreed_rows(path)) == room
    node.sql("DROP TABLE db.t")
    assert node.metric("keys") == [0]


def test_the_later_of_two_writes_wins_on_any_shards(unstarted):
    node = unstarted.start(3)
    path = node.create("db.t", "(id INT PRIMARY KEY, v INT)")
    with node.client() as a, node.client() as b, node.client() as c:
        for v in range(600):
            assert [a, b, c][v % 3].load("db.t", [{"id": v // 4, "v": v}], **ASYNC)[
                "Status"
            ] == "Success"
    node.kill()
    node.start(2)
    assert sorted(agreed_rows(path)) == [(id, 4 * id + 3) for id in range(150)]


def test_a_rescale_waits_for_no_transaction_and_fails_no_write(node):
    path = node.create("db.t", "(id INT PRIMARY KEY, v INT) DISTRIBUTED BY HASH(id) BUCKETS 2")
    for label, first in [("open", 0), ("prepared", 5)]:
        node.transact("begin", "db.t", label)
        node.transact("load", "db.t", label, "".join(f"{first + at}\t-1\n" for at in range(5)))
    node.transact("prepare", "db.t", "prepared")
    statuses, done = [], threading.Event()

    def write():
        while not done.is_set():
            rows = "".join(f"{id}\t{len(statuses)}\n" for id in range(50_000))
            statuses.append(node.load("db.t", rows, **{**ASYNC, "format": "csv"})["Status"])

    (writer := threading.Thread(target=write)).start()
    try:
        for epoch, buckets in enumerate([16, 1, 1024, 3], 1):
            seen = len(statuses)
            wait_until(lambda seen=seen: len(statuses) > seen + 3)
            began = time.monotonic()
            node.sql(f"ALTER TABLE db.t DISTRIBUTED BY HASH(id) BUCKETS {buckets}")
            assert time.monotonic() - began < 1
            status = node.table_status("db.t")
            assert (status["epoch"], status["buckets"]) == (epoch, buckets)
    finally:
        done.set()
        writer.join()
    node.transact("commit", "db.t", "open")
    node.kill()
    node.start(3).transact("commit", "db.t", "prepared")
    assert set(statuses) == {"Success"} and node.table_status("db.t")["buckets"] == 3
    last = len(statuses) - 1
    assert sorted(agreed_rows(path)) == [(id, -1 if id < 10 else last) for id in range(50_000)]
