"""Several nodes as one, while nothing fails or one thing at a time does."""

import contextlib
import json
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import Cluster
from harness import (
    ASYNC,
    AUTH,
    BINARY,
    JSON,
    ROOT,
    SYNC,
    json_lines,
    millrace,
    raw_load,
    read_reply,
    wait_until,
)
from native import Connection, Driver
from proxy import Proxy
from readers import agreed_rows, commits, data_files
from replicas import Pair
from sites import Sites
from stack import free_ports
from test_model import Model

HOURLY = "PROPERTIES ('commit_interval_ms' = '3600000')"


def ids(cluster, table="d.t"):
    return sorted(row[0] for row in cluster.rows(table))


def test_unlabelled_appends_stay_where_they_land_and_share_one_commit(cluster):
    nodes = cluster.start(3)
    nodes[0].create("d.t", f"(id INT) {HOURLY}")
    nodes[0].must_load("d.t", "0")
    labels = [
        node.must_load("d.t", [{"id": 1 + at}], **ASYNC)["Label"] for at, node in enumerate(nodes)
    ]
    shards = (node.get("/api/status")["shards"] for node in nodes)
    assert [sum(shard["rows"] for shard in own) for own in shards] == [2, 1, 1]
    assert {node.load_state("d", label) for node in nodes for label in labels} == {"COMMITTED"}
    before = len(commits(cluster.path("d.t")))

    nodes[1].must_load("d.t", [{"id": 4}], **SYNC, merge_commit_interval_ms=1)
    [shared] = commits(cluster.path("d.t"))[before:]
    writers = {action["add"]["path"].split("-")[2] for action in shared if "add" in action}
    assert writers == {node.cluster()["node"] for node in nodes}
    assert ids(cluster) == [0, 1, 2, 3, 4]
    wait_until(lambda: {n.load_state("d", label) for n in nodes for label in labels} == {"VISIBLE"})
    wait_until(lambda: nodes[2].table_status("d.t")["rows"] == 5)
    assert [node.metric("cluster_polls_total") for node in nodes] == [[0]] * 3


def test_any_node_takes_any_request(cluster, tmp_path):
    first, second, third = nodes = cluster.start(3)
    first.create("d.t", "(id INT, v STRING)")
    second.create("d.k", "(id INT PRIMARY KEY, v STRING)")
    assert first.load("d.t", "1\ta", label="one")["Status"] == "Success"
    for node in nodes:
        assert node.load("d.t", "1\ta", label="one")["ExistingJobStatus"] == "FINISHED"
        assert node.ingest("d.t", [{"id": 2}], **{"Idempotency-Key": "two"})[0] == 200
        assert node.ingest("d.t", [{"id": "x"}], **{"Idempotency-Key": "bad"})[0] == 400
        assert node.load_state("d", "one") == "VISIBLE"
        node.must_load("d.k", [{"id": 1, "v": node.url}], **ASYNC)
    first.transact("begin", "d.t", "three")
    second.transact("load", "d.t", "three", "3\tc")
    third.transact("prepare", "d.t", "three")
    assert first.sql("SHOW TRANSACTIONS")["Rows"][0][1:3] == ["PREPARED", "three"]
    second.transact("commit", "d.t", "three")
    with Connection(second) as connection:
        assert connection.write(1, "d.t", [{"id": 4}], ack=1).rows == 1
    with Connection(third, connection.welcome.writer_id) as again:
        assert again.write(1, "d.t", [{"id": 4}]).is_repeat

    # It is sent in chunks, after a 100 Continue, and is too large for the log.
    (file := tmp_path / "rows.json").write_bytes(
        json_lines({"id": n, "v": "x" * 50} for n in range(5, 60_000))
    )
    for node in first, second:
        assert node.run("load", "d.t", file).returncode == 0
    assert ids(cluster) == list(range(1, 60_000))
    third.must_load("d.k", "")
    assert cluster.rows("d.k") == [(1, third.url)]
    assert third.url in first.run("scan", "d.k").stdout
    shown = second.run("status").stdout
    assert all(node.cluster()["node"] in shown for node in nodes) and "owner-0" in shown
    assert cluster.coordinators[0].address in shown
    assert first.request("POST", "/api/sql", "SHOW DATABASES", {})[0].status == 401


