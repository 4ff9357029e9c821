"""Leased transactions, through millrace-client and the bare protocol."""

import random
import signal
import time

import native
import pytest
from harness import wait_until
from native import Connection, Driver
from readers import READERS, column, commits, data_files

COLUMNS = "(id BIGINT, text STRING)"
LEASE = 0.5
SHORT_LEASE = f"transactions.lease_ms = {int(LEASE * 1000)}\n"
TIGHT = "memory_mib = 200\nconnections_max = 99\nlabels.count_max = 999\nlog.segment_mib = 2\n"


def listed(node):
    reply = node.sql("SHOW TRANSACTIONS")
    return [dict(zip(reply["Columns"], row, strict=True)) for row in reply["Rows"]]


def test_a_silent_client_keeps_its_transactions_and_a_killed_one_loses_them(unstarted):
    node = unstarted.start(config=SHORT_LEASE + "log.segment_mib = 1")
    path = node.create("db.t", COLUMNS)
    with Driver(node.native_port) as driver:
        driver.do("begin", "begin", "add db.t 0 10 5 0")
        time.sleep(10 * LEASE)
        assert len(listed(node)) == 2 and "rows: 10," in driver.do("commit")

        # Some rows are staged, and others held for it by the log.
        doomed = driver.do("begin")
        driver.do("add db.t 10 5000 5000 1000", "add db.t 5000 8000 10 1000", "flush")
        wait_until(lambda: node.metric("log_held_bytes")[0] > 1_000_000)
        assert len(data_files(path)) == 2
        driver.process.kill()
        killed = time.monotonic()
        wait_until(lambda: not listed(node))
        assert time.monotonic() - killed < 2 * LEASE
    wait_until(lambda: len(data_files(path)) == 1 and node.metric("log_held_bytes")[0] < 1000)
    assert node.metric("backlog_bytes") == [0, 0]
    assert sum(node.metric("transactions_expired_total")) == 2
    with Driver(node.native_port) as driver:
        driver.do(f"attach {doomed}")
        assert "ABORTED: its lease ended" in driver.attempt("commit")
    assert column(path, "id") == list(range(10))


def test_renewals_pass_data_that_is_stuck_and_outlast_a_pause_of_the_node(unstarted):
    node = unstarted.start(1, SHORT_LEASE + TIGHT)
    path, stuck = node.create("db.t", COLUMNS), node.create("db.stuck", COLUMNS)
    away = stuck.rename(node.folder / "away")
    with Driver(node.native_port) as driver:
        driver.do("begin", "add db.t 0 3 3 0")
        driver.start("send db.stuck 0 80000 100 1000")
        wait_until(lambda: node.metric("backlog_bytes")[0] > 15_000_000)
        time.sleep(4 * LEASE)
        node.process.send_signal(signal.SIGSTOP)
        time.sleep(3 * LEASE)
        node.process.send_signal(signal.SIGCONT)
        away.rename(stuck)
        assert driver.outcome() == "ok"
        driver.do("commit")
    assert column(path, "id") == [0, 1, 2]


@pytest.mark.parametrize("limit, state", [(1, "its time was up"), (0, "Open")])
def test_the_execution_time_ends_even_a_renewed_transaction(unstarted, limit, state):
    node = unstarted.start(config=f"transactions.execution_seconds_max = {limit}")
    with Driver(node.native_port) as driver:
        assert driver.do("begin", "state") == "Open"
        time.sleep(1.6)
        assert state in driver.do("state")


def test_a_decision_can_be_repeated_but_not_reversed_even_after_a_restart(node):
    path = node.create("db.t", COLUMNS)
    with Driver(node.native_port) as driver:
        committed = driver.do("begin")
        driver.do("add db.t 0 2 1 0", "prepare", "prepare", "commit")
        aborted = driver.do("begin")
        driver.do("add db.t 2 4 1 0", "abort")
        for end in [None, node.kill, node.stop]:
            if end:
                end()
                node.start(shards=3)
            driver.do(f"attach {committed}", "commit")
            assert "already COMMITTED" in driver.attempt("abort")
            driver.do(f"attach {aborted}", "abort")
            for step in ["prepare", "commit"]:
                assert "already ABORTED" in driver.attempt(step)
        assert "never begun" in driver.attempt("attach 12345")
    assert column(path, "id") == [0, 1]


