"""Backpressure, and tables that cannot publish."""

import json
import time
from contextlib import ExitStack

from harness import ASYNC, JSON, json_lines, millrace, wait_until
from readers import column, with_polars

TIGHT = """
memory_mib = 200
admission_wait_ms = 2000
connections_max = 1000
labels.count_max = 1000
log.segment_mib = 2
"""


def test_a_stuck_table_fills_its_share_and_holds_up_nothing_else(unstarted):
    node = unstarted.start(1, TIGHT)
    stuck, healthy = (node.create(table, "(id INT, pad STRING)") for table in ["db.s", "db.h"])
    node.must_load("db.s", [{"id": 0}], **JSON)
    away = stuck.rename(node.folder / "away")

    reply = node.load("db.s", [{"id": 1}], **JSON, label="first")
    assert reply["Status"] == "Publish Timeout" and str(stuck) in reply["Message"]
    assert node.load_state("db", "first") == "COMMITTED"
    for count in range(2, 1000):
        reply = node.load("db.s", [{"id": count, "pad": "x" * 200_000}], **ASYNC)
        if reply["Status"] != "Success":
            break
    assert reply["Status"] == "Fail" and "overloaded" in reply["Message"] and count > 50
    assert "stalled" in millrace("status", "--url", node.url).stdout

    for id in range(100):
        node.must_load("db.h", [{"id": id, "pad": "y" * 200_000}], **ASYNC)
    node.await_rows("db.h", 100)
    wait_until(lambda: len(list(node.data.glob("log/*.segment"))) == 2)
    assert node.metric("log_held_bytes")[0] > 10_000_000
    assert node.peak_memory_mib() < 200

    node.kill()
    node.start(1, TIGHT).must_load("db.h", [{"id": 100}], **JSON)
    away.rename(stuck)
    wait_until(lambda: node.load_state("db", "first") == "VISIBLE")
    assert column(stuck, "id") == list(range(count))
    assert len(with_polars(healthy)) == 101
    node.must_load("db.s", [{"id": count, "pad": "x" * 200_000}], **JSON)
    node.stop()
    assert not list(node.data.glob("log/*.held"))


def test_a_commit_that_fails_is_tried_again_without_leftovers(node):
    path = node.create("db.t", "(id INT)")
    node.must_load("db.t", "1")
    away = (path / "_delta_log").rename(node.folder / "away")
    assert node.load("db.t", "2")["Status"] == "Publish Timeout"
    away.rename(path / "_delta_log")
    node.await_rows("db.t", 2)
    assert (column(path, "id"), len(list(path.glob("*.parquet")))) == ([1, 2], 2)


def test_memory_stays_within_the_budget_under_more_load_than_fits(unstarted):
    node = unstarted.start(1, TIGHT.replace("admission_wait_ms = 2000", "admission_wait_ms = 50"))
    overloaded = 0
    for workload, connections, rows in [("http-small", 250, 3000), ("bulk-json", 6, 300_000)]:
        options = ["--connections", connections, "--rows", rows, "--seconds", 3, "--json"]
        run = millrace("bench", workload, "--url", node.url, "--closed-loop", *options)
        assert run.returncode == 0, run.stderr
        overloaded += json.loads(run.stdout)["runs"][0]["requests_overloaded"]
    assert overloaded > 0
    assert node.peak_memory_mib() < 200


def test_a_full_batch_is_cut_before_its_interval(unstarted):
    node = unstarted.start(config="batch = { interval_ms = 3600000, size_mib = 1 }")
    node.create("db.t", "(pad STRING)")
    node.must_load("db.t", "first")
    for _ in range(5):
        node.must_load("db.t", [{"pad": "x" * 100_000}], **ASYNC)
    time.sleep(0.3)
    assert node.table_status("db.t")["rows"] == 1
    for _ in range(10):
        node.must_load("db.t", [{"pad": "x" * 100_000}], **ASYNC)
    node.await_rows("db.t", 8)


def test_connections_past_the_limit_are_told_so(unstarted):
    node = unstarted.start(1, "connections_max = 5")
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(node.socket())
        response, body = node.request("GET", "/api/health")
        assert response.status == 503 and b"too many connections" in body
    wait_until(lambda: node.request("GET", "/api/health")[0].status == 200)


def test_a_stalled_table_shuts_out_no_other_after_a_restart_with_fewer_shards(unstarted):
    node = unstarted.start(3, TIGHT.replace("= 200", "= 460", 1))
    stuck, _ = (node.create(table, "(pad STRING)") for table in ["db.s", "db.h"])
    stuck.rename(node.folder / "away")
    body = json_lines([{"pad": "x" * 200_000}])
    while (reply := node.ingest("db.s", body))[0] == 200:
        pass
    assert reply[0] == 503 and node.request("GET", "/api/health")[0].status == 200
    node.kill()
    node.start(1, TIGHT).must_load("db.h", body, **JSON)
