"""The native protocol, and millrace-client over it."""

import contextlib
import json
import random
import select
import socket
import threading
import time

import frames
import native
import polars as pl
import pyarrow as pa
import pytest
from frames import frame, header, message
from harness import wait_until
from native import Connection, Driver, write_frame
from polars.testing import assert_frame_equal
from readers import READERS, column, commits, with_polars

COLUMNS = "(id BIGINT, text STRING)"


@pytest.fixture
def table(node):
    return node.create("db.t", COLUMNS)


def ids(*values):
    return [{"id": value} for value in values]


@pytest.mark.parametrize("rows", [20, 5_000, 100_000], ids=["merged", "adopted", "staged"])
def test_arrow_reads_back_whichever_way_its_size_takes(node, flights, rows):
    expected = flights.head(rows).drop("time_hour")
    types = {pl.Int64: "BIGINT", pl.String: "STRING"}
    columns = ", ".join(f"{name} {types[type]}" for name, type in expected.schema.items())
    path = node.create("db.flights", f"({columns}, absent DATE)")
    arrow = expected.select(reversed(expected.columns)).rechunk().to_arrow()
    plain = [(f.name, pa.int64() if f.type == pa.int64() else pa.string()) for f in arrow.schema]
    away = (path / "_delta_log").rename(node.folder / "away")
    with Connection(node) as connection:
        assert connection.write(1, "db.flights", arrow.cast(pa.schema(plain))).rows == rows
    # What could not be published is replayed.
    node.kill()
    away.rename(path / "_delta_log")
    node.start()
    for read in READERS:
        assert_frame_equal(read(path).drop("absent"), expected, check_row_order=False)


def test_a_visible_write_is_in_the_table_and_holds_up_no_durable_one(node):
    node.sql("CREATE DATABASE db")
    path = node.create("db.t", f"{COLUMNS} PROPERTIES ('commit_interval_ms' = '1000')")
    with Connection(node) as connection:
        connection.write(1, "db.t", ids(1), ack=1)
        connection.send(write_frame(2, "db.t", ids(2), ack=1) + write_frame(3, "db.t", ids(3, 4)))
        first, second = connection.receive(), connection.receive()
        assert (first.sequence, first.rows, second.sequence, second.rows) == (3, 2, 2, 1)
        assert second.phase == frames.VISIBLE_PHASE and column(path, "id") == [1, 2, 3, 4]


def test_a_resend_loads_once_after_a_reconnect_and_after_restarts(node, table):
    with Connection(node) as connection:
        writer = connection.welcome.writer_id
        assert not connection.write(5, "db.t", ids(5)).is_repeat
    for sequence, restart in enumerate([None, node.kill, node.stop, node.kill], 6):
        if restart:
            restart()
            node.start(shards=sequence % 3 + 1)
        with Connection(node, writer) as connection:
            assert connection.welcome.last_sequence == sequence - 1
            assert connection.write(sequence - 1, "db.t", ids(sequence - 1), ack=1).is_repeat
            assert column(table, "id") == list(range(5, sequence))
            assert not connection.write(sequence, "db.t", ids(sequence)).is_repeat


def test_a_writers_new_connection_ends_its_old_one(node, table):
    with Connection(node) as old:
        old.send(write_frame(1, "db.t", ids(1))[:-3])
        with Connection(node, old.welcome.writer_id) as new:
            assert old.receive() is None
            assert new.write(1, "db.t", ids(1), ack=1).rows == 1
    assert column(table, "id") == [1]


def test_a_bad_write_fails_alone_and_what_follows_it_waits_for_resume(node, table):
    frames = [write_frame(1 + at, "db.t", ids(id)) for at, id in enumerate([1, 2, "x", 4, 5])]
    with Connection(node) as connection:
        connection.send(b"".join(frames))
        one, two, three = sorted((connection.receive() for _ in range(3)), key=lambda a: a.sequence)
        assert (one.rows, two.rows, three.sequence, three.fault) == (1, 1, 3, native.INVALID)
        assert all(part in three.reason for part in ["line 1", "id", "'x'"])
    # Its refusal may have been lost with the connection, so it must not pass for a repeat.
    with Connection(node, connection.welcome.writer_id) as connection:
        assert connection.welcome.last_sequence == 2
        assert connection.write(3, "db.t", ids("x")).fault == native.INVALID
        connection.resume()
        assert connection.write(4, "db.nope", ids(4)).fault == native.NOT_FOUND
        connection.resume()
        connection.write(5, "db.t", ids(5), ack=1)
    assert column(table, "id") == [1, 2, 5]