def test_a_failed_write_keeps_the_rest_from_being_committed(node):
    path = node.create("db.t", "(id TINYINT, text STRING)")
    with Driver(node.native_port) as driver:
        driver.do("begin", "add db.t 120 130 1 0")
        assert "because a write failed" in driver.attempt("commit")
        assert driver.do("state").startswith("Aborted")
    node.stop()
    assert len(commits(path)) == 1


def test_a_transaction_whose_table_is_dropped_does_not_commit(node):
    kept, _ = node.create("db.t", COLUMNS), node.create("db.gone", COLUMNS)
    with Driver(node.native_port) as driver:
        driver.do("begin", "add db.t 0 1 1 0", "add db.gone 0 1 1 0", "flush")
        node.sql("DROP TABLE db.gone")
        assert "was dropped" in driver.attempt("commit")
    node.stop()
    assert len(commits(kept)) == 1


def test_a_prepared_transaction_waits_for_an_operator(unstarted):
    config = SHORT_LEASE + "transactions.execution_seconds_max = 1"
    node = unstarted.start(config=config)
    path = node.create("db.t", COLUMNS)
    with Driver(node.native_port) as driver:
        first = driver.do("begin")
        driver.do("add db.t 0 3 1 0", "prepare")
        second = driver.do("begin")
        assert "not prepared" in node.try_sql(f"COMMIT PREPARED {second}")["Message"]
        driver.do("add db.t 3 5 1 0", "prepare")
    node.kill()
    node.start(1, config)
    time.sleep(3 * LEASE)
    found = [[each[name] for name in ["Id", "State", "Tables", "Rows"]] for each in listed(node)]
    assert found == [[first, "PREPARED", "db.t", "3"], [second, "PREPARED", "db.t", "2"]]
    assert "0 open, 2 prepared" in node.run("status").stdout
    assert node.run("sql", f"COMMIT PREPARED {first}; ROLLBACK PREPARED '{second}'").returncode == 0
    assert column(path, "id") == [0, 1, 2] and not listed(node)


@pytest.mark.parametrize("before, after", [(LEASE, 4 * LEASE), (600, 4 * LEASE)])
def test_an_open_transaction_gets_a_fresh_lease_from_a_restart(unstarted, before, after):
    node = unstarted.start(config=f"transactions.lease_ms = {before * 1000:.0f}")
    path = node.create("db.t", COLUMNS)
    with Driver(node.native_port) as driver:
        with Connection(node) as connection:
            orphan = connection.call(1, "Begin").txn_id
        driver.do("begin", "add db.t 0 2 1 0", "flush")
        node.kill()
        time.sleep(3 * LEASE)
        node.start(config=f"transactions.lease_ms = {after * 1000:.0f}")
        assert str(orphan) in [each["Id"] for each in listed(node)]
        wait_until(lambda: len(listed(node)) <= 1)
        time.sleep(LEASE)
        driver.do("add db.t 2 3 1 0", "commit")
    assert column(path, "id") == [0, 1, 2]


def test_writers_on_other_shards_add_to_a_transaction_once(node):
    path = node.create("db.t", COLUMNS)
    with Connection(node) as first, Connection(node) as second:
        txn = first.call(1, "Begin").txn_id
        assert (first.welcome.writer_id ^ second.welcome.writer_id) & 1, "they share a shard"
        assert second.write(1, "db.t", [{"id": 1}], txn_id=txn).rows == 1
    node.kill()
    with Connection(node.start(), second.welcome.writer_id) as second:
        assert second.write(1, "db.t", [{"id": 1}], txn_id=txn).is_repeat
        second.call(2, "Advance", txn_id=txn, step=native.PREPARE)
        assert "PREPARED" in second.write(3, "db.t", [{"id": 2}], txn_id=txn).reason
        second.resume()
        assert second.call(4, "Advance", txn_id=txn, step=native.COMMIT, ack=1).rows == 1
    assert column(path, "id") == [1]


