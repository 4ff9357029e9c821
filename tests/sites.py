"""Several nodes, and duplications between them through links that can be cut."""

import contextlib
import json

from harness import TARGET, Node, require, wait_until
from proxy import Proxy


class Site(Node):
    """A restart keeps its settings."""

    def __init__(self, folder, cluster_id, shards, config, clock):
        super().__init__(folder)
        folder.mkdir()
        self.shards = shards
        self.config = f"cluster_id = {cluster_id}\nbatch.interval_ms = 20\n{config}"
        if clock:
            library = next(TARGET.glob("faketime/**/libfaketimeMT.so.1"), None)
            require(library, "libfaketime")
            self.environment = {"LD_PRELOAD": library, "FAKETIME": clock, "NO_FAKE_STAT": "1"}
            self.environment["FAKETIME_DONT_FAKE_MONOTONIC"] = "1"

    def restart(self):
        self.kill()
        return self.start(self.shards, self.config)


class Edge:
    def __init__(self, name, source, link):
        self.name, self.source, self.link = name, source, link

    def run(self, action, *arguments, **options):
        return self.source.run("dup", action, self.name, *arguments, **options)

    def command(self, action, *arguments):
        outcome = self.run(action, *arguments)
        assert outcome.returncode == 0, outcome.stderr
        return outcome.stdout

    def status(self):
        return next(
            each
            for each in self.source.get("/api/status")["duplications"]
            if each["name"] == self.name
        )

    def is_level(self):
        now = self.status()
        return now["state"] == "following" and not now["needs_copy"] and not now["backlog_bytes"]

    def catch_up(self):
        try:
            wait_until(self.is_level)
        except AssertionError:
            raise AssertionError(json.dumps(self.status())) from None

    def await_error(self, text):
        wait_until(
            lambda: (now := self.status())["state"] == "retrying" and text in now["last_error"]
        )


class Sites(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.all, self.edges = folder, [], []

    def add(self, config="", clock=None, identity=None):
        """Each has another number of shards."""
        number = len(self.all) + 1
        site = Site(self.folder / f"site-{number}", number, 1 + number % 3, config, clock)
        site.config += site.use_tls(identity) if identity else ""
        self.callback(site.kill)
        self.all.append(site)
        return site.restart()

    def link(self, source, target):
        """An edge that is yet to be added."""
        return Edge(f"e{len(self.edges)}", source, self.enter_context(Proxy(target.native_port)))

    def duplicate(self, source, target, table, *options):
        edge = self.link(source, target)
        edge.command("add", "--table", table, "--to", edge.link.address, *options)
        self.edges.append(edge)
        return edge

    def mesh(self, table, *options):
        pairs = [(source, target) for source in self.all for target in self.all if source != target]
        return [self.duplicate(*pair, table, *options) for pair in pairs]

    def catch_up(self):
        for edge in self.edges:
            edge.link.mend()
        for edge in self.edges:
            edge.catch_up()
