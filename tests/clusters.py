"""Nodes and coordinators in processes of their own, on a folder or on S3."""

import contextlib
import functools
import json
import uuid

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable
from harness import BINARY, Node, json_lines, wait_until
from readers import agreed_rows
from stack import BUCKET, Service, free_ports, listens


def new_warehouse():
    return f"s3://{BUCKET}/{uuid.uuid4()}"


def rows_on_s3(store, location):
    """Sorted, as deltalake and Polars agree on them."""
    table = DeltaTable(location, storage_options=store.settings)
    first = pl.from_arrow(pa.table(table.to_pyarrow_table(engine="datafusion")))
    second = pl.scan_delta(location, storage_options=store.settings).collect()
    rows = sorted(first.rows(), key=repr)
    assert rows == sorted(second.rows(), key=repr)
    return rows


class Member(Node):
    """A restart keeps its settings."""

    def __init__(self, folder, shards, config):
        super().__init__(folder)
        folder.mkdir()
        self.shards, self.config = shards, config
        self.port, self.native_port = free_ports(2)

    def restart(self):
        self.kill()
        return self.start(self.shards, self.config)

    def is_running(self):
        return self.process.poll() is None

    def call(self, path, rows, **headers):
        """The status code and the reply."""
        headers = {**self.auth, **{name: str(value) for name, value in headers.items()}}
        response, reply = self.request("PUT", f"/api/{path}", rows and json_lines(rows), headers)
        return response.status, json.loads(reply)

    def cluster(self):
        return self.get("/api/status")["cluster"]


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.nodes, self.coordinators = folder, [], []
        self.store, self.warehouse, self.etcd_url = None, folder / "warehouse", None

    def __exit__(self, *details):
        super().__exit__(*details)
        for log in self.folder.glob("**/*.log"):
            assert "panicked" not in log.read_text(), log.read_text()

    def start(self, nodes=2, store=None, etcd=None, config="", leading="lease_ms = 1500"):
        """With etcd there are two coordinators. `leading` is their configuration."""
        if store:
            self.store, self.warehouse = store, new_warehouse()
        # Nothing listens at the first URL, as if one of etcd's members were down.
        self.etcd_url = etcd and f"http://127.0.0.1:{free_ports(1)[0]}/{uuid.uuid4()},{etcd.url}"
        for _ in range(2 if etcd else 1):
            self.add_coordinator(leading)
        for _ in range(nodes):
            self.add_node(config).restart()
        self.owner()
        return self.nodes

    def settings(self):
        return self.store.settings if self.store else {}

    def add_coordinator(self, config):
        name, [port] = self.folder / f"coordinator-{len(self.coordinators)}", free_ports(1)
        name.with_suffix(".toml").write_text(config)
        command = [BINARY, "coordinator", "--config", name.with_suffix(".toml"), "--data-dir", name]
        command += ["--listen", f"127.0.0.1:{port}", "--warehouse", self.warehouse]
        command += ["--etcd", self.etcd_url] if self.etcd_url else []
        is_ready = functools.partial(listens, port)
        service = Service(command, name.with_suffix(".log"), is_ready, self.settings())
        service.address = f"127.0.0.1:{port}"
        self.coordinators.append(self.enter_context(service))

    def add_node(self, config=""):
        """Each has another number of shards. It is not started."""
        node = Member(self.folder / f"node-{len(self.nodes)}", 1 + len(self.nodes) % 2, config)
        node.environment = self.settings()
        node.options = ["--coordinator", self.coordinators[0].address]
        node.options = ["--etcd", self.etcd_url] if self.etcd_url else node.options
        self.callback(node.kill)
        self.nodes.append(node)
        return node

    def running(self):
        return [node for node in self.nodes if node.is_running()]

    def owner(self, among=None):
        """Waits until these nodes agree on one of them, and reach it."""
        among = among or self.running()

        def agreed():
            views = {node: node.cluster() for node in among}
            owners = {view["owner"] if view["owner_shards"] else None for view in views.values()}
            return next((node for node, view in views.items() if {view["node"]} == owners), None)

        return wait_until(agreed)

    def leader(self):
        address = wait_until(lambda: self.running()[0].cluster()["leader"])
        return next(each for each in self.coordinators if each.address == address)

    def location(self, table):
        return f"{self.warehouse}/{table.replace('.', '/')}"

    def path(self, table):
        return self.warehouse / table.replace(".", "/")

    def rows(self, table):
        if self.store:
            return rows_on_s3(self.store, self.location(table))
        return agreed_rows(self.path(table))
