"""StarRocks' /api/transaction, and Doris' two-phase commit."""

import json
import time

import pytest
from harness import AUTH, read_reply, wait_until
from readers import column, commits, data_files


@pytest.fixture
def table(node):
    return node.create("db.t", "(id INT)")


def call(node, step, body=None, **headers):
    headers = {**AUTH, "label": "L", "db": "db", "table": "t", **headers}
    response, reply = node.request("POST", f"/api/transaction/{step}", body, headers)
    assert response.status == 200, reply
    return json.loads(reply)


def statuses(node, *steps, **headers):
    return [
        call(node, step, "1" if step == "load" else None, **headers)["Status"] for step in steps
    ]


def test_loads_appear_in_one_version_and_survive_a_kill_at_each_step(node, table):
    def then_kill(reply, state):
        node.kill()
        assert reply["Status"] == "OK" and node.start(3).load_state("db", "L") == state, reply
        return reply

    txn = then_kill(call(node, "begin"), "PREPARE")["TxnId"]
    assert then_kill(call(node, "load", "1\n2\n"), "PREPARE")["LoadBytes"] == 4
    options = {"format": "json", "where": "id < 4", "max_filter_ratio": "0.5"}
    then_kill(call(node, "load", '{"id":3} {"id":4} {"id":"x"}', **options), "PREPARE")
    prepared = then_kill(call(node, "prepare"), "PREPARED")
    kinds = ["Total", "Loaded", "Filtered", "Unselected"]
    assert [prepared[f"Number{kind}Rows"] for kind in kinds] == [5, 3, 1, 1]
    assert len(commits(table)) == 1
    assert call(node, "commit")["TxnId"] == txn and column(table, "id") == [1, 2, 3]
    again = then_kill(call(node, "commit"), "VISIBLE")
    assert again["TxnId"] == txn and "before" in again["Message"] and len(commits(table)) == 2


def test_each_call_in_each_state(node, table):
    assert statuses(node, "load", "prepare", "commit", "rollback") == ["FAILED"] * 4
    assert statuses(node, "begin", "begin", "commit") == [
        "OK",
        "LABEL_ALREADY_EXISTS",
        "INTERNAL_ERROR",
    ]
    assert statuses(node, "begin", "load", "rollback", "rollback") == ["OK"] * 4
    node.kill()
    assert statuses(node.start(), "rollback", "load", "commit") == [
        "OK",
        "TXN_NOT_EXISTS",
        "FAILED",
    ]
    assert node.load_state("db", "L") == "ABORTED"

    assert statuses(node, "begin", "load", "prepare", "load") == ["OK"] * 3 + ["TXN_NOT_EXISTS"]
    assert node.load("db.t", "9", label="L")["ExistingJobStatus"] == "RUNNING"
    assert node.ingest("db.t", [{"id": 9}], **{"Idempotency-Key": "L"})[0] == 503
    assert statuses(node, "commit", "load", "rollback") == ["OK", "TXN_NOT_EXISTS", "FAILED"]
    assert call(node, "begin")["ExistingJobStatus"] == "FINISHED"
    assert node.load("db.t", "9", label="L")["ExistingJobStatus"] == "FINISHED"
    assert column(table, "id") == [1]

    for missing in ["label", "db", "table"]:
        assert statuses(node, "begin", "load", **{"label": "M", missing: ""}) == ["FAILED"] * 2
    assert statuses(node, "begin", label="M", transaction_type="multi") == ["FAILED"]


@pytest.mark.parametrize(
    "body, headers, status",
    [("x", {}, "INTERNAL_ERROR"), ("1", {"columns": "id = ("}, "ANALYSIS_ERROR")],
)
def test_a_load_that_fails_aborts_its_transaction(node, table, body, headers, status):
    node.create("db.other", "(id INT)")
    statuses(node, "begin", "load")
    assert statuses(node, "load", table="other") == ["INVALID_ARGUMENT"]
    assert call(node, "load", body, **headers)["Status"] == status
    assert "a load failed" in call(node, "commit")["Message"] and len(commits(table)) == 1


