"""Sync mode: one push per shard answers every waiter, and polls cover lost pushes."""

import time
from contextlib import ExitStack

import pytest
from harness import JSON, SYNC, raw_load, read_reply, wait_until
from readers import column, commits, data_files

WAITERS = 1000


def wait_on_one_batch(node, while_waiting=lambda: None):
    """Returns the pushes and polls per shard that it took to answer a batch full of waiters."""
    path = node.create("db.t", "(id INT) PROPERTIES ('commit_interval_ms' = '3600000')")
    # A lone write publishes at once. The batch after it stays open until a request hurries it.
    node.must_load("db.t", [{"id": -1}], **JSON)
    before = node.metric("txn_state_pushes_total"), node.metric("txn_state_polls_total")
    with ExitStack() as stack:
        connections = [stack.enter_context(node.socket()) for _ in range(WAITERS)]
        for id, connection in enumerate(connections[:-1]):
            connection.sendall(raw_load("db.t", b'{"id":%d}' % id, **SYNC))
        wait_until(lambda: sum(node.metric("waiters")) == WAITERS - 1)
        while_waiting()
        last = raw_load("db.t", b'{"id":%d}' % (WAITERS - 1), **SYNC, merge_commit_interval_ms=1)
        connections[-1].sendall(last)
        replies = [read_reply(connection) for connection in connections]
    assert {reply["Status"] for reply in replies} == {"Success"}
    assert len({reply["TxnId"] for reply in replies}) == len(before[0])
    assert column(path, "id") == list(range(-1, WAITERS))
    assert (len(commits(path)), len(data_files(path))) == (3, 2)
    after = node.metric("txn_state_pushes_total"), node.metric("txn_state_polls_total")
    return [[a - b for a, b in zip(*pair, strict=True)] for pair in zip(after, before, strict=True)]


@pytest.mark.parametrize("shards", [1, 4, 64])
def test_a_thousand_waiters_cost_one_push_per_shard_and_no_poll(unstarted, shards):
    # Gathering the waiters may take a busy machine longer than the default pause before a poll.
    config = "waiters.poll_interval_ms = 60000\nlog.segment_mib = 1\nmemory_mib = 16384"
    node = unstarted.start(shards, config + "\nkey_index_mib = 0")
    assert wait_on_one_batch(node) == [[1] * shards, [0] * shards]


def test_without_pushes_one_poll_per_transaction_and_interval_answers_them(unstarted):
    node = unstarted.start(4, "waiters = { push_attempts = 0, poll_interval_ms = 300 }")
    started = time.monotonic()
    pushes, polls = wait_on_one_batch(
        node, lambda: wait_until(lambda: min(node.metric("txn_state_polls_total")) >= 3)
    )
    intervals = (time.monotonic() - started) / 0.3
    assert pushes == [0] * 4 and all(3 <= count <= intervals for count in polls)
    assert node.metric("dispatcher_dropped_total") == [5]
    total = sum(node.metric("txn_state_polls_total"))
    time.sleep(0.7)
    assert sum(node.metric("txn_state_polls_total")) == total, "polls end with their waiters"


def test_a_wait_that_times_out_does_not_claim_a_failure(unstarted):
    node = unstarted.start(config="batch.interval_ms = 60000")
    path = node.create("db.t", "(id INT)")
    node.must_load("db.t", "1")
    reply = node.load("db.t", "2", timeout=1)
    assert reply["Status"] == "Publish Timeout"
    assert node.load_state("db", reply["Label"]) == "COMMITTED"
    node.stop()
    assert column(path, "id") == [1, 2]