def test_a_statement_closes_every_nodes_batch_and_all_follow_it_at_once(cluster):
    first, second = cluster.start()
    first.create("d.t", f"(id INT, part INT) PARTITION BY part {HOURLY}")
    first.must_load("d.t", "0\t0")
    for at, node in enumerate([first, second], 1):
        node.must_load("d.t", [{"id": at, "part": 1}, {"id": 10 + at, "part": 2}], **ASYNC)
    assert first.sql("ALTER TABLE d.t DROP PARTITION p1")["Rows"] == [["2"]]
    first.sql("ALTER TABLE d.t RENAME COLUMN id TO n")
    second.must_load("d.t", [{"n": 3, "new": 1}], **SYNC, merge_commit_interval_ms=1)
    assert cluster.rows("d.t") == [
        (0, 0, None),
        (11, 2, None),
        (12, 2, None),
        (3, None, '{"new":1}'),
    ]
    assert "cannot be renamed" in second.try_sql("ALTER TABLE d.t RENAME u")["Message"]

    second.must_load("d.t", [{"n": 4}], **ASYNC)
    first.sql("DROP DATABASE d")
    first.create("d.t", "(v STRING)")
    second.must_load("d.t", "again")
    assert cluster.rows("d.t") == [("again",)]


def test_without_a_coordinator_appends_go_on_and_polls_settle_the_waiters_afterwards(cluster):
    config = "waiters.poll_interval_ms = 100"
    nodes = cluster.start(config=config, leading="push_states = false")
    nodes[0].create("d.t", "(id INT)")
    nodes[0].create("d.k", "(id INT PRIMARY KEY)")
    cluster.coordinators[0].kill()
    with ThreadPoolExecutor() as pool:
        waiters = [
            pool.submit(node.load, "d.t", [{"id": at}], **SYNC) for at, node in enumerate(nodes)
        ]
        for at, node in enumerate(nodes):
            node.must_load("d.t", [{"id": 2 + at}], **ASYNC)
            node.must_load("d.k", [{"id": at}], **SYNC)
        time.sleep(1)
        assert not any(waiter.done() for waiter in waiters) and nodes[0].cluster()["leader"] is None
        cluster.coordinators[0].start()
        assert [waiter.result()["Status"] for waiter in waiters] == ["Success"] * 2
    wait_until(lambda: ids(cluster) == [0, 1, 2, 3])
    assert all(node.cluster()["polls"] and not node.cluster()["pushes"] for node in nodes)


def test_a_long_absence_of_the_coordinator_is_no_failure_and_loses_nothing(cluster):
    [node] = cluster.start(1, leading="lease_ms = 1000")
    node.create("d.t", "(id INT)")
    cluster.coordinators[0].freeze()
    reply = node.load("d.t", "1")
    assert reply["Status"] == "Publish Timeout" and "no coordinator" in reply["Message"]
    assert "no coordinator" in node.try_sql("CREATE DATABASE other")["Message"]
    node.must_load("d.t", [{"id": 2}], **ASYNC)
    node.stop()
    assert "keep its data folder" in node.log.read_text()
    cluster.coordinators[0].thaw()
    node.restart()
    assert ids(cluster) == [1, 2]


def test_without_a_coordinator_appends_end_at_the_budget_and_all_show_afterwards(cluster):
    config = "memory_mib = 420\nadmission_wait_ms = 200\nconnections_max = 99\nlabels.count_max = 9"
    [node] = cluster.start(1, config=config)
    node.create("d.t", "(id INT, v STRING)")
    cluster.coordinators[0].kill()
    for accepted in range(5000):
        reply = node.load("d.t", [{"id": accepted, "v": "x" * 50_000}], **ASYNC)
        if reply["Status"] != "Success":
            break
    assert reply["Message"].startswith("overloaded") and accepted > 20
    cluster.coordinators[0].start()
    wait_until(lambda: node.table_status("d.t")["rows"] == accepted)
    assert ids(cluster) == list(range(accepted))


