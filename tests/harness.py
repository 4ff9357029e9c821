"""A real node in a process of its own, and plain HTTP calls to it."""

import base64
import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BINARY = ROOT / os.environ.get("MILLRACE_BIN", TARGET / "debug/millrace")
AUTH = {"Authorization": "Basic cm9vdDo="}
JSON = {"format": "json"}
SYNC = {**JSON, "enable_merge_commit": "true"}
ASYNC = {**SYNC, "merge_commit_async": "true"}


def wait_until(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def require(is_there, name):
    """Skips the test without something that not every machine can install, unless under CI."""
    if not is_there:
        assert not os.environ.get("CI"), f"{name} is missing"
        pytest.skip(f"{name} is missing")


def build_killer(folder, *options):
    """The path of a library for LD_PRELOAD. See kill_at_call.c."""
    library, source = folder / "kill_at_call.so", ROOT / "tests/kill_at_call.c"
    subprocess.run(["cc", "-shared", "-fPIC", *options, "-o", library, source], check=True)
    return str(library)


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def millrace(*arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    return subprocess.run([BINARY, *map(str, arguments)], **options)


def basic(user, password):
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


def tls_config(identity):
    key, certificate = identity
    return (
        f'tls = {{ certificate = "{certificate}", key = "{key}", authority = "{certificate}" }}\n'
    )


class Client:
    """One keep-alive connection."""

    def __init__(self, port, auth=AUTH, tls=None):
        self.auth, self.connection = auth, http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        if tls:
            self.connection = http.client.HTTPSConnection(
                "127.0.0.1", port, timeout=60, context=tls
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def request(self, method, path, body=None, headers=None):
        body = body.encode() if isinstance(body, str) else body
        self.connection.request(method, path, body, self.auth if headers is None else headers)
        response = self.connection.getresponse()
        return response, response.read()

    def load(self, table, body, **headers):
        body = json_lines(body) if isinstance(body, list) else body
        path = f"/api/{table.replace('.', '/')}/_stream_load"
        headers = {name: str(value).encode() for name, value in headers.items()}
        response, reply = self.request("PUT", path, body, {**self.auth, **headers})
        assert response.status == 200, reply
        return json.loads(reply)


class Node:
    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.process = self.log = None
        self.port = self.native_port = 0
        self.starts = 0
        self.launcher, self.options, self.environment = [], [], {}
        self.auth, self.tls = AUTH, None

    def command(self, shards=2, config=""):
        (self.folder / "millrace.toml").write_text(config)
        options = ["--config", self.folder / "millrace.toml", "--data-dir", self.data]
        options += ["--http", f"127.0.0.1:{self.port}", "--listen", f"127.0.0.1:{self.native_port}"]
        return ["serve", *options, *self.options, "--shards", str(shards)]

    def start(self, shards=2, config="", **environment):
        """A restart keeps the ports, so that clients can simply try again."""
        self.starts += 1
        self.log = self.folder / f"node-{self.starts}.log"
        with self.log.open("w") as log:
            command = [*self.launcher, BINARY, *self.command(shards, config)]
            environment = {**os.environ, **self.environment, **environment}
            self.process = subprocess.Popen(command, stderr=log, env=environment)

        def ready():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(
                r"ready url=https?://127.0.0.1:(\d+) native=\S+:(\d+)", self.log.read_text()
            )

        self.port, self.native_port = map(int, wait_until(ready, 60).groups())
        self.url = f"http{'s' * bool(self.tls)}://127.0.0.1:{self.port}"
        return self

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def reload(self):
        """Returns what it has logged about that."""
        before = len(self.log.read_text())
        self.process.send_signal(signal.SIGHUP)
        return wait_until(lambda: re.search(".*its users.*", self.log.read_text()[before:]))[0]

    def use_tls(self, identity):
        """Returns the line for its configuration."""
        self.tls = ssl.create_default_context(cafile=identity[1])
        return tls_config(identity)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log and self.log.read_text()

    def client(self):
        return Client(self.port, self.auth, self.tls)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def request(self, *arguments, **options):
        with self.client() as client:
            return client.request(*arguments, **options)

    def get(self, path):
        return json.loads(self.request("GET", path)[1])

    def load(self, table, body, **headers):
        with self.client() as client:
            return client.load(table, body, **headers)

    def must_load(self, table, body, **headers):
        reply = self.load(table, body, **headers)
        assert reply["Status"] == "Success", reply
        return reply

    def ingest(self, table, body, **headers):
        """The status code and the reply."""
        body = json_lines(body) if isinstance(body, list) else body
        path = f"/api/{table.replace('.', '/')}/ingest"
        response, reply = self.request("POST", path, body, {**self.auth, **headers})
        return response.status, json.loads(reply)

    def run(self, *arguments, **options):
        """Runs a command of `millrace` against this node."""
        return millrace(*arguments, "--url", self.url, **options)

    def transact(self, step, table, label, body=None, **headers):
        """One call of StarRocks' transaction interface, which must succeed."""
        names = dict(zip(["db", "table"], table.split("."), strict=True))
        headers = {**self.auth, **names, "label": label, **headers}
        body = json_lines(body) if isinstance(body, list) else body
        reply = json.loads(self.request("POST", f"/api/transaction/{step}", body, headers)[1])
        assert reply["Status"] == "OK", reply

    def try_sql(self, text, **headers):
        return json.loads(self.request("POST", "/api/sql", text, {**self.auth, **headers})[1])

    def sql(self, text):
        reply = self.try_sql(text)
        assert reply["Status"] == "OK", reply
        return reply

    def create(self, table, definition):
        database = table.split(".")[0]
        self.sql(f"CREATE DATABASE IF NOT EXISTS {database}; CREATE TABLE {table} {definition}")
        return self.table_path(table)

    def table_path(self, table):
        return self.data / "tables" / table.replace(".", "/")

    def table_status(self, table):
        return next(each for each in self.get("/api/status")["tables"] if each["name"] == table)

    def await_rows(self, table, count):
        wait_until(lambda: self.table_status(table)["rows"] >= count)

    def load_state(self, database, label):
        return self.get(f"/api/{database}/get_load_state?label={label}")["state"]

    def metric(self, name):
        """Its value for each shard or table, in order."""
        text = self.request("GET", "/metrics", headers={})[1].decode()
        return [
            int(value) for value in re.findall(rf"^millrace_{name}(?:{{.*}})? (\d+)$", text, re.M)
        ]

    def peak_memory_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def raw_load(table, body, length=None, **headers):
    """The bytes of a load request, for tests that handle their own sockets."""
    headers = {**AUTH, "Content-Length": len(body) if length is None else length, **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    path = f"/api/{table.replace('.', '/')}/_stream_load"
    return f"PUT {path} HTTP/1.1\r\nHost: localhost\r\n{lines}\r\n".encode() + body


def read_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return json.loads(response.read())