def test_unknown_keys_and_dead_letters_work_within_a_run_of_writes(node):
    path = node.create("db.t", f"{COLUMNS} PROPERTIES ('dead_letter_table' = 'bad')")
    rows = [{"id": 1}, {"id": 2, "more": 7}, {"id": "x"}, {"id": 4}]
    with Connection(node) as connection:
        connection.send(b"".join(write_frame(1 + at, "db.t", [row]) for at, row in enumerate(rows)))
        answers = [connection.receive() for _ in rows]
    assert [(each.rows, each.rows_filtered) for each in answers] == [(1, 0), (1, 0), (0, 1), (1, 0)]
    node.stop()
    found = with_polars(path).sort("id").select("id", "_extra").rows()
    assert found == [(1, None), (2, '{"more":7}'), (4, None)]
    assert column(node.table_path("db.bad"), "value") == ["x"]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


GOOD = write_frame(2, "db.t", ids(2))
LARGE = write_frame(2, "db.t", [{"id": 2, "text": "x" * 100_000}])
BROKEN = {
    "cut in the header": (GOOD[:20], "cut off"),
    "cut in the payload": (GOOD[:-1], "cut off"),
    "cut in a large payload": (LARGE[:-1], "cut off"),
    "a wrong size": (flipped(GOOD, 2), "corrupt"),
    "a wrong message": (flipped(GOOD, 40), "corrupt"),
    "a wrong payload": (flipped(GOOD, len(GOOD) - 3), "corrupt"),
    "a wrong large payload": (flipped(LARGE, 90_000), "corrupt"),
    "too large a payload": (header(65 << 20, 40, 2) + bytes(1 << 20), "too large"),
    "too large a message": (header(20_000, 20_000, 2), "too large"),
    "a later version": (header(0, 0, version=2), "version 2"),
    "not a FlatBuffer": (frame(2, b"\xff" * 40), "malformed"),
    "not a request": (frame(2, message("Done")), "not a request"),
    "a sequence number used before": (write_frame(1, "db.t", ids(2)), "rise"),
    "HTTP": (b"GET / HTTP/1.1\r\n\r\n", "not a Millrace frame"),
}


def test_a_broken_frame_gets_an_error_and_closes_only_its_connection(node, table):
    with Connection(node) as bystander:
        for name, (broken, cause) in BROKEN.items():
            with Connection(node) as connection:
                connection.send(write_frame(1, "db.t", ids(1)) + broken)
                if cause == "cut off":
                    connection.socket.shutdown(socket.SHUT_WR)
                good, last = connection.receive(), connection.receive()
                assert (good.rows, last.sequence, last.fault) == (1, 0, native.PROTOCOL), name
                assert cause in last.reason and connection.receive() is None, name
        bystander.write(1, "db.t", ids(1), ack=1)
    assert column(table, "id") == [1] * (len(BROKEN) + 1)


def test_nothing_is_served_without_the_right_greeting(node, table):
    with Connection(node, user="someone") as connection:
        assert connection.welcome.fault == native.DENIED and connection.receive() is None
    with Connection(node, greets=False) as connection:
        assert connection.write(1, "db.t", ids(1)).fault == native.PROTOCOL
    node.stop()
    assert len(commits(table)) == 1


def test_sql_answers_in_json(node, table):
    with Connection(node) as connection:
        assert json.loads(connection.call(1, "Sql", b"SHOW TABLES FROM db").payload)["Rows"] == [
            ["t"]
        ]
        assert "unknown table" in connection.call(2, "Sql", b"DROP TABLE db.nope").reason


