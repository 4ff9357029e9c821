"""Compaction, vacuum, and other programs' commits."""

import shutil
import threading

import polars as pl
from deltalake import DeltaTable, write_deltalake
from harness import wait_until
from readers import agreed_rows, column, commits, data_files, live_files

AT_ONCE = "'commit_interval_ms' = '0'"


def lines(ids, value):
    return "".join(f"{id}\t{value}\n" for id in ids)


def test_many_commits_leave_few_files_and_a_short_log(node):
    path = node.create("db.t", f"(id INT, v INT) PROPERTIES ({AT_ONCE})")
    with node.client() as client:
        for id in range(700):
            assert client.load("db.t", f"{id}\t0")["Status"] == "Success"
    wait_until(lambda: node.table_status("db.t")["files"] < 45)
    compactions = [c for c in commits(path) if c[0]["commitInfo"]["operation"] == "OPTIMIZE"]
    changes = {file["dataChange"] for c in compactions for a in c[1:] for file in a.values()}
    assert changes == {False}
    # A reader that began long ago can finish.
    assert DeltaTable(str(path), version=9).to_pyarrow_table(engine="datafusion").num_rows == 9

    node.sql("ALTER TABLE db.t SET ('retention_seconds' = '1')")
    wait_until(lambda: len(list(path.rglob("*.*"))) <= 3 + 2, 15)
    assert sorted(agreed_rows(path)) == [(id, 0) for id in range(700)]


def test_writes_during_compaction_are_kept_and_optimize_clears_the_masks(node):
    path = node.create("db.t", f"(id INT PRIMARY KEY, v INT) PROPERTIES ({AT_ONCE})")
    expected, done = dict.fromkeys(range(200_000), 0), threading.Event()
    node.must_load("db.t", lines(expected, 0))

    def optimize():
        while not done.is_set():
            node.sql("OPTIMIZE TABLE db.t")

    (optimizer := threading.Thread(target=optimize)).start()
    try:
        for value in range(1, 120):
            node.must_load("db.t", lines(ids := range(value, 200_000, 997), value))
            expected.update(dict.fromkeys(ids, value))
    finally:
        done.set()
        optimizer.join()
    adds = [a["add"] for commit in commits(path) for a in commit if "add" in a]
    assert any("deletionVector" in add and not add["dataChange"] for add in adds)
    node.must_load("db.t", lines([0], 0))
    assert node.table_status("db.t")["masked_rows"] > 0
    node.sql("OPTIMIZE TABLE db.t")
    assert live_files(path)["num_records"].to_list() == [200_000]
    assert dict(agreed_rows(path)) == expected


def test_vacuum_spares_a_prepared_transaction_and_other_programs_files(unstarted):
    node = unstarted.start(2, config := "upkeep.retention_seconds = 1")
    path = node.create("db.t", "(id INT, pad STRING)")
    node.transact("begin", "db.t", "old")
    node.transact("load", "db.t", "old", lines([1], "x" * (5 << 20)))
    node.transact("prepare", "db.t", "old")
    [staged] = data_files(path)
    node.kill()
    foreign, orphan = path / "part-0.parquet", path / "millrace-0.parquet"
    for copy in foreign, orphan:
        shutil.copy(staged, copy)
    node.start(2, config).must_load("db.t", "2\tx")
    node.sql("TRUNCATE TABLE db.t")
    wait_until(lambda: set(data_files(path)) == {staged, foreign}, 10)
    node.transact("commit", "db.t", "old")
    assert column(path, "id") == [1]


def test_another_programs_changes_to_a_keyed_table_are_kept_or_stop_it(node):
    path = node.create("db.t", "(id BIGINT PRIMARY KEY, v BIGINT)")

    def append(id):
        write_deltalake(str(path), pl.DataFrame({"id": [id], "v": [-1]}), mode="append")

    node.must_load("db.t", lines(range(4), 0))
    node.must_load("db.t", lines([0], 1))
    append(7)
    DeltaTable(str(path)).delete("id = 1")
    DeltaTable(str(path)).optimize.compact()
    node.must_load("db.t", lines([2, 7], 2))
    assert agreed_rows(path) == [(0, 1), (2, 2), (3, 0), (7, 2)]

    append(3)
    assert node.load("db.t", lines([0], 3))["Status"] == "Publish Timeout"
    assert "whose key the table had already" in node.table_status("db.t")["stalled"]
    assert "cannot publish" in node.try_sql("ALTER TABLE db.t ADD w INT")["Message"]
    DeltaTable(str(path)).delete("v = -1")
    wait_until(lambda: not node.table_status("db.t")["stalled"])
    assert agreed_rows(path) == [(0, 3), (2, 2), (3, 0), (7, 2)]


def test_another_programs_settings_and_checkpoints_are_respected(node):
    path = node.create("db.t", "(id INT, at TIMESTAMP)")
    settings = {"delta.checkpoint.writeStatsAsStruct": "true", "delta.appendOnly": "true"}
    node.must_load("db.t", "1\t2024-01-01")
    DeltaTable(str(path)).alter.set_table_properties(settings)
    DeltaTable(str(path)).create_checkpoint()
    for statement in ["TRUNCATE db.t", "ALTER TABLE db.t DROP at"]:
        assert "appendOnly" in node.try_sql(statement)["Message"]
    node.sql("ALTER TABLE db.t ADD more INT")
    node.must_load("db.t", "2\t2024-01-01\t0")
    assert column(path, "id") == [1, 2]
    assert settings.items() <= DeltaTable(str(path)).metadata().configuration.items()