def test_an_owners_lost_disk_costs_only_its_unpublished_unlabelled_appends(cluster):
    cluster.start(3)
    owner = cluster.owner()
    away, other = (node for node in cluster.nodes if node is not owner)
    other.create("d.t", f"(id INT) {HOURLY}")
    other.create("d.k", f"(id INT PRIMARY KEY, v STRING) {HOURLY}")
    for table in "d.t", "d.k":
        other.must_load(table, [{"id": 0}], **JSON, label=f"first-{table[-1]}")
    other.must_load("d.t", [{"id": 0}], **JSON)
    large = [{"id": n, "v": "x" * 100} for n in range(1, 20_000)]
    owner.must_load("d.k", large, **ASYNC)
    owner.must_load("d.t", [{"id": 1}], **ASYNC, label="one")
    for step, body in ("begin", None), ("load", "2"), ("prepare", None):
        owner.transact(step, "d.t", "two", body)
    label = away.must_load("d.t", [{"id": 3}], **ASYNC)["Label"]
    owner.must_load("d.t", [{"id": 99}], **ASYNC)
    assert ids(cluster) == [0, 0]
    owner.kill(), away.kill()
    shutil.rmtree(owner.data)

    other.must_load("d.t", [{"id": 1}], **ASYNC, label="one")
    other.transact("commit", "d.t", "two", timeout="1")
    other.sql("OPTIMIZE TABLE d.t")
    assert (ids(cluster), ids(cluster, "d.k")) == ([0, 0, 1, 2], list(range(20_000)))
    assert other.metric("cluster_nodes_away") == [2] and "away" in other.run("status").stdout
    assert other.load_state("d", label) == "COMMITTED"
    away.restart().stop()
    assert other.load_state("d", label) == "VISIBLE"
    assert ids(cluster) == [0, 0, 1, 2, 3]


def test_a_deposed_owner_that_wakes_up_neither_confirms_nor_commits(cluster):
    cluster.start()
    owner = cluster.owner()
    [other] = (node for node in cluster.nodes if node is not owner)
    other.create("d.k", f"(id INT PRIMARY KEY, v STRING) {HOURLY}")
    other.must_load("d.k", "1\tfirst")
    other.must_load("d.k", [{"id": 1, "v": "second"}], **ASYNC)
    owner.freeze()
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(other.load, "d.k", [{"id": 1, "v": "lost"}], **ASYNC)
        assert isinstance(in_flight.exception(), ConnectionError), "its outcome is unknown"
    assert cluster.owner([other]) and cluster.rows("d.k") == [(1, "second")]
    other.must_load("d.k", [{"id": 1, "v": "third"}], **ASYNC)
    owner.thaw()
    owner.must_load("d.k", [{"id": 2, "v": "forwarded"}], **ASYNC)
    assert cluster.owner() is other
    other.stop()
    assert cluster.owner() is owner and cluster.rows("d.k") == [(1, "third"), (2, "forwarded")]


def test_draining_each_node_in_turn_fails_no_request(cluster, etcd):
    nodes = cluster.start(3, etcd=etcd, leading="")
    nodes[0].create("d.t", "(id BIGINT, text STRING)")
    for round in range(2):
        owner = cluster.owner()
        other = next(node for node in nodes if node is not owner)
        with ThreadPoolExecutor() as pool, Driver(other.native_port) as driver:
            driver.do(f"send d.t {1 + 2 * round} {2 + 2 * round} 1 1", "flush")
            stopping, count = pool.submit(owner.stop), 0
            while not stopping.done():
                other.must_load(
                    "d.t", [{"id": 0}], **ASYNC, label=f"l{round}-{(count := count + 1)}"
                )
            stopping.result()
            driver.do(f"send d.t {2 + 2 * round} {3 + 2 * round} 1 1", "flush")
        assert other.sql("DELETE FROM d.t WHERE id = 0")["Rows"] == [[str(count)]]
        assert len(other.cluster()["nodes"]) == 2
        owner.restart()
    assert ids(cluster) == [1, 2, 3, 4]


