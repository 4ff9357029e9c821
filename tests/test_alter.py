"""Statements that change a table, and partitions."""

import http.client
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest
from deltalake import DeltaTable
from harness import JSON, Node, build_killer, wait_until
from readers import READERS, agreed_rows, column, data_files, live_files, with_polars

LAYOUTS = ["", "PRIMARY KEY(id)", "PARTITION BY part"]


def partitions(node, table="db.t"):
    return {name: int(rows) for name, rows, *_ in node.sql(f"SHOW PARTITIONS FROM {table}")["Rows"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stored_rows_and_those_of_old_transactions_follow_each_alteration(node, layout):
    node.create("db.t", f"(id INT, part INT, a STRING, b SMALLINT, gone STRING) {layout}")
    node.must_load("db.t", "1\t0\ta1\t-1\tsecret")
    for label, id, size in [("logged", 2, 1), ("staged", 3, 5 << 20)]:
        node.transact("begin", "db.t", label)
        node.transact("load", "db.t", label, f"{id}\t0\ta{id}\t-{id}\t{'x' * size}")
        node.transact("prepare", "db.t", label)
    node.sql("""USE db;
        ALTER TABLE t RENAME COLUMN a TO c, RENAME COLUMN b TO a, RENAME COLUMN c TO b;
        ALTER TABLE t MODIFY COLUMN a DECIMAL(9, 2), MODIFY id BIGINT, DROP COLUMN gone;
        ALTER TABLE t ADD COLUMN gone STRING, ADD at DATETIME NOT NULL DEFAULT '2020-01-02' FIRST;
        ALTER TABLE t RENAME u""")
    assert node.load("db.t", "1")["Status"] == "Fail" and not node.table_path("db.t").exists()
    node.kill()
    node.start().sql(
        "; ".join(f"COMMIT PREPARED {row[0]}" for row in node.sql("SHOW TRANSACTIONS")["Rows"])
    )
    path, at = node.table_path("db.u"), datetime(2020, 1, 2)
    assert agreed_rows(path) == [(at, id, 0, f"a{id}", -id, None) for id in (1, 2, 3)]
    assert all(read(path).columns == ["at", "id", "part", "b", "a", "gone"] for read in READERS)
    node.must_load("db.u", [{"id": 1}, {"id": 2**40}], **JSON)
    assert column(path, "id") == [1] * (1 if "KEY" in layout else 2) + [2, 3, 2**40]


def test_a_load_under_way_survives_a_rename_of_its_table_and_column(node):
    node.create("db.t", "(id INT)")

    def body():
        yield (rows := "".join(f"{id % 1001}\n" for id in range(2_002_000)).encode())
        wait_until(lambda: data_files(node.table_path("db.t")))
        node.sql("USE db; ALTER TABLE t RENAME COLUMN id TO n; RENAME TABLE t TO u")
        node.create("db.t", "(other INT)")
        yield rows

    node.must_load("db.t", body())
    assert with_polars(node.table_path("db.u"))["n"].sum() == 4000 * sum(range(1001))
    assert not data_files(node.table_path("db.t"))


def test_alterations_that_overlap_each_other_and_loads_lose_nothing(node):
    path = node.create("db.t", "(id INT, a0 INT, b0 INT) PROPERTIES ('unknown_fields' = 'add')")
    node.must_load("db.t", "".join(f"{id}\t1\t2\n" for id in range(200_000)))

    def rename(name):
        for at in range(8):
            node.sql(f"ALTER TABLE db.t RENAME COLUMN {name}{at} TO {name}{at + 1}")

    with ThreadPoolExecutor() as threads:
        renames = threads.map(rename, "ab")
        added = [at for at in range(12) if node.ingest("db.t", [{f"new{at}": 3}])[0] == 200]
        list(renames)
    node.must_load("db.t", "")
    sums = with_polars(path).drop("id").sum().row(0)
    assert sums == (200_000, 400_000, *[3] * len(added))


def test_a_default_that_old_rows_could_not_take_is_refused(node):
    node.create("db.t", "(id INT)")
    reply = node.try_sql("ALTER TABLE db.t ADD c INT DEFAULT 'x', MODIFY c INT DEFAULT 1")
    assert "the DEFAULT of column c" in reply["Message"]


def test_a_kill_at_any_step_of_a_statement_leaves_it_done_or_undone(unstarted, tmp_path):
    killer, config = build_killer(tmp_path, "-DFILES"), "log.segment_mib = 1"
    unstarted.start(1, config).create("db.t", "(id INT PRIMARY KEY, a INT)")
    unstarted.must_load("db.t", "1\t1\n2\t2\n3\t3")
    unstarted.must_load("db.t", "3\t4")
    unstarted.stop()
    rows = [(1, 1), (2, 2), (3, 4)]
    stages = [
        ("", ("t", "a", rows)),
        ("ALTER TABLE t RENAME COLUMN a TO b", ("t", "b", rows)),
        ("ALTER TABLE t RENAME u", ("u", "b", rows)),
        ("DELETE FROM u WHERE b = 1", ("u", "b", rows[1:])),
        ("OPTIMIZE TABLE u", ("u", "b", rows[1:])),
    ]
    for step in itertools.count(1):
        (node := Node(tmp_path / str(step))).folder.mkdir()
        shutil.copytree(unstarted.data, node.data)
        trigger, done = node.folder / "trigger", 0
        try:
            node.start(1, config, LD_PRELOAD=killer, KILL_AT=str(step), KILL_ONCE=str(trigger))
            trigger.touch()
            try:
                for statement, _ in stages[1:]:
                    node.sql(f"USE db; {statement}")
                    done += 1
                break
            except (OSError, http.client.HTTPException):
                node.process.wait()
            [[name]] = node.start(1, config).sql("SHOW TABLES FROM db")["Rows"]
            frame = with_polars(node.table_path(f"db.{name}"))
            found = (name, frame.columns[1], sorted(frame.rows()))
            assert found in [state for _, state in stages[done : done + 2]], f"step {step}"
            assert node.sql(f"DESCRIBE db.{name}")["Rows"][1][0] == frame.columns[1]
            node.must_load(f"db.{name}", "3\t5")
            assert node.table_status(f"db.{name}")["rows"] == len(frame)
        finally:
            node.kill()
    assert step > 15


@pytest.mark.parametrize("layout", LAYOUTS)
def test_delete_and_truncate(node, layout):
    path = node.create("db.t", f"(id INT, part INT, note STRING, at DATETIME) {layout}")
    rows = [{"id": id, "part": id % 2, "at": f"2024-01-{id + 1:02}"} for id in range(9)]
    assert node.ingest("db.t", [*rows, {"id": 9, "note": "it's"}])[0] == 200
    deleted = node.sql("DELETE FROM db.t WHERE at >= '2024-01-07' AND part = 0 OR note = 'it''s'")
    assert deleted["Rows"] == [["3"]]
    for condition, cause in [("nope = 1", "no field nope"), ("id = 'x'", "not a number")]:
        assert cause in node.try_sql(f"DELETE FROM db.t WHERE {condition}")["Message"]
    assert [id for id, *_ in agreed_rows(path)] == [0, 1, 2, 3, 4, 5, 7]
    features = DeltaTable(str(path)).protocol().reader_features
    assert ("deletionVectors" in features) == ("KEY" in layout)
    node.sql("TRUNCATE TABLE db.t")
    node.must_load("db.t", [{"id": 1}], **JSON)
    assert agreed_rows(path) == [(1, None, None, None)]


def test_partition_values_stay_values(node):
    path = node.create("db.t", "(id INT, place STRING) PARTITION BY (place)")
    places = ["a/b", "..", "../../x", "100%", "%2F", None, "", "%null", "北京", "a=b c", "x" * 999]
    places += ["x" * 1000, "__HIVE_DEFAULT_PARTITION__"]
    rows = list(enumerate(places * 2))
    node.must_load("db.t", [{"id": id, "place": place} for id, place in rows], **JSON)
    assert sorted(agreed_rows(path)) == rows
    assert len(list(node.data.rglob("*.parquet"))) == len(data_files(path)) == len(places)
    names = partitions(node)
    assert {"pa%2Fb", "p%2E%2E", "p%null", "p", "p北京"} < set(names) and len(names) == len(places)
    for count, name in enumerate(names, 1):
        assert node.sql(f"ALTER TABLE db.t DROP PARTITION `{name}`")["Rows"] == [["2"]]
        assert len(with_polars(path)) == 2 * (len(places) - count)
    assert "no partition" in node.try_sql("ALTER TABLE db.t DROP PARTITION p")["Message"]
    node.sql("ALTER TABLE db.t DROP PARTITION IF EXISTS p")


def test_real_rows_fall_into_their_days(node, flights, tmp_path):
    columns = "(flight INT, origin STRING, time_hour TIMESTAMP)"
    path = node.create("db.t", f"{columns} PARTITION BY date_trunc('month', time_hour), origin")
    (sent := flights.select("flight", "origin", "time_hour")).write_csv(tmp_path / "flights.csv")
    assert node.run("load", "db.t", tmp_path / "flights.csv").returncode == 0
    names = "p" + sent["time_hour"].dt.strftime("%Y%m") + "_" + sent["origin"]
    assert partitions(node) == dict(names.value_counts().rows())
    files = live_files(path)
    assert (files["min.origin"] == files["max.origin"]).all()
    assert with_polars(path).sort(sent.columns).equals(sent.sort(sent.columns))


def test_old_partitions_expire_and_free_their_disk(node):
    properties = "PROPERTIES ('partition_live_number' = '2', 'retention_seconds' = '1')"
    definition = f"(id INT PRIMARY KEY, day DATE) PARTITION BY date_trunc('day', day) {properties}"
    path, today = node.create("db.t", definition), datetime.now(UTC).date()
    days = [today - timedelta(ago) for ago in (30, 20, 10, 5)] + [date(9999, 1, 1), None]
    node.must_load(
        "db.t", [{"id": at, "day": day and str(day)} for at, day in enumerate(days)], **JSON
    )
    wait_until(lambda: len(data_files(path)) == 4, 10)
    assert column(path, "id") == [2, 3, 4, 5] and node.metric("keys") == [4]
    node.sql("ALTER TABLE db.t SET ('partition_live_number' = '1')")
    wait_until(lambda: len(data_files(path)) == 3, 10)
    node.must_load("db.t", [{"id": 0, "day": str(days[3])}], **JSON)
    assert column(path, "id") == [0, 3, 4, 5]
