"""Writes the data folders of this build's formats, for later builds to open: make.py VERSION.tar.xz

Run it once for each new version, with tests and bench on PYTHONPATH. Old archives stay as they are.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
from clusters import Cluster
from harness import ASYNC, JSON, millrace, wait_until
from native import Connection
from primary import PASSWORD, Primary
from sites import Sites

CONFIG = "log.segment_mib = 1\n"
HOURLY = "PROPERTIES ('commit_interval_ms' = '3600000')"
TYPES = """(id BIGINT, b BOOLEAN, i INT, f DOUBLE, n DECIMAL(20, 3), s STRING, d DATE, t DATETIME,
    z TIMESTAMP, j JSON, v VARBINARY, a ARRAY<INT>, m MAP<STRING, INT>, r STRUCT<x INT>)"""
VALUES = {
    "b": True,
    "i": -7,
    "f": 0.5,
    "n": "12.345",
    "s": "größe",
    "d": "2020-02-29",
    "j": {"k": [1]},
}
VALUES |= {"t": "2020-02-29 01:02:03.5", "z": "2020-02-29T01:02:03Z", "v": "0102"}
VALUES |= {"a": [1, None], "m": {"k": 2}, "r": {"x": 3}}


def padded(ids):
    """Enough of them are too large for the log."""
    return [{"id": id, "s": "x" * 1000} for id in ids]


def leave_every_kind_of_record(node):
    """In each table the first write is published, and most of the others are not."""
    node.create("d.types", f"{TYPES} {HOURLY}")
    node.create("d.keyed", f"(id BIGINT PRIMARY KEY, s STRING, i INT) {HOURLY}")
    node.create("d.parts", f"(id BIGINT, s STRING) PARTITION BY (s) {HOURLY}")
    node.must_load("d.types", [{"id": 0, **VALUES}], **JSON, label="published")
    node.must_load("d.keyed", [{"id": id, "i": 1} for id in range(4)], **JSON)
    node.must_load("d.parts", [{"id": 0, "s": "a/b"}], **JSON)
    node.sql("DELETE FROM d.keyed WHERE id = 3; ALTER TABLE d.keyed MODIFY COLUMN i BIGINT")
    for step, rows in ("begin", None), ("load", [{"id": -1}]), ("prepare", None):
        node.transact(step, "d.types", "prepared", rows, **JSON)
    with Connection(node) as writer:
        writer.write(1, "d.types", [{"id": 1}])
    return writer.welcome.writer_id


def leave_unpublished_writes(node, writer_id):
    for table in "d.types", "d.keyed", "d.parts":
        node.must_load(table, [{"id": 2}], **ASYNC, merge_commit_interval_ms=1, label=table[2:])
        wait_until(lambda table=table: node.table_status(table)["unpublished_ms"] == 0)
        node.must_load(table, padded(range(1000, 1400)), **ASYNC)
    node.must_load("d.types", [{"id": 3, **VALUES}], **ASYNC, label="unpublished")
    node.must_load(
        "d.keyed", [{"id": 0, "s": "part"}], **ASYNC, partial_update="true", columns="id,s"
    )
    node.must_load("d.keyed", [{"id": 1, "__op": 1}], **ASYNC)
    with Connection(node, writer_id) as writer:
        writer.write(2, "d.types", pa.Table.from_pylist(padded(range(2000, 2020))))


def make_sites(folder):
    (folder / "source").mkdir()
    with Sites(folder) as sites, Primary("mariadb", folder / "source") as primary:
        node, target = sites.add(CONFIG), sites.add(CONFIG)
        writer_id = leave_every_kind_of_record(node)
        edge = sites.duplicate(node, target, "d.keyed")
        edge.catch_up()
        edge.command("pause")
        with primary.connect() as connection, connection.cursor() as cursor:
            cursor.execute("CREATE DATABASE crm")
            cursor.execute("CREATE TABLE crm.t (id INT PRIMARY KEY) SELECT 7 AS id")
        source = f"mysql://reader@127.0.0.1:{primary.port}"
        password = {"MILLRACE_SOURCE_PASSWORD": PASSWORD}
        node.run("replica", "add", "r", "--source", source, "--database", "crm", env=password)
        wait_until(lambda: node.metric("replica_following") == [1])
        node.run("replica", "pause", "r")
        leave_unpublished_writes(node.restart(), writer_id)
        return {"writer": writer_id, "target_port": int(edge.link.address.split(":")[1])}


def make_cluster(folder):
    folder.mkdir()
    with Cluster(folder) as cluster:
        [node] = cluster.start(1, config=CONFIG)
        writer_id = leave_every_kind_of_record(node)
        leave_unpublished_writes(node, writer_id)
        return {"writer": writer_id}


with tempfile.TemporaryDirectory() as name, tarfile.open(sys.argv[1], "x:xz") as archive:
    folder = Path(name)
    facts = {"sites": make_sites(folder), "cluster": make_cluster(folder / "cluster")}
    (folder / "facts.json").write_text(json.dumps(facts))
    millrace("user", "add", "root", "--admin", "*", "--users", folder / "users.json", input="kept")
    kept = ["facts.json", "users.json", "site-1/data", "site-2/data", "cluster/warehouse"]
    for path in [*kept, "cluster/coordinator-0", "cluster/node-0/data"]:
        archive.add(folder / path, path)