@pytest.mark.parametrize("primary", ["mysql"], indirect=True)
def test_replicas_and_duplications_move_with_the_ownership(cluster, store, primary, tmp_path):
    cluster.start(store=store, config="batch.interval_ms = 50")
    owner = cluster.owner()
    [other] = (node for node in cluster.nodes if node is not owner)
    with Sites(tmp_path) as sites, Pair(primary, other) as pair:
        sites.all.append(None)
        site = sites.add()
        other.create("d.out", "(id INT)")
        site.create("d.back", "(id INT PRIMARY KEY, v INT)")
        edges = [sites.duplicate(other, site, "d.out"), sites.duplicate(site, other, "d.back")]
        pair.sql("CREATE TABLE t (id INT PRIMARY KEY)")
        pair.add()
        for round in 1, 2:
            other.must_load("d.out", str(round))
            other.must_load("d.out", str(-round), label=f"l{round}")
            site.must_load("d.back", f"1\t{round}")
            pair.sql(f"INSERT INTO t VALUES ({round})")
            wait_until(lambda: site.table_status("d.out")["rows"] == 2 * round)  # noqa: B023
            edges[1].catch_up()
            if round == 1:
                owner.kill()
                cluster.owner()
        pair.sql("RENAME TABLE t TO u")
        tables = lambda: {each["name"]: each["rows"] for each in other.get("/api/status")["tables"]}  # noqa: E731
        wait_until(lambda: tables().get(f"{pair.db}.u") == 2 and f"{pair.db}.t" not in tables())
        assert ids(cluster, f"{pair.db}.u") == [1, 2] and cluster.rows("d.back") == [(1, 2)]
        assert agreed_rows(site.table_path("d.out")) == cluster.rows("d.out")


def test_a_node_removes_only_its_own_orphans_and_the_owner_compacts(cluster):
    first, second = cluster.start(config="upkeep.retention_seconds = 1\nbatch.interval_ms = 0")
    first.create("d.t", "(id INT)")
    first.must_load("d.t", "0")
    path = cluster.path("d.t")
    orphans = [
        path / f"millrace-node-{node.cluster()['node']}-0.parquet" for node in (first, second)
    ]
    for orphan in orphans:
        orphan.write_text("never committed")
    second.restart()
    for n in range(1, 60):
        second.must_load("d.t", str(n))
    wait_until(lambda: second.load("d.t", "0") and not orphans[1].exists())
    wait_until(lambda: len(data_files(path)) < 6)
    assert orphans[0].exists() and set(ids(cluster)) == set(range(60))


def test_what_does_not_belong_together_is_refused(cluster, tmp_path):
    def refusal(node, *options):
        return millrace(*node.command(), *options).stderr

    first, second = cluster.start()
    second.stop()
    assert "not this cluster's warehouse" in refusal(second, "--warehouse", tmp_path / "other")
    options, second.options = second.options, []
    assert "give --coordinator or --etcd" in refusal(second)
    assert "HOST:PORT" in refusal(second, "--coordinator", "http://127.0.0.1:1")
    assert "either" in refusal(second, *options, "--etcd", "http://127.0.0.1:1")
    (folder := tmp_path / "stranger").mkdir()
    with Cluster(folder) as stranger:
        stranger.add_coordinator("")
        assert "another cluster" in refusal(
            second, "--coordinator", stranger.coordinators[0].address
        )
    coordinator = ["coordinator", "--data-dir", folder / "empty", "--listen"]
    outcome = millrace(*coordinator, "127.0.0.1:0", "--warehouse", cluster.warehouse)
    assert outcome.returncode == 1 and "whose catalog is not here" in outcome.stderr
    assert "loopback" in millrace(*coordinator, "0.0.0.0:0").stderr

    shutil.rmtree(second.data)
    second.start().stop()
    assert "not by a cluster's node" in refusal(second, *options)


