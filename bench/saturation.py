"""Each workload up to and past its peak; traffic of other shapes; and more shards."""

import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import servers
from figures import Figures

WORKLOADS = ["http-small", "http-sync", "native-small", "bulk-json", "bulk-csv", "bulk-arrow"]
WORKLOADS += ["upsert", "txn"]
EXCESSES = [1.2, 2.5]
# Twice the longest time that the watchdog leaves a shard asleep.
IDLE_SECONDS = 16
REPORTS = servers.TARGET / "reports"
# Each is compared with its workload's defaults.
SHAPES: dict[str, dict[str, list[str | int]]] = {
    "http-small": {
        "labelled": ["--labels"],
        "1,000 tables": ["--tables", 1000],
        "10,000 connections": ["--connections", 10_000],
        "100 rows a request": ["--rows", 100],
    },
    "native-small": {
        "1,000 tables": ["--tables", 1000],
        "10,000 connections": ["--connections", 10_000, "--pipeline", 1],
    },
    "upsert": {
        "skewed keys": ["--skewed"],
        "100 rows a request": ["--rows", 100, "--connections", 256],
    },
}
PASSWORD = "only for this run"


def measure_sweeps(figures: Figures, seconds: int, only: str) -> None:
    """Leaves each workload's report in REPORTS."""
    for workload in filter(lambda name: only in name, WORKLOADS):
        with servers.millrace() as server:
            _, *runs = servers.runs(server, workload, seconds, "--out", REPORTS / workload)
            peak = max(run["rows_per_second"] for run in runs)
            for title, value in [
                ("peak rows/s", peak),
                ("p50 in ms at half load", runs[2]["latency_ms"]["p50"]),
                ("p99 in ms at half load", runs[2]["latency_ms"]["p99"]),
                ("most resident MiB", servers.peak_memory_mib(server)),
            ]:
                figures.add(f"{workload}, {title}", "Millrace", value)


def measure_excess(figures: Figures, seconds: int, only: str) -> None:
    """Each run has a new node and the same number of rows, and so the same compaction to do."""
    for workload in filter(lambda name: only in name, WORKLOADS):
        with servers.millrace() as server:
            peak = servers.bench(server, workload, seconds)["rows_per_second"]
        for excess in EXCESSES:
            with servers.millrace() as server:
                offer = ["--rates", round(excess * peak)]
                run = servers.bench(server, workload, seconds / excess, *offer)
            title = f"{workload}, share of the closed loop's rate if offered {excess} times that"
            figures.add(title, "Millrace", run["rows_per_second"] / peak)


@contextmanager
def secured(has_tls: bool) -> Iterator[tuple[servers.Server, list[str]]]:
    """A node whose user has a password, and the options that reach it."""
    with servers.scratch() as folder:
        (folder / "password").touch(0o600)
        (folder / "password").write_text(PASSWORD)
        add = [str(servers.MILLRACE), "user", "add", "root", "--admin", "*", "--users", "users"]
        subprocess.run(add, input=PASSWORD.encode(), cwd=folder, check=True, capture_output=True)
        config, options = 'users_file = "users"\n', ["--url-password-file", f"{folder}/password"]
        if has_tls:
            key, certificate = servers.make_identity(folder)
            config += f'tls = {{ key = "{key}", certificate = "{certificate}" }}'
            options += ["--url-ca", str(certificate)]
        with servers.millrace_in(folder, config) as server:
            server.scheme = "https" if has_tls else "http"
            yield server, options


def measure_traffic(figures: Figures, seconds: int, only: str) -> None:
    def add(workload: str, shape: str, run: dict[str, Any]) -> None:
        figures.add(f"{workload}, rows/s", shape, run["rows_per_second"])
        figures.add(f"{workload}, p99 in ms", shape, run["latency_ms"]["p99"])

    for workload in filter(lambda name: only in name, SHAPES):
        for shape, options in {"Millrace": [], **SHAPES[workload]}.items():
            with servers.millrace() as server:
                add(workload, shape, servers.bench(server, workload, seconds, *options))
        for shape, has_tls in [("with a password", False), ("with TLS too", True)]:
            with secured(has_tls) as (server, access):
                # A password's first use takes a slow hash, which is not what is measured.
                servers.bench(server, "http-small", 0.01, "--connections", 1, *access)
                add(workload, shape, servers.bench(server, workload, seconds, *access))


