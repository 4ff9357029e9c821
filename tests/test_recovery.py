"""Crashes, restarts and damage."""

import http.client
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from harness import ASYNC, JSON, SYNC, millrace, raw_load, read_reply, wait_until
from readers import READERS, column, commits, data_files, with_polars

# Small segments make checkpoints, recycling and staged loads part of every few seconds.
SMALL_LOG = "log.segment_mib = 1\n"
OPEN_BATCH = "batch.interval_ms = 3600000\n"


def load_until_acknowledged(node, table, body, headers):
    while True:
        try:
            reply = node.load(table, body, **headers)
        except (OSError, http.client.HTTPException):
            time.sleep(0.02)
            continue
        if reply["Status"] == "Success" or reply.get("ExistingJobStatus") == "FINISHED":
            return
        assert reply.get("ExistingJobStatus") == "RUNNING", reply


@pytest.mark.parametrize("shard_counts", [[2], [4], [4, 1, 3, 2]], ids=str)
def test_kill_9_under_labelled_load_leaves_each_row_once(unstarted, shard_counts):
    counts, config = itertools.cycle(shard_counts), SMALL_LOG + "batch.interval_ms = 50"
    node = unstarted.start(next(counts), config)
    paths = {table: node.create(table, "(request STRING, row INT)") for table in ["db.a", "db.b"]}
    done = threading.Event()

    def write(writer):
        choose = random.Random(writer)
        sent = []
        while not done.is_set():
            label, table = f"w{writer}-{len(sent)}", choose.choice(list(paths))
            rows = choose.choices([1, 50, 20_000], [60, 10, 1])[0]
            body = "".join(f'{{"request":"{label}","row":{row}}}' for row in range(rows))
            headers = {**(ASYNC if writer % 4 else choose.choice([JSON, SYNC])), "label": label}
            load_until_acknowledged(node, table, body, headers)
            sent.append((table, label, rows))
        return sent

    moments = random.Random(len(shard_counts) + shard_counts[0])
    with ThreadPoolExecutor(12) as pool:
        writers = [pool.submit(write, writer) for writer in range(12)]
        try:
            for _ in range(10):
                time.sleep(moments.uniform(0.05, 1.5))
                node.kill()
                node.start(next(counts), config)
        finally:
            done.set()
        sent = [request for writer in writers for request in writer.result()]
    node.kill()
    node.start(next(counts), config)

    def adds(path):
        return [action["add"] for commit in commits(path) for action in commit if "add" in action]

    def has_leftovers(path):
        return {file.name for file in data_files(path)} != {add["path"] for add in adds(path)}

    wait_until(lambda: not any(map(has_leftovers, paths.values())))
    node.stop()

    assert len(sent) > 500
    for table, path in paths.items():
        expected = {label: (rows, rows) for to, label, rows in sent if to == table}
        for reader in READERS:
            found = reader(path).group_by("request").agg(pl.len(), pl.col("row").n_unique())
            assert {label: (rows, distinct) for label, rows, distinct in found.rows()} == expected
        written = [path / add["path"] for add in adds(path) if add["dataChange"]]
        in_files = pl.scan_parquet(written, include_file_paths="file")
        assert len(in_files.select("request", "file").unique().collect()) == len(expected)


def test_unpublished_rows_and_labels_survive_any_change_of_shards(unstarted):
    node = unstarted.start(4, OPEN_BATCH)
    path = node.create("db.t", "(id INT, at DATETIME DEFAULT CURRENT_TIMESTAMP)")
    ids = itertools.count()
    for shards in [1, 7, 2]:
        node.must_load("db.t", [], **SYNC, merge_commit_interval_ms=1)
        for id in itertools.islice(ids, 40):
            node.must_load("db.t", [{"id": id}], **ASYNC, label=f"l{id}")
        assert len(with_polars(path)) < id - 30
        node.kill()
        node.start(shards, OPEN_BATCH)
        assert column(path, "id") == list(range(id + 1))
    for id in range(120):
        assert (
            node.load("db.t", [{"id": id}], **JSON, label=f"l{id}")["ExistingJobStatus"]
            == "FINISHED"
        )
    assert with_polars(path).sort("id")["at"].is_sorted(), "defaults are logged, not made again"