class AnyNode:
    """A cluster as the model sees it: each call goes to any node, and each crash hits any."""

    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, random.Random(seed)

    def __getattr__(self, name):
        return getattr(self.random.choice(self.cluster.running()), name)

    def start(self, shards, config):
        if not self.cluster.nodes:
            self.cluster.start(config=config)
        for node in set(self.cluster.nodes) - set(self.cluster.running()):
            node.start(shards, config)
        self.cluster.owner()
        return self

    def stop(self):
        for node in self.cluster.nodes:
            node.stop()

    def table_path(self, table):
        return self.cluster.path(table)


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_a_clusters_table_matches_its_model(cluster, seed):
    Model(AnyNode(cluster, seed), seed, renames_table=False).run(100)


def test_the_script_for_trying_a_cluster(etcd, store, tmp_path):
    [port] = free_ports(1)
    command = [sys.executable, ROOT / "bench/try_cluster.py", tmp_path / "cluster"]
    command += ["--binary", BINARY, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        try:
            export = next(line for line in script.stdout if line.startswith("export"))
            environment = dict(each.split("=") for each in export.split()[1:])
            (file := tmp_path / "rows.csv").write_text("id,name\n1,tea\n")
            for arguments in ["load", "--create", "d.t", file], ["scan", "d.t"]:
                outcome = millrace(*arguments, env=environment)
                assert outcome.returncode == 0, outcome.stderr
            assert "tea" in outcome.stdout
            status = json.loads(millrace("status", "--json", env=environment).stdout)
            assert status["tables"][0]["location"].startswith("s3://")
        finally:
            script.terminate()


def test_an_owner_that_is_cut_off_from_the_leader_leaves_its_successor_alone(cluster):
    cluster.add_coordinator("lease_ms = 1000")
    with Proxy(int(cluster.coordinators[0].address.split(":")[1])) as link:
        (owner := cluster.add_node()).options = ["--coordinator", link.address]
        owner.restart().create("d.k", "(id INT PRIMARY KEY)")
        other = cluster.add_node().restart()
        link.cut()
        cluster.owner([other])
        for n in range(30):
            other.must_load("d.k", [{"id": n}], **ASYNC)
            time.sleep(0.1)
        assert len(list(cluster.warehouse.glob(".millrace/owners/*"))) == 2


def test_a_node_that_has_stood_still_serves_nothing_by_its_old_catalog(cluster):
    cluster.start(leading="lease_ms = 1000")
    owner = cluster.owner()
    [other] = (node for node in cluster.nodes if node is not owner)
    owner.create("d.t", "(id INT)")
    other.freeze()
    owner.sql("DROP TABLE d.t; CREATE TABLE d.t (id INT)")
    cluster.coordinators[0].kill()
    other.thaw()
    assert other.ingest("d.t", [{"id": 1}])[0] == 503
    cluster.coordinators[0].start()
    other.must_load("d.t", "2")
    assert ids(cluster) == [2]


def test_hundreds_of_loads_that_need_new_columns_at_once_all_get_them(cluster):
    [node] = cluster.start(1)
    for table in range(4):
        node.create(f"d.t{table}", "(id INT)")
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(node.socket()) for _ in range(600)]
        for at, socket in enumerate(sockets):
            socket.sendall(raw_load(f"d.t{at % 4}", b'{"other":1}', **ASYNC))
        assert {read_reply(socket)["Status"] for socket in sockets} == {"Success"}


def test_a_forwarded_load_that_breaks_off_aborts_its_transaction(cluster):
    [node] = cluster.start(1)
    node.create("d.t", "(id INT)")
    node.transact("begin", "d.t", "l")
    node.transact("load", "d.t", "l", "1")
    headers = {**AUTH, "db": "d", "table": "t", "label": "l", "Transfer-Encoding": "chunked"}
    assert node.request("PUT", "/api/transaction/load", "no chunk\r\n", headers)[0].status == 400
    assert node.load_state("d", "l") == "ABORTED"
