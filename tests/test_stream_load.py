"""The protocol: replies, labels, framing and bad input."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ASYNC, AUTH, JSON, SYNC, raw_load, read_reply, wait_until
from readers import column, commits, data_files, with_polars

TIMES = "LoadTimeMs BeginTxnTimeMs StreamLoadPlanTimeMs ReadDataTimeMs WriteDataTimeMs"
ROWS = "NumberTotalRows NumberLoadedRows NumberFilteredRows NumberUnselectedRows"


@pytest.fixture
def path(node):
    return node.create("db.t", "(id INT NOT NULL, name VARCHAR(8) DEFAULT 'none')")


def large_body(first_id=0, rows=700_000):
    """Large enough to be staged as a file."""
    return "".join(f"{id}\tname\n" for id in range(first_id, first_id + rows)).encode()


def test_a_plain_load_is_visible_when_it_is_answered(node, path):
    reply = node.must_load("db.t", "1\ta\n2\t\\N")
    fields = f"TxnId Label Db Table Status Message {ROWS} LoadBytes {TIMES} CommitAndPublishTimeMs"
    assert list(reply) == [*fields.split(), "StreamLoadPutTimeMs"]
    assert [reply[field] for field in [*ROWS.split(), "LoadBytes"]] == [2, 2, 0, 0, 8]
    assert with_polars(path).rows() == [(1, "a"), (2, None)]
    assert node.load_state("db", reply["Label"]) == "VISIBLE"


@pytest.mark.parametrize(
    ("body", "headers", "rows"),
    [
        ("1\x01a\r\n", {"column_separator": "\\x01", "row_delimiter": "\\x0D0A"}, [(1, "a")]),
        (
            "id,n\n2,'a,b'",
            {"column_separator": ",", "skip_header": 1, "enclose": "'"},
            [(2, "a,b")],
        ),
        ("x||3", {"column_separator": "||", "columns": "unused, `ID`"}, [(3, "none")]),
        (
            '[{"id":4},{"id":"5"}]',
            {"format": "JSON", "strip_outer_array": "true"},
            [(4, "none"), (5, "none")],
        ),
        ('\ufeff{"id":6,"x":1}\r\n', {"format": "json", "columns": "id"}, [(6, "none")]),
        ("7.9\ttoo long a name", {"strict_mode": "false"}, [(7, None)]),
        ("8\ta\nx\tb", {"max_filter_ratio": 0.5, "load_mem_limit": 1}, [(8, "a")]),
    ],
)
def test_headers_shape_the_rows(node, path, body, headers, rows):
    node.must_load("db.t", body, **headers)
    assert with_polars(path).rows() == rows


def test_curl_with_expect_and_with_chunks(node, path, tmp_path):
    (tmp_path / "rows.tsv").write_bytes(large_body())
    curl = ["curl", "-sS", "--noproxy", "*", "-u", "root:", "-H", "Expect: 100-continue"]
    url = f"{node.url}/api/db/t/_stream_load"
    by_length = subprocess.check_output([*curl, "-T", tmp_path / "rows.tsv", url])
    chunked = subprocess.check_output([*curl, "-T", "-", url], input=large_body(700_000))
    assert [json.loads(reply)["Status"] for reply in (by_length, chunked)] == ["Success"] * 2
    assert column(path, "id") == list(range(1_400_000))


def test_merged_requests_share_a_transaction_whose_label_can_be_polled(unstarted):
    node = unstarted.start(shards=1, config="batch.interval_ms = 60000")
    path = node.create("db.t", "(id INT)")
    node.must_load("db.t", "0")
    replies = [node.must_load("db.t", [{"id": id}], **ASYNC) for id in (1, 2)]
    fields = (
        "TxnId Label Status Message RequestId LoadBytes LoadTimeMs ReadDataTimeMs PendingTimeMs "
        "WaitPlanTimeMs WriteDataTimeMs WaitFinishTimeMs LeftMergeTimeMs"
    )
    assert list(replies[0]) == fields.split()
    label = replies[0]["Label"]
    assert label.startswith("merge_commit_") and replies[0]["LeftMergeTimeMs"] > 30_000
    assert node.load_state("db", label) == "COMMITTED"

    replies.append(
        node.must_load("db.t", [{"id": 3}], **SYNC, merge_commit_interval_ms=10, label="me")
    )
    assert len({(reply["TxnId"], reply["Label"]) for reply in replies}) == 1
    assert replies[2]["RequestId"] == "me"
    assert (column(path, "id"), len(commits(path))) == ([0, 1, 2, 3], 3)
    node.kill()
    assert node.start().load_state("db", label) == "VISIBLE"


def test_a_label_loads_once_and_a_failed_one_is_free(node, path):
    assert node.load_state("db", "a") == "UNKNOWN"
    assert node.load("db.t", "x\ty", label="a")["Status"] == "Fail"
    state = node.get("/api/db/get_load_state?label=a")
    assert (state["status"], state["state"]) == ("OK", "ABORTED") and "line 1" in state["reason"]
    node.must_load("db.t", "1\ta", label="a")
    again = node.load("db.t", "2\tb", label="a")
    assert (again["Status"], again["ExistingJobStatus"]) == ("Label Already Exists", "FINISHED")
    assert again["Message"] == "Label [a] has already been used."
    assert node.load_state("db", "a") == "VISIBLE"
    node.create("other.t", "(id INT)")
    node.must_load("other.t", "1", label="a")
    assert column(path, "id") == [1]


def test_a_label_is_running_while_its_body_arrives(node, path):
    with node.socket() as slow:
        slow.sendall(raw_load("db.t", b"1\t", length=3, label="a"))
        wait_until(lambda: node.load_state("db", "a") == "PREPARE")
        assert node.load("db.t", "2\tb", label="a")["ExistingJobStatus"] == "RUNNING"
        slow.sendall(b"a")
        assert read_reply(slow)["Status"] == "Success"
    assert column(path, "id") == [1]


def test_in_merge_commit_a_label_loads_each_body_once(node, path):
    with ThreadPoolExecutor(12) as pool:
        list(
            pool.map(
                lambda n: node.must_load("db.t", [{"id": n % 3}], **SYNC, label="a"), range(24)
            )
        )
    assert column(path, "id") == [0, 1, 2]
    files = len(data_files(path))
    for _ in range(2):
        node.must_load("db.t", large_body(3), enable_merge_commit="true", label="a")
    assert (len(with_polars(path)), len(data_files(path))) == (700_003, files + 1)


@pytest.mark.parametrize(
    ("table", "body", "headers", "cause"),
    [
        (
            "db.t",
            "1\ta\nx\tb",
            {},
            "too many filtered rows: line 2, column id, value 'x': not a number",
        ),
        ("db.t", "1,a", {}, "expected 2 fields, found 1"),
        ("db.t", "1\ta\r\n", {}, "CR LF"),
        ("db.t", "1\ta\nx\tb\ny\tc", {"max_filter_ratio": 0.5}, "too many filtered rows"),
        ("db.t", '{"id":1}\n{"id":', JSON, "line 2: invalid JSON"),
        ("db.t", '{"name":"a"}', ASYNC, "column id: missing"),
        ("db.nope", "1\ta", {}, "unknown table db.nope"),
        ("nope.t", "1\ta", {}, "unknown database nope"),
        ("db.t", "1\ta", {"label": "a b"}, "header label"),
        ("db.t", "1\ta", {"format": "orc"}, "header format"),
        ("db.t", "1\ta", {"enable_merge_commit": "yes"}, "expected true or false"),
        ("db.t", "1\ta", {"column_separator": "\\xZZ"}, "hexadecimal"),
        ("db.t", "1\ta", {"partial_update": "true"}, "db.t has no key"),
        ("db.t", "1\ta", {"partitions": "p1"}, "not supported"),
        ("db.t", "a", {"columns": "name"}, "it lacks id"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(node, path, table, body, headers, cause):
    with node.client() as client:
        reply = client.load(table, body, **headers)
        assert (reply["Status"], reply["TxnId"]) == ("Fail", -1)
        assert cause in reply["Message"]
        assert client.load("db.t", "9\tok")["Status"] == "Success"
    assert column(path, "id") == [9]


def test_a_bad_request_never_fails_its_neighbours(node, path):
    def send(id):
        return node.load("db.t", [{"id": id}, {"id": "bad" if id % 2 else id}], **SYNC)["Status"]

    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(send, range(40))) == ["Success", "Fail"] * 20
    assert column(path, "id") == sorted([*range(0, 40, 2)] * 2)


@pytest.mark.parametrize("rows", [10, 3_000_000])
def test_a_cut_off_or_spoilt_upload_leaves_no_row_and_no_file(node, path, rows):
    body = large_body(rows=rows)
    with node.socket() as connection:
        connection.sendall(raw_load("db.t", body, length=len(body) + 1, label="a"))
        connection.shutdown(socket.SHUT_WR)
        assert "cut off" in read_reply(connection)["Message"]
    assert f"line {rows + 1}" in node.load("db.t", body + b"x\ty", label="a")["Message"]
    wait_until(lambda: not data_files(path))
    node.must_load("db.t", "1\ta", label="a")
    assert column(path, "id") == [1]


def test_a_refusal_comes_before_the_body_and_reaches_a_client_that_sends_anyway(node, path):
    with node.socket() as connection:
        connection.sendall(raw_load("db.t", b"", length=11 << 30, Expect="100-continue"))
        assert "larger than 10 GiB" in read_reply(connection)["Message"]
    assert "unknown table" in node.load("db.nope", large_body())["Message"]


def test_pipelined_and_trickled_requests_are_answered_in_order(node, path):
    chunked = raw_load("db.t", b"", **{"Transfer-Encoding": "chunked"}).replace(
        b"Content-Length: 0\r\n", b""
    )
    chunked += b"2;note\r\n2\t\r\n1\r\nb\r\n0\r\nTrailer: x\r\n\r\n"
    with node.socket() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(raw_load("db.nope", b"0\ta") + raw_load("db.t", b"1\ta"))
        for byte in chunked:
            connection.sendall(bytes([byte]))
        connection.shutdown(socket.SHUT_WR)
        lines = connection.makefile("rb").read().splitlines()
    statuses = [json.loads(line)["Status"] for line in lines if line.startswith(b"{")]
    assert (statuses, column(path, "id")) == (["Fail", "Success", "Success"], [1, 2])


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (raw_load("db.t", b"1\ta", **{"Transfer-Encoding": "chunked"}), 400),
        (raw_load("db.t", b"1\ta", length="3x"), 400),
        (raw_load("db.t", b"1\ta", columns="x" * 200_000), 431),
        (raw_load("db.t", b"1\ta", Authorization="Basic cm9vdDp4"), 401),
        (raw_load("db.t", b"1\ta", Authorization=""), 401),
        (b"GET /api/db/t/_stream_load HTTP/1.1\r\n\r\n", 405),
        (b"GET /nothing HTTP/1.0\r\n\r\n", 404),
    ],
    ids=lambda value: str(value)[:3],
)
def test_requests_that_are_no_load_get_an_http_error(node, path, request_bytes, status):
    with node.socket() as connection:
        connection.sendall(request_bytes)
        assert connection.recv(12) == f"HTTP/1.1 {status}".encode()
    assert node.request("GET", "/api/health", headers={})[0].status == 200
    assert node.request("GET", "/api/status", headers={})[0].status == 401
    assert node.request("POST", "/api/db/t/_stream_load", "5\ta", AUTH)[0].status == 200
    assert column(path, "id") == [5]