def cpu_per_row(
    nodes: list[servers.Server], workload: str, seconds: int, options: list[str | int]
) -> float:
    """In nanoseconds. Each node gets the same load, at the same time."""

    def rows_in(seconds: int) -> float:
        with ThreadPoolExecutor() as pool:
            runs = pool.map(lambda node: servers.bench(node, workload, seconds, *options), nodes)
        return float(sum(run["rows_per_second"] * run["seconds"] for run in runs))

    # The first run pays for the process's memory.
    rows_in(2)
    before, rows = sum(map(servers.cpu_seconds, nodes)), rows_in(seconds)
    return 1e9 * (sum(map(servers.cpu_seconds, nodes)) - before) / rows


def measure_scaling(figures: Figures, seconds: int) -> None:
    """At a fixed rate, and in a closed loop.

    Two nodes have the CPUs and the load of two shards, and share nothing.
    """
    # Each one's name, the CPUs of each of its nodes, their shards, and how many loads each gets.
    setups: list[tuple[str, list[int | str], int, int]] = [
        ("Millrace", [servers.ALL_CPUS], 2, 2),
        ("two nodes with half the load each", [servers.SERVER_CPU, servers.CLIENT_CPU], 1, 1),
        ("one shard with half the load", [servers.ALL_CPUS], 1, 1),
        ("one shard with all the load", [servers.ALL_CPUS], 1, 2),
    ]
    for workload, rate, connections, options in [
        ("bulk-json", 1_000_000, 2, []),
        ("native-small", 200_000, 16, []),
        ("http-small", 500_000, 128, ["--rows", "100"]),
        ("http-small", 15_000, 128, []),
    ]:
        title = f"{' '.join([workload, *options])}, CPU in ns per row on two shards"
        for name, cpus, shards, loads in setups:
            offer: list[str | int] = ["--rates", rate * loads, "--connections", connections * loads]
            with ExitStack() as stack:
                nodes = [stack.enter_context(servers.millrace("", cpu, shards)) for cpu in cpus]
                figures.add(title, name, cpu_per_row(nodes, workload, seconds, [*offer, *options]))
        for name, shards in [("Millrace", 2), ("one shard", 1)]:
            offer = ["--connections", 2 * connections * shards, *options]
            with servers.millrace("", servers.ALL_CPUS, shards) as node:
                cpu_time = cpu_per_row([node], workload, seconds, offer)
                figures.add(f"{title}, in a closed loop", name, cpu_time)
    for name, shards in [("Millrace", 64), ("on one shard", 1)]:
        for title, value in spread_over(shards, seconds).items():
            figures.add(f"64 shards, {title}", name, value)


def spread_over(shards: int, seconds: int) -> dict[str, float]:
    """Light sync writes from 256 connections, which reach every shard in every batch."""
    config = "log.segment_mib = 1\nmemory_mib = 16384\nkey_index_mib = 0"
    with servers.millrace(config, servers.ALL_CPUS, shards) as server:
        command = servers.bench_command(server, "http-sync", seconds, "--connections", 256)
        files = commits = 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as client:
            while client.poll() is None:
                for table in servers.status(server)["tables"]:
                    names = [name for _, _, names in os.walk(table["location"]) for name in names]
                    written = [name for name in names if name.endswith(".parquet")]
                    if table["version"] > commits:
                        commits = table["version"]
                        files = sum("checkpoint" not in name for name in written)
                time.sleep(0.5)
        if client.returncode:
            raise RuntimeError("the table did not have what was acknowledged")
        pushes = sum(shard["txn_state_pushes"] for shard in servers.status(server)["shards"])
        time.sleep(2)
        before = servers.cpu_seconds(server)
        time.sleep(IDLE_SECONDS)
        return {
            "files per commit": files / commits,
            "pushes per commit and shard": pushes / commits / shards,
            "idle, % of a core": 100 * (servers.cpu_seconds(server) - before) / IDLE_SECONDS,
        }