def start_load(node):
    """Returns the socket, which has sent the first of two rows."""
    headers = {**AUTH, "label": "L", "db": "db", "table": "t", "Content-Length": 4}
    head, slow = "".join(f"{name}: {value}\r\n" for name, value in headers.items()), node.socket()
    slow.sendall(f"PUT /api/transaction/load HTTP/1.1\r\n{head}\r\n1\n".encode())
    return slow


def test_a_load_under_way_keeps_off_a_commit_and_the_idle_timeout(node, table):
    call(node, "begin", idle_transaction_timeout="1")
    with start_load(node) as slow:
        time.sleep(1.6)
        assert statuses(node, "commit", "load") == ["TXN_IN_PROCESSING"] * 2
        slow.sendall(b"2\n")
        assert read_reply(slow)["Status"] == "OK"
    assert statuses(node, "commit") == ["OK"] and column(table, "id") == [1, 2]


def test_a_load_cut_short_by_a_stop_gets_no_reply_that_says_aborted(node, table):
    statuses(node, "begin", "load")
    with start_load(node) as slow:
        time.sleep(0.3)
        node.process.terminate()
        wait_until(lambda: "stopping" in node.log.read_text())
        time.sleep(0.3)
        slow.sendall(b"2\n")
        assert slow.recv(100) == b""
    node.process.wait()
    assert statuses(node.start(), "rollback") == ["OK"] and len(commits(table)) == 1


def test_each_timeout_aborts_and_frees_the_files(node, table):
    call(node, "begin", label="idle", idle_transaction_timeout="1")
    call(node, "load", "1\n" * 1_500_000, label="idle")
    assert data_files(table)
    call(node, "begin", label="slow", timeout="1")
    for label, limit in [("limited", "1"), ("unlimited", "")]:
        call(node, "begin", label=label, timeout="2", idle_transaction_timeout="1")
        statuses(node, "load", "prepare", label=label, prepared_timeout=limit)
    time.sleep(2.5)
    states = [node.load_state("db", label) for label in ["idle", "slow", "limited", "unlimited"]]
    assert states == ["ABORTED"] * 3 + ["PREPARED"]
    wait_until(lambda: not data_files(table))
    assert json.loads(node.request("POST", "/api/db/unlimited/_cancel")[1])["status"] == "OK"
    assert node.load_state("db", "unlimited") == "ABORTED"


def decide(node, operation, path="/api/db/t/_stream_load_2pc", **name):
    headers = {**AUTH, "txn_operation": operation, **{key: str(name[key]) for key in name}}
    return json.loads(node.request("PUT", path, None, headers)[1])


def test_doris_two_phase_commit(node, table):
    first = node.must_load("db.t", "1", two_phase_commit="true")
    node.must_load("db.t", "2", two_phase_commit="true", label="two")
    node.must_load("db.t", "3", two_phase_commit="true", label="three")
    assert first["TwoPhaseCommit"] == "true" and first["NumberLoadedRows"] == 1
    assert node.load("db.t", "x", two_phase_commit="true", label="bad")["Status"] == "Fail"
    node.kill()
    node.start(1)
    again = node.load("db.t", "2", two_phase_commit="true", label="two")
    assert again["Status"] == "Label Already Exists" and len(commits(table)) == 1
    assert node.load_state("db", "bad") == "ABORTED"
    assert node.get("/api/db/get_load_state?label=two")["data"] == "PRECOMMITTED"

    for _ in range(2):
        assert decide(node, "commit", txn_id=first["TxnId"])["status"] == "Success"
        assert (
            decide(node, "commit", "/api/db/_stream_load_2pc", label="two")["status"] == "Success"
        )
        assert decide(node, "abort", label="three")["status"] == "Success"
    assert "already COMMITTED" in decide(node, "abort", label=first["Label"])["msg"]
    assert "already ABORTED" in decide(node, "commit", label="three")["msg"]
    assert decide(node, "commit")["status"] == decide(node, "x", label="two")["status"] == "Fail"
    assert column(table, "id") == [1, 2]