# Small rows, a staged load, rows enough to be spilled, and a second table.
STEPS = [
    "add db.t 0 100 1 16",
    "add db.t 100 1100 1000 1000",
    "add db.other 0 7 7 16",
    "add db.t 1100 9000 100 1000",
    "prepare",
]


def assert_whole_or_absent(node, is_whole):
    for table, count in [("db.t", 9000), ("db.other", 7)]:
        path = node.table_path(table)
        assert column(path, "id") == list(range(count if is_whole else 0))
        named = [action for each in commits(path) for action in each if "add" in action]
        assert len(commits(path)) == 1 + is_whole and len(named) == len(data_files(path))


@pytest.mark.parametrize("decision", ["commit", "abort"])
def test_a_kill_between_every_two_steps_leaves_all_rows_once_or_none(unstarted, decision):
    node = unstarted.start(1, TIGHT)
    node.create("db.t", COLUMNS), node.create("db.other", COLUMNS)
    with Driver(node.native_port) as driver:
        for step in ["begin", *STEPS, decision, decision]:
            driver.do(step, "flush")
            node.kill()
            node.start(1, TIGHT)
            assert step == decision or len(commits(node.table_path("db.t"))) == 1
    assert_whole_or_absent(node, decision == "commit")


@pytest.mark.parametrize("seed", range(6))
def test_kills_at_random_moments_leave_all_rows_once_or_none(unstarted, seed):
    """With an odd seed the client is killed too, and an operator settles what it leaves."""
    chance, config = random.Random(seed), TIGHT.replace("= 200", "= 400")
    node = unstarted.start(2, config)
    node.create("db.t", COLUMNS), node.create("db.other", COLUMNS)
    with Driver(node.native_port) as driver:
        txn = driver.do("begin")
        for step in [*STEPS, "commit"][: chance.randrange(3, 7) if seed % 2 else None]:
            driver.start(step)
            time.sleep(chance.random() ** 3 / 5)
            node.kill()
            node.start(chance.randrange(1, 3), config)
            assert driver.outcome().startswith("ok")
    left = [each["State"] for each in listed(node)]
    if left:
        node.sql(f"{'COMMIT PREPARED' if left == ['PREPARED'] else 'ROLLBACK TRANSACTION'} {txn}")
    node.stop()
    assert_whole_or_absent(node, left != ["OPEN"])


def test_a_transaction_larger_than_memory_is_one_version(unstarted):
    node, count = unstarted.start(1, TIGHT), 400_000
    path = node.create("db.t", COLUMNS)
    with Driver(node.native_port) as driver:
        driver.do("begin", f"add db.t 0 {count} 10 1000", "commit")
    # The client's frames have 32 MiB, and one may pass so small a budget by its own size.
    assert node.peak_memory_mib() < 200 + 32 and len(commits(path)) == 2
    assert node.metric("backlog_bytes") == [0]
    assert all(read(path)["id"].sort().to_list() == list(range(count)) for read in READERS[:2])


def fill_backlog(node, table):
    """Stalls the table, and writes to it until it is refused."""
    node.table_path(table).rename(node.folder / table)
    for size in [400_000, 10_000, 100]:
        while node.ingest(table, [{"text": "x" * size}])[0] == 200:
            pass


def test_stalled_tables_stop_neither_a_prepared_commit_nor_a_large_transaction(unstarted):
    node = unstarted.start(1, TIGHT + "admission_wait_ms = 300")
    path, *_ = (node.create(f"db.{name}", COLUMNS) for name in "tabc")
    with Driver(node.native_port) as driver:
        txn = driver.do("begin")
        driver.do("add db.t 0 1 1 0", "add db.a 0 100 100 1000", "prepare")
        for name in "abc":
            fill_backlog(node, f"db.{name}")
        assert "not visible yet" in node.sql(f"COMMIT PREPARED {txn}")["Notes"][0]
        driver.do("begin", "add db.t 1 20000 100 1000", "commit")
    assert column(path, "id") == list(range(20_000))
