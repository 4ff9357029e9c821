"""What a node takes when it has too much to do, and when it has nothing."""

import json
import math
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bulk
import servers
from figures import Figures

BUDGET_MIB = 512
LARGE_BODY_SIZE = 5_000_000_000
# Each is more than one shard can take, and together they fill all three pools of memory.
OVERLOAD: list[tuple[str, list[str | int]]] = [
    ("http-small", ["--connections", 4000, "--labels"]),
    ("http-small", ["--connections", 1000, "--rows", 5000]),
    ("bulk-json", ["--connections", 24, "--rows", 300_000]),
]


def cpu_seconds(server: servers.Server) -> float:
    threads = Path(f"/proc/{server.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_memory_mib(server: servers.Server) -> float:
    return (
        int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]) / 1024
    )


def measure_large_body(figures: Figures, seconds: int) -> None:
    """Small writes run for `seconds`, which must be less than the large body takes."""
    with servers.scratch() as folder, servers.millrace() as server, ThreadPoolExecutor() as pool:
        source = bulk.events(folder, 1_000_000)[0]
        copies = math.ceil(LARGE_BODY_SIZE / source.file.stat().st_size)
        large = pool.submit(bulk.stream_load, server, source, copies)
        small = servers.bench(server, "http-small", seconds, "--connections", 16)
        if large.done():
            raise RuntimeError("the large body ended before the small writes; lower --seconds")
        figures.add("5 GB body, rows/s", "Millrace", source.rows * copies / large.result())
        figures.add("5 GB body, peak resident MiB", "Millrace", peak_memory_mib(server))
        figures.add("Small writes beside it, rows/s", "Millrace", small["rows_per_second"])
        figures.add("Small writes beside it, p99 in ms", "Millrace", small["latency_ms"]["p99"])


def measure_overload(figures: Figures, seconds: int) -> None:
    with servers.millrace(f"memory_mib = {BUDGET_MIB}\nlabels.count_max = 1_000_000") as server:
        commands = [servers.bench_command(server, name, seconds, *rest) for name, rest in OVERLOAD]
        clients = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        reports = [json.loads(client.communicate()[0]) for client in clients]
        peak = peak_memory_mib(server)
    figures.add("Overload, peak resident MiB", "Millrace", peak)
    figures.add("Overload, peak resident MiB", "its budget", BUDGET_MIB)
    figures.add("Overload, rows/s", "Millrace", sum(each["rows_per_second"] for each in reports))
    figures.add(
        "Overload, requests refused",
        "Millrace",
        sum(each["requests_overloaded"] for each in reports),
    )


def measure_idle(figures: Figures, seconds: int) -> None:
    with servers.millrace() as server:
        tables = "".join(f"CREATE TABLE d.t{index} (id INT);" for index in range(100))
        servers.sql(server, f"CREATE DATABASE d; {tables}")
        servers.bench(server, "http-sync", 1)
        before = cpu_seconds(server)
        time.sleep(seconds)
        figures.add("Idle, % of a core", "Millrace", 100 * (cpu_seconds(server) - before) / seconds)
