"""The examples of a node inside another program."""

import http.client
import itertools
import os
import re
import subprocess
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pytest
from harness import ASYNC, JSON, TARGET, Node, build_killer, require
from readers import READERS

DUCKDB_EXAMPLE = TARGET / "duckdb-example/debug/millrace-duckdb"


def test_the_embedded_example(tmp_path):
    subprocess.run([TARGET / "debug/examples/embedded", tmp_path], check=True)
    for read in READERS:
        found = read(tmp_path / "tables/plant/readings")["celsius"].sort().to_list()
        assert found == [index / 2 for index in range(2000)]


class DuckDbNode(Node):
    def start(self, **environment):
        """Raises ConnectionError if it is killed first."""
        command = [DUCKDB_EXAMPLE, self.data, self.folder / "db.duckdb", "127.0.0.1:0"]
        options = {"stdout": subprocess.PIPE, "text": True, "env": {**os.environ, **environment}}
        self.process = subprocess.Popen(command, **options)
        with self.process.stdout as output:
            if not (ready := re.search(r":(\d+)$", output.readline())):
                raise ConnectionError
        self.port = int(ready[1])
        return self

    def query(self, sql):
        with duckdb.connect(self.folder / "db.duckdb", read_only=True) as connection:
            return connection.sql(sql).fetchall()


@pytest.fixture
def make_node(tmp_path):
    require(DUCKDB_EXAMPLE.exists(), "the DuckDB example")
    nodes = []

    def make():
        (folder := tmp_path / str(len(nodes))).mkdir()
        nodes.append(DuckDbNode(folder))
        return nodes[-1]

    yield make
    for node in nodes:
        node.kill()


def test_duckdb_gets_every_type_and_each_ddl(make_node):
    node = make_node().start()
    values = {
        "BOOLEAN": (True, True),
        "TINYINT": (-5, -5),
        "FLOAT": (0.5, 0.5),
        "DECIMAL(20, 2)": ("12.34", Decimal("12.34")),
        "STRING": ("it's", "it's"),
        "VARBINARY": ("00ff", b"\0\xff"),
        "DATE": ("2026-02-03", date(2026, 2, 3)),
        "DATETIME": ("2026-02-03 04:05:06", datetime(2026, 2, 3, 4, 5, 6)),
        "JSON": ({"a": 1}, '{"a":1}'),
        "ARRAY<INT>": ([1, None], [1, None]),
        "MAP<STRING, INT>": ({"k": 2}, {"k": 2}),
        "STRUCT<a INT, b STRING>": ({"a": 1, "b": "x"}, {"a": 1, "b": "x"}),
    }
    columns = ", ".join(f'`c"{at}` {type}' for at, type in enumerate(values))
    node.create("db.t", "(old INT)")
    assert "DuckDB has a table" in node.try_sql("CREATE TABLE db.T (a INT)")["Message"]
    node.must_load("db.t", "1")
    node.sql("DROP TABLE db.t")
    node.create("db.t", f"({columns}, at TIMESTAMP)")
    row = {f'c"{at}': sent for at, (sent, _) in enumerate(values.values())}
    row["at"] = "1970-01-01 01:00:01+01:00"
    node.must_load("db.t", [row], **JSON)
    # Large enough to go by way of the spool.
    node.must_load("db.t", [row] * 50_000 + [{"new": 1}], **JSON)
    node.stop()
    stored = tuple(stored for _, stored in values.values())
    found = node.query('SELECT * REPLACE (epoch("at") AS "at"), count(*) FROM db.db.t GROUP BY ALL')
    assert sorted(found, key=lambda row: row[-1]) == [
        (None,) * 13 + ('{"new":1}', 1),
        (*stored, 1.0, None, 50_001),
    ]
    assert not list(node.data.glob("spool/*/*"))


def test_duckdb_gets_upserts_of_every_mode_and_deletes(make_node):
    node = make_node().start()
    node.create("d.t", "(k INT PRIMARY KEY, a INT, v INT)")
    node.must_load("d.t", "1\t1\t5\n2\t2\t5\n3\t3\t5")
    node.must_load("d.t", "1\t10\t0\n3\t0\t1\n4\t40\t0", columns="k,a,__op", partial_update="true")
    node.must_load("d.t", "1\t0\t4\n2\t20\t5\n4\t41\t0", merge_condition="v")
    assert "cannot alter" in node.try_sql("ALTER TABLE d.t DROP a")["Message"]
    node.stop()
    assert node.query("FROM d.t ORDER BY k") == [(1, 10, 5), (2, 20, 5), (4, 41, 0)]


def test_a_kill_at_every_step_of_the_duckdb_sink_leaves_each_row_once(make_node, tmp_path):
    killer = build_killer(tmp_path)
    loads = [
        ([{"id": 0}, {"id": 1}], ASYNC),
        ([{"id": id, "pad": "x" * 1_000_000, "new": 1} for id in range(2, 7)], JSON),
    ]

    for step in itertools.count(1):
        node, acknowledged = make_node(), 0
        try:
            node.start(LD_PRELOAD=killer, KILL_AT=str(step))
            node.create("d.t", "(id INT, pad STRING)")
            for rows, headers in loads:
                node.must_load("d.t", rows, label=acknowledged, **headers)
                acknowledged += 1
            node.process.terminate()
        except (OSError, http.client.HTTPException):
            pass
        if node.process.wait(60) == 0:
            break
        # What was not acknowledged is sent again, as a client would.
        node.start().sql("CREATE DATABASE IF NOT EXISTS d")
        node.sql("CREATE TABLE IF NOT EXISTS d.t (id INT, pad STRING)")
        for label, (rows, headers) in list(enumerate(loads))[acknowledged:]:
            node.load("d.t", rows, label=label, **headers)
        node.stop()
        found = node.query("SELECT id, _extra IS NULL FROM d.t ORDER BY id")
        assert found == [(id, id < 2) for id in range(7)], f"killed at step {step}"
        assert not list(node.data.glob("spool/*/*"))
    assert step > 30