def test_sigterm_publishes_what_is_pending_and_answers_waiters(unstarted):
    node = unstarted.start(config=OPEN_BATCH)
    path = node.create("db.t", "(id INT)")
    node.must_load("db.t", "0")
    node.must_load("db.t", [{"id": 1}], **ASYNC)
    with node.socket() as waiter, node.socket():
        waiter.sendall(raw_load("db.t", b"2"))
        wait_until(lambda: sum(node.metric("waiters")) == 1)
        node.stop()
        assert read_reply(waiter)["Status"] == "Success"
    assert column(path, "id") == [0, 1, 2]
    assert not list(node.data.glob("log/*.segment"))


def test_the_log_is_freed_and_labels_outlive_it(unstarted):
    node = unstarted.start(1, SMALL_LOG)
    node.create("db.t", "(id INT)")
    with node.client() as client:
        for id in range(3000):
            assert client.load("db.t", [{"id": id}], **ASYNC, label=f"l{id}")["Status"] == "Success"
    assert node.metric("log_bytes_total")[0] > 10 << 20
    wait_until(lambda: len(list(node.data.glob("log/*.segment"))) == 2)
    node.kill()
    node.start(3, SMALL_LOG)
    assert sum(node.metric("labels")) == 3000
    assert [node.load_state("db", f"l{id}") for id in (0, 2999)] == ["VISIBLE"] * 2


def test_status_shows_how_far_back_labels_reach(unstarted):
    config = "labels.count_max = 100"
    node = unstarted.start(1, config)
    node.create("db.t", "(id INT)")
    assert node.metric("label_reach_seconds") == [3 * 86400]
    for id in range(150):
        node.must_load("db.t", [{"id": id}], **ASYNC, label=f"l{id}")
    for _ in range(2):
        assert node.metric("labels") == [100] and node.metric("label_reach_seconds")[0] < 120
        assert [node.load_state("db", f"l{id}") == "UNKNOWN" for id in (49, 50)] == [True, False]
        assert "100 remembered" in millrace("status", "--url", node.url).stdout
        node.kill()
        node.start(1, config)


@pytest.mark.parametrize("damage", ["flipped byte", "missing segment", "missing catalog"])
def test_damage_stops_start_up_and_changes_nothing(unstarted, damage):
    node = unstarted.start(1, OPEN_BATCH)
    path = node.create("db.t", "(id INT)")
    for id in range(5):
        node.must_load("db.t", [{"id": id}], **ASYNC)
    node.kill()
    segment = min(node.data.glob("log/*.segment"))
    victim = node.data / "catalog" if damage == "missing catalog" else segment
    saved = victim.rename(node.folder / "saved")
    expected = f"{victim.name} is missing"
    if damage == "flipped byte":
        content = bytearray(saved.read_bytes())
        content[2 * 4096 + 40] ^= 1
        segment.write_bytes(content)
        expected = f"{segment.name} is damaged at byte 8192"
    refused = millrace(*node.command())
    assert refused.returncode == 1 and expected in refused.stderr
    saved.rename(victim)
    assert "The log is whole" in millrace("salvage", "--data-dir", node.data).stdout
    node.start()
    assert column(path, "id") == list(range(5))


def test_a_salvage_gives_up_only_the_damaged_write_and_undecided_transactions(unstarted):
    node = unstarted.start(1, OPEN_BATCH)
    path = node.create("db.t", "(id INT)")
    for id in range(5):
        node.must_load("db.t", [{"id": id}], **ASYNC, label=id)
    for step, body in ("begin", None), ("load", "9"), ("prepare", None):
        node.transact(step, "db.t", "undecided", body)
    assert "another Millrace node" in millrace("salvage", "--data-dir", node.data).stderr
    node.kill()
    segment = min(node.data.glob("log/*.segment"))
    with segment.open("r+b") as file:
        file.seek(2 * 4096 + 40)
        file.write(b"damage")
    assert "millrace salvage" in millrace(*node.command()).stderr
    report = millrace("salvage", "--data-dir", node.data).stdout
    assert f"{segment.name} is damaged at byte 8192" in report and "given up: 1" in report
    node.start()
    assert column(path, "id") == [0, 1, 3, 4] and node.load_state("db", "undecided") == "UNKNOWN"
    assert segment.with_suffix(".segment.damaged").exists()
    for id in range(5):
        node.must_load("db.t", [{"id": id}], **ASYNC, label=id)
    node.stop()
    assert column(path, "id") == list(range(5))
