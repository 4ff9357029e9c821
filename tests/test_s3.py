"""One node with its tables on S3."""

import contextlib
import http.client
import http.server
import random
import threading

import pyarrow as pa
import pytest
from clusters import new_warehouse, rows_on_s3
from deltalake import DeltaTable, write_deltalake
from harness import ASYNC, JSON, millrace, wait_until
from stack import BUCKET


class Gateway(http.server.ThreadingHTTPServer):
    """Stands before the store. `meddle` gets each request and a function that passes it on, and
    returns the status, headers and body of the reply, or None to hang up."""

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), Passage)
        self.store, self.requests = store, []
        self.meddle = lambda request, send: send()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


class Passage(http.server.BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def send():
            store = http.client.HTTPConnection("127.0.0.1", self.server.store.port)
            with contextlib.closing(store):
                store.request(self.command, self.path, body, dict(self.headers))
                reply = store.getresponse()
                return reply.status, reply.getheaders(), reply.read()

        self.server.requests.append((self.command, self.path))
        if reply := self.server.meddle(self, send):
            self.send_response_only(reply[0])
            for name, value in reply[1]:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply[2])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def is_commit(self):
        return self.command == "PUT" and self.path.endswith(".json")


@pytest.fixture
def gateway(store):
    with Gateway(store) as gateway:
        yield gateway


@pytest.fixture
def on_s3(unstarted, store, gateway):
    """A node that is yet to be started."""
    warehouse, endpoint = new_warehouse(), f"http://127.0.0.1:{gateway.server_port}"
    unstarted.options = ["--warehouse", warehouse]
    unstarted.environment = {**store.settings, "AWS_ENDPOINT_URL": endpoint}
    unstarted.table_path = lambda table: f"{warehouse}/{table.replace('.', '/')}"
    return unstarted


def test_tables_of_every_kind_live_on_s3_and_are_kept_healthy(on_s3, store, gateway):
    node = on_s3.start(config="upkeep.retention_seconds = 2\nbatch.interval_ms = 0")
    assert rows_on_s3(store, node.create("d.größe", "(id INT)")) == []
    keyed = node.create("d.k", "(id INT PRIMARY KEY, v INT, w INT)")
    # The S3 library looks for this word in replies, some of which repeat the table's name.
    appends = node.create("d.SlowDown", "(id INT, v STRING)")
    draw = random.Random(0).randbytes
    large = [(n, draw(500).hex()) for n in range(28_000)]
    node.must_load("d.SlowDown", "\n".join(f"{n}\t{v}" for n, v in large))
    assert sum("partNumber" in path for _, path in gateway.requests) >= 2
    node.sql("DELETE FROM d.SlowDown WHERE id >= 27000")
    node.must_load("d.k", [{"id": n, "v": 0, "w": n} for n in range(5000)], **JSON)
    for round in range(1, 25):
        updates = [{"id": n, "v": round} for n in range(0, 2000, 2)]
        node.must_load("d.k", updates, **JSON, partial_update="true", columns="id,v")
    node.must_load("d.k", [{"id": 1, "__op": 1}], **ASYNC)
    node.kill()
    node.start(config="upkeep.retention_seconds = 2")

    expected = [(n, 24 * (n < 2000 and n % 2 == 0), n) for n in range(5000) if n != 1]
    assert rows_on_s3(store, keyed) == sorted(expected, key=repr)
    assert rows_on_s3(store, appends) == sorted(large[:27_000], key=repr)

    def is_vacuumed():
        with contextlib.suppress(FileNotFoundError):
            return len([*DeltaTable(keyed, storage_options=store.settings).history()]) < 3

    wait_until(is_vacuumed)
    assert "(1 of 4999 rows)" in node.run("scan", "d.k", "--limit", 1, env=store.settings).stdout
    assert "cannot be renamed" in node.try_sql("ALTER TABLE d.SlowDown RENAME u")["Message"]
    node.sql("DROP TABLE d.SlowDown")
    assert rows_on_s3(store, node.create("d.SlowDown", "(id INT)")) == []


def test_the_default_interval_is_a_second(on_s3):
    node = on_s3.start()
    node.create("d.t", "(id INT)")
    node.must_load("d.t", "1")
    assert 200 < node.must_load("d.t", [{"id": 2}], **ASYNC)["LeftMergeTimeMs"] <= 1000


@pytest.mark.parametrize("fault", ["reply lost", "request lost", "request late", "server error"])
def test_a_commit_whose_reply_is_lost_is_made_once(on_s3, store, gateway, fault):
    node = on_s3.start(config="batch.interval_ms = 0")
    location, held = node.create("d.t", "(id INT)"), []

    def meddle(request, send):
        if not request.is_commit():
            return send()
        elif held:
            late = held.pop()
            return (fault == "request late" and late(), send())[1]
        held.append(send)
        if fault in ("reply lost", "server error"):
            send()
        return (500, [("Content-Length", "0")], b"") if fault == "server error" else None

    gateway.meddle = meddle
    for n in range(3):
        node.must_load("d.t", str(n))
    assert rows_on_s3(store, location) == [(0,), (1,), (2,)]
    assert node.table_status("d.t")["version"] == 3
    assert (
        sum(method == "PUT" and path.endswith(".parquet") for method, path in gateway.requests) == 3
    )


def test_another_programs_commit_at_the_same_moment_is_not_replaced(on_s3, store, gateway):
    node = on_s3.start()
    location = node.create("d.t", "(id INT)")

    def overtake(request, send):
        if request.is_commit():
            gateway.meddle = lambda request, send: send()
            rows = pa.table({"id": pa.array([2], pa.int32())})
            write_deltalake(location, rows, mode="append", storage_options=store.settings)
        return send()

    gateway.meddle = overtake
    node.must_load("d.t", "1")
    assert rows_on_s3(store, location) == [(1,), (2,)]


def test_a_store_that_cannot_be_trusted_or_used_is_refused_at_the_start(on_s3, gateway):
    def refusal(**settings):
        outcome = millrace(*on_s3.command(), env={**on_s3.environment, **settings})
        assert outcome.returncode == 1
        return outcome.stderr

    assert "403" in refusal(AWS_SECRET_ACCESS_KEY="wrong")
    gateway.meddle = lambda request, send: (200, [("ETag", '"1"'), ("Content-Length", "0")], b"")
    assert "ignores conditional puts" in refusal()
    on_s3.options = ["--warehouse", f"gs://{BUCKET}"]
    assert "s3://bucket/prefix" in refusal()
