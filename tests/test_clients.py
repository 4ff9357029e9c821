"""Clients that we did not write, and the recipes of the manual."""

import os
import re
import subprocess
import sys
import time

import pytest
from harness import ROOT, TARGET, require, wait_until
from pydoris.doris_client import DorisClient
from readers import column, with_polars

NO_PROXY = {**os.environ, "no_proxy": "*"}


def recipe(heading, node):
    page = (ROOT / "docs/ingest.md").read_text()
    text = re.search(rf"### {heading}.*?```\w*\n(.*?)```", page, re.S)[1]
    return text.replace("http://127.0.0.1:8040", node.url)


@pytest.fixture
def logs(node):
    return node.create("logs.events", "(ts TIMESTAMP, host STRING, message STRING)")


def test_the_starrocks_stream_load_crate(node):
    path = node.create("db.t", "(id INT, name STRING)")
    subprocess.run([TARGET / "debug/starrocks-client", node.url], check=True, env=NO_PROXY)
    assert with_polars(path).sort("id").rows() == [(1, "A"), (2, "B"), (4, "merged"), (5, "txn")]


def test_pydoris(node, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    path = node.create("db.t", "(id INT, name STRING)")
    client = DorisClient("127.0.0.1", node.port, "root", "")
    client.options.set_csv_format("|").set_line_delimiter("\\n").set_label("one")
    assert client.write("db", "t", "1|a\n2|b")
    assert not client.write("db", "t", "1|again")
    client.options.set_json_format().set_auto_uuid_label()
    assert client.write("db", "t", '{"id": 3, "name": "c"}')
    assert not client.write("db", "nope", "{}")
    assert with_polars(path).sort("id").rows() == [(1, "a"), (2, "b"), (3, "c")]


def test_the_python_recipe_outlasts_a_restart(node, logs):
    node.kill()
    with subprocess.Popen([sys.executable, "-c", recipe("Python", node)], env=NO_PROXY) as sender:
        time.sleep(1)
        node.start()
        assert sender.wait(60) == 0
    node.stop()
    assert column(logs, "message") == ["started"]


def test_syslog_ng_ships_every_line_through_restarts(node, logs):
    root = TARGET / "syslog-ng"
    require(root.exists(), "syslog-ng")
    source = node.folder / "app.log"
    source.touch()
    config = node.folder / "syslog-ng.conf"
    config.write_text(f"""@version: current
        source app {{ file("{source}" flags(no-parse) follow-freq(0.05) log-fetch-limit(1000)); }};
        {recipe("syslog-ng", node)}
        log {{ source(app); destination(millrace); flags(flow-control); }};""")
    modules = next(root.glob("usr/lib/**/libhttp.so")).parent
    libraries = os.pathsep.join({str(path.parent) for path in root.glob("**/*.so*")})
    files = [f"--{name}={node.folder / name}" for name in ("persist-file", "pidfile", "control")]
    command = [
        root / "usr/sbin/syslog-ng",
        "-F",
        "--no-caps",
        "-f",
        config,
        f"--module-path={modules}",
        *files,
    ]
    lines = [f'line {number} "quoted" \\ é' for number in range(3000)]

    def shipped():
        return with_polars(logs)["message"].to_list()

    with subprocess.Popen(command, env={**NO_PROXY, "LD_LIBRARY_PATH": libraries}) as shipper:
        try:
            for start, interrupt in [(0, node.stop), (1000, node.kill)]:
                with source.open("a") as file:
                    file.writelines(f"{line}\n" for line in lines[start : start + 1000])
                wait_until(lambda start=start: len(shipped()) > start)
                interrupt()
                time.sleep(0.5)
                node.start()
            with source.open("a") as file:
                file.writelines(f"{line}\n" for line in lines[2000:])
            # It has no idempotency key, so a batch whose reply the kill cut off comes twice.
            wait_until(lambda: set(shipped()) == set(lines), 60)
        finally:
            shipper.terminate()
    assert len(shipped()) <= len(lines) + 500