def test_a_client_that_reads_no_answers_is_held_back(node, table):
    write, sent = message("Write", table_name="db.t"), 0
    with Connection(node) as connection:
        connection.socket.settimeout(2)
        with pytest.raises(TimeoutError):
            while sent < 5_000_000:
                connection.send(b"".join(frame(sent + at, write, b"{}") for at in range(1, 1001)))
                sent += 1000
        with Connection(node) as other:
            assert other.write(1, "db.t", ids(1)).rows == 1


@contextlib.contextmanager
def flaky_proxy(port, seed):
    """Passes bytes both ways, and drops each connection after a random number of them."""
    chance, listener = random.Random(seed), socket.create_server(("127.0.0.1", 0))

    def relay(client):
        with client, socket.create_connection(("127.0.0.1", port)) as server:
            other, left = {client: server, server: client}, chance.randrange(3_000_000)
            while left > 0:
                for source in select.select(other, [], [])[0]:
                    data = source.recv(min(max(left, 1), 65536))
                    other[source].sendall(data)
                    left = left - len(data) if data else 0

    def serve():
        while listener.fileno() >= 0:
            with contextlib.suppress(OSError):
                relay(listener.accept()[0])

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    with listener:
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def ids_in_commit_order(path):
    adds = [action["add"] for each in commits(path) for action in each if "add" in action]
    files = [add["path"] for add in adds if add["dataChange"]]
    return pl.concat(pl.read_parquet(path / file) for file in files)["id"].to_list()


def test_the_client_loads_each_write_once_and_in_order_through_any_trouble(unstarted):
    node, count = unstarted.start(config="log.segment_mib = 1"), 200_000
    path = node.create("db.t", COLUMNS)
    with flaky_proxy(node.native_port, seed=1) as port, Driver(port) as driver:
        driver.start(f"send db.t 0 {count} 1 16", "flush")
        for round, end in enumerate([node.kill, node.stop, node.kill, node.kill]):
            wait_until(lambda: sum(node.metric("rows_total")) > 5_000)
            end()
            node.start(shards=round % 3 + 1, config="log.segment_mib = 1")
        assert [driver.outcome(), driver.outcome()] == ["ok", "ok"]
    node.stop()
    assert ids_in_commit_order(path) == list(range(count))


def test_the_client_reports_a_failure_that_nobody_awaited_and_goes_on(node):
    path = node.create("db.t", "(id TINYINT, text STRING)")
    with Driver(node.native_port) as driver:
        driver.do("send db.t 120 2000 1 0", "send db.t 0 3 1 0")
        assert "'128'" in driver.attempt("flush")
        driver.do("flush")
    node.stop()
    assert ids_in_commit_order(path) == [*range(120, 128), 0, 1, 2]


def test_the_client_waits_out_an_overload(unstarted):
    config = "memory_mib = 200\nadmission_wait_ms = 50\nconnections_max = 99\nlabels.count_max = 9"
    node = unstarted.start(1, config + "\nlog.segment_mib = 2")
    path = node.create("db.t", COLUMNS)
    away = path.rename(node.folder / "away")
    with Driver(node.native_port) as driver:
        driver.start("send db.t 0 60000 10 1000", "flush")
        wait_until(lambda: node.metric("loads_overloaded_total")[0] > 2)
        away.rename(path)
        assert [driver.outcome(), driver.outcome()] == ["ok", "ok"]
    assert node.peak_memory_mib() < 200
    node.stop()
    assert ids_in_commit_order(path) == list(range(60_000))


def test_a_write_larger_than_a_frame_is_still_one_version(node, table):
    with Driver(node.native_port) as driver:
        driver.do("send db.t 0 80000 80000 1000", "flush")
    node.stop()
    assert len(commits(table)) == 2 and column(table, "id") == list(range(80_000))


def test_the_client_says_at_once_that_nothing_listens(node):
    node.stop()
    started = time.monotonic()
    with Driver(node.native_port) as driver:
        assert driver.process.wait(10) != 0 and time.monotonic() - started < 5
