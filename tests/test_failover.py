"""Three nodes and two coordinators on etcd and S3, under sync load, through every kind of death."""

import http.client
import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl
from harness import ASYNC, SYNC, wait_until

KINDS = ["unlabelled", "labelled", "keyed", "prepared"]
LOST = (OSError, http.client.HTTPException)


@dataclass
class Acknowledged:
    kind: str
    id: int
    sent_at: float
    answered_at: float


class Load:
    """Clients of each kind, which go to any node, and try again where that is safe."""

    def __init__(self, nodes):
        self.nodes, self.ids, self.is_over = list(nodes), itertools.count(), threading.Event()
        self.acknowledged, self.unknown, self.refused = [], set(), []
        self.only_durable = set()

    def run(self, kind, seed):
        rng = random.Random(seed)
        while not self.is_over.is_set():
            id, sent_at = next(self.ids), time.monotonic()
            if getattr(self, kind)(id, lambda: rng.choice(self.nodes)):
                self.acknowledged.append(Acknowledged(kind, id, sent_at, time.monotonic()))

    def attempt(self, node, path, rows, **headers):
        """Whether it succeeded; None if no reply came. Only "try again" may refuse it."""
        try:
            code, reply = node.call(path, rows, **headers)
        except LOST:
            time.sleep(0.05)
            return None
        if reply.get("Status") in ("Success", "OK"):
            return True
        # An owner that wakes up replaced can still vouch for what it had logged.
        if reply.get("Status") == "Publish Timeout" and "a later owner" in reply["Message"]:
            self.only_durable |= {row["id"] for row in rows}
            return True
        self.refused.append(reply)
        assert code == 503, reply
        return False

    def unlabelled(self, id, pick):
        outcome = self.attempt(pick(), "d/t/_stream_load", [{"id": id}], **SYNC)
        self.unknown |= {id} if outcome is None else set()
        return outcome

    def labelled(self, id, pick):
        load = lambda: self.attempt(pick(), "d/t/_stream_load", [{"id": id}], **SYNC, label=id)  # noqa: E731
        return wait_until(load, 90)

    def keyed(self, id, pick):
        load = lambda: self.attempt(pick(), "d/k/_stream_load", [{"id": id}], **SYNC)  # noqa: E731
        return wait_until(load, 90)

    def prepared(self, id, pick):
        """Doris' two phases. One that is not seen to be prepared is never committed."""
        headers = {"format": "json", "label": id, "two_phase_commit": "true"}
        if not self.attempt(pick(), "d/t/_stream_load", [{"id": id}], **headers):
            return False

        def commit():
            try:
                code, reply = pick().call(
                    "d/_stream_load_2pc", None, label=id, txn_operation="commit"
                )
            except LOST:
                return False
            assert code == 503 or reply["status"] == "Success", reply
            return code == 200

        return wait_until(commit, 90)

    def seconds_until_all_kinds_work(self, since):
        def first(kind):
            fresh = (each for each in self.acknowledged if each.sent_at >= since)
            return next((each.answered_at for each in fresh if each.kind == kind), None)

        return {kind: round(wait_until(lambda k=kind: first(k), 60) - since, 1) for kind in KINDS}


def assert_visible(cluster, load):
    """A sync reply says that the row is visible."""
    replied = {each.id for each in load.acknowledged[:] if each.kind in ("unlabelled", "labelled")}
    table = pl.scan_delta(cluster.location("d.t"), storage_options=cluster.settings())
    assert replied - load.only_durable <= set(table.collect()["id"])


def test_every_acknowledged_row_is_there_once_through_each_failure(cluster, store, etcd):
    nodes = cluster.start(3, store, etcd, leading="")
    nodes[0].create("d.t", "(id BIGINT)")
    nodes[0].create("d.k", "(id BIGINT PRIMARY KEY)")
    load, recoveries, services = Load(nodes), {}, {"store": store, "etcd": etcd}
    with ThreadPoolExecutor(32) as pool:
        clients = [pool.submit(load.run, kind, seed) for seed, kind in enumerate(KINDS * 6)]
        try:
            for victim, fault in itertools.product(
                ["leader", "owner", *services], ["kill", "freeze"]
            ):
                load.seconds_until_all_kinds_work(time.monotonic())
                process = services.get(victim) or getattr(cluster, victim)()
                # Clients go where a load balancer would send them, but some are there already.
                load.nodes = [node for node in nodes if node is not process]
                getattr(process, fault)()
                failed_at = time.monotonic()
                mend = (
                    process.thaw
                    if fault == "freeze"
                    else getattr(process, "restart", process.start)
                )
                if victim in services:
                    time.sleep(4)
                    mend()
                    recoveries[victim, fault] = load.seconds_until_all_kinds_work(time.monotonic())
                else:
                    recoveries[victim, fault] = load.seconds_until_all_kinds_work(failed_at)
                    assert_visible(cluster, load)
                    mend()
                load.nodes = list(nodes)
        finally:
            load.is_over.set()
            for process in [store, etcd, *nodes]:
                process.thaw()
        for client in clients:
            client.result(60)
    longest = max(each.answered_at - each.sent_at for each in load.acknowledged)
    print(
        recoveries, f"{len(load.acknowledged)} rows, {len(load.refused)} refusals, {longest:.1f} s"
    )
    assert all(max(recoveries["leader", fault].values()) < 10 for fault in ["kill", "freeze"])

    appended = Counter(id for (id,) in cluster.rows("d.t"))
    assert set(appended.values()) == {1}
    assert set(appended) - load.unknown == {
        each.id for each in load.acknowledged if each.kind != "keyed"
    }
    keys = sorted(id for (id,) in cluster.rows("d.k"))
    assert keys == sorted(each.id for each in load.acknowledged if each.kind == "keyed")
    assert all(sum(node.metric("waiters")) == 0 for node in nodes)


def test_a_store_that_outlasts_all_patience_loses_and_doubles_nothing(cluster, store):
    nodes = cluster.start(2, store)
    nodes[0].create("d.t", "(id BIGINT)")
    nodes[0].must_load("d.t", [{"id": 0}], **SYNC)
    store.freeze()
    try:
        with ThreadPoolExecutor() as pool:
            first_try = pool.submit(nodes[0].call, "d/t/_stream_load", [{"id": 1}], **SYNC, label=1)
            for at, node in enumerate(nodes):
                node.must_load("d.t", [{"id": 2 + at}], **ASYNC)
            # The owner gives up its term once a put has been tried in vain for long enough.
            failure = first_try.exception(timeout=60)
            assert isinstance(failure, LOST) or first_try.result()[0] == 503
    finally:
        store.thaw()
    assert Load(nodes).labelled(1, lambda: nodes[1])
    wait_until(lambda: len(cluster.rows("d.t")) >= 4, 60)
    nodes[0].sql("OPTIMIZE TABLE d.t")
    assert cluster.rows("d.t") == [(0,), (1,), (2,), (3,)]
