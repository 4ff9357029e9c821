"""DDL, the command line, and the README's example."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ASYNC, BINARY, ROOT, Node, millrace, raw_load, read_reply, wait_until
from readers import READERS, column


def test_the_readme_example_runs(unstarted):
    node = unstarted
    node.data = node.folder / "millrace-data"
    node.start()
    example = re.search(r"```sh\n(millrace sql.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    script = re.sub(r"python3 -m venv.*", "", example).replace(".venv/bin/python", sys.executable)
    script = script.replace("http://127.0.0.1:8040", node.url)
    path = f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "MILLRACE_URL": node.url, "no_proxy": "*"}
    output = subprocess.check_output(
        ["bash", "-ec", script], cwd=node.folder, env=environment, text=True
    )
    assert '"Status":"Success"' in output and "shape: (2, 3)" in output


def test_sql_and_status_from_the_command_line(node):
    def run(*arguments, **options):
        return millrace(*arguments, env={"MILLRACE_URL": node.url}, **options)

    script = "-- two statements\nCREATE DATABASE shop; CREATE TABLE t (id INT NOT NULL)"
    script += " PARTITION BY RANGE (id) ()"
    created = run("sql", "--db", "shop", "-", input=script)
    assert (created.stdout, created.stderr[:18]) == ("OK\n", "note: PARTITION BY")
    assert run("sql", "SHOW TABLES FROM shop").stdout == "Table\nt\n"
    assert run("sql", "DESC shop.t").stdout.split()[5:8] == ["id", "INT", "NO"]
    assert run("sql", "SHOW CREATE TABLE shop.t").stdout.startswith("CREATE TABLE `shop`.`t` (\n")
    failed = run("sql", "CREATE TABLE shop.t (id INT)")
    assert (failed.returncode, failed.stderr) == (1, "error: table shop.t already exists\n")
    node.must_load("shop.t", "1\n2")
    assert re.search(r"shop.t +1 +1 +2 +0 +\d+ +ok", run("status").stdout)
    assert len(json.loads(run("status", "--json").stdout)["shards"]) == 2
    node.stop()
    assert (run("status").returncode, "cannot reach" in run("status").stderr) == (1, True)


def test_an_empty_table_is_readable_and_the_catalog_survives_a_kill(node):
    path = node.create("数据.表", "(id INT COMMENT '编号')")
    node.sql("CREATE DATABASE gone; CREATE TABLE gone.t (id INT); DROP DATABASE gone")
    node.kill()
    assert [reader(path).columns for reader in READERS[:2]] == [["id"]] * 2
    assert node.start().sql("SHOW DATABASES")["Rows"] == [["数据"]]
    node.must_load("%E6%95%B0%E6%8D%AE.%E8%A1%A8", "1")
    assert [each.name for each in (node.data / "tables").iterdir()] == ["数据"]


def test_a_failed_statement_changes_nothing(node):
    node.sql("CREATE DATABASE db")
    theirs = node.table_path("db.taken") / "notes.txt"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("not ours")
    for statement, cause in [
        ("CREATE TABLE taken (id INT)", "is not empty"),
        ("CREATE TABLE t (id INT DEFAULT 'x')", "the DEFAULT of column id"),
        ("CREATE TABLE `../t` (id INT)", "a name is"),
        ("CREATE TABLE t (id INT); nonsense", "found nonsense"),
        ("DROP TABLE t", "unknown table db.t"),
        ("x" * (2 << 20), "larger than"),
    ]:
        reply = node.try_sql(statement, db="db")
        assert reply["Status"] == "FAILED" and cause in reply["Message"]
    assert node.sql("SHOW TABLES FROM db; DROP DATABASE db")["Rows"] == []
    assert theirs.read_text() == "not ours"


def test_a_drop_closes_the_batch_and_the_name_starts_afresh(unstarted):
    node = unstarted.start(config="batch.interval_ms = 3600000")
    path = node.create("db.t", "(id INT)")
    node.must_load("db.t", "1", label="a")
    with node.socket() as waiter:
        waiter.sendall(raw_load("db.t", b"2"))
        wait_until(lambda: sum(node.metric("waiters")) == 1)
        node.sql("DROP TABLE db.t")
        assert read_reply(waiter)["Status"] == "Success"
    assert not path.exists()
    node.create("db.t", "(name STRING)")
    node.must_load("db.t", "new", label="a")
    node.kill()
    node.start()
    assert column(path, "name") == ["new"]


def test_drops_under_load_leak_no_memory_and_no_row(node):
    def write(_):
        with node.client() as client:
            for _ in range(400):
                reply = client.load("db.t", [{"id": 1}], **ASYNC)
                assert re.match("OK|unknown table|the table was dropped", reply["Message"])

    node.create("db.t", "(id INT)")
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, index) for index in range(4)]
        while not all(writer.done() for writer in writers):
            node.sql("DROP TABLE db.t; CREATE TABLE db.t (id INT)")
        [writer.result() for writer in writers]
    node.sql("DROP TABLE db.t; CREATE TABLE db.t (id INT)")
    wait_until(lambda: node.metric("backlog_bytes") == [0, 0])
    node.kill()
    assert node.start().table_status("db.t")["rows"] == 0


def test_a_second_node_on_the_same_folder_or_port_is_refused(node):
    assert "another Millrace node is using" in millrace(*node.command()).stderr
    other = Node(node.folder)
    other.data, other.port = node.folder / "other", node.port
    assert "cannot listen on" in millrace(*other.command()).stderr


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("shard = 2", "unknown field `shard`"),
        ("memory_mib = 100", "memory_mib must be at least"),
        ("labels.count_max = 0", "labels.count_max must be 1 to"),
    ],
)
def test_bad_settings_are_named(unstarted, config, cause):
    refused = millrace(*unstarted.command(config=config))
    assert refused.returncode == 1 and cause in refused.stderr
    assert not unstarted.data.exists()


@pytest.mark.parametrize("option", ["--http", "--listen"])
def test_only_loopback_is_served(tmp_path, option):
    refused = millrace("serve", "--data-dir", tmp_path / "data", option, "192.0.2.1:8060")
    assert refused.returncode == 1 and "not a loopback address" in refused.stderr


def test_the_documented_configuration_is_accepted(unstarted):
    config = re.search(r"```toml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.S)[1]
    unstarted.start(config=config).stop()
