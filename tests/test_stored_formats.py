"""Every build opens, whole, the data folders that each format version left (formats/make.py)."""

import json
import shutil
import tarfile

import pytest
from harness import ASYNC, ROOT, Node, basic, wait_until
from native import Connection
from proxy import Proxy
from readers import agreed_rows, column, with_polars

FOR_EVER = "labels.retention_seconds = 4294967296\n"
STAGED = list(range(1000, 1400))


@pytest.fixture(
    params=sorted((ROOT / "tests/formats").glob("*.tar.xz")), ids=lambda path: path.name
)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(folder := tmp_path / "stored")
    return folder, json.loads((folder / "facts.json").read_text())


def assert_is_whole(node, tables, writer_id, password=""):
    node.must_load("d.types", [{"id": 99}], **ASYNC, label="fresh")
    assert node.load("d.types", "99", label="published")["ExistingJobStatus"] == "FINISHED"
    assert node.load("d.types", "99", label="unpublished")["ExistingJobStatus"] == "FINISHED"
    with Connection(node, writer_id, password=password) as writer:
        assert writer.welcome.last_sequence == 2
    node.transact("commit", "d.types", "prepared", timeout="1")
    node.sql("OPTIMIZE TABLE d.types; OPTIMIZE TABLE d.keyed; OPTIMIZE TABLE d.parts")
    types = with_polars(tables / "d/types").sort("id")
    assert types["id"].to_list() == [-1, 0, 1, 2, 3, 99, *STAGED, *range(2000, 2020)]
    published, replayed = types.row(1)[1:], types.row(4)[1:]
    assert published == replayed and None not in replayed and "größe" in replayed
    assert column(tables / "d/parts", "id") == [0, 2, *STAGED]
    expected = [(0, "part", 1), (2, None, None), *((id, "x" * 1000, None) for id in STAGED)]
    assert agreed_rows(tables / "d/keyed") == sorted(expected, key=repr)


def test_a_node_with_its_users_replica_and_duplication(stored, unstarted):
    (folder, facts), node, target = stored, unstarted, Node(stored[0] / "site-2")
    node.data, node.auth = folder / "site-1/data", basic("root", "kept")
    node.options = ["--users", folder / "users.json"]
    node.start(3, FOR_EVER)
    assert_is_whole(node, node.data / "tables", facts["sites"]["writer"], "kept")
    [replica] = node.get("/api/status")["replicas"]
    assert replica["state"] == "paused" and column(node.table_path("crm.t"), "id") == [7]
    node.stop()

    try:
        with Proxy(target.start(config="cluster_id = 2").native_port) as link:
            [settings] = node.data.glob("duplications/*/settings.json")
            old_address = f"127.0.0.1:{facts['sites']['target_port']}"
            settings.write_text(settings.read_text().replace(old_address, link.address))
            node.start().request("POST", "/api/_duplications/e0", '"resume"')
            wait_until(lambda: target.table_status("d.keyed")["rows"] == 402)
            assert node.metric("dup_copies_total") == [0]
    finally:
        target.kill()
    assert agreed_rows(target.table_path("d.keyed")) == agreed_rows(node.table_path("d.keyed"))


def test_a_cluster(stored, cluster):
    folder, facts = stored
    for name in "warehouse", "coordinator-0":
        shutil.move(folder / "cluster" / name, cluster.folder)
    cluster.add_coordinator("lease_ms = 1000")
    node = cluster.add_node(FOR_EVER)
    node.data = folder / "cluster/node-0/data"
    assert_is_whole(node.restart(), cluster.warehouse, facts["cluster"]["writer"])
