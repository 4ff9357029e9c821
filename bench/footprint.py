"""What a node takes when it has too much to do, and when it has nothing."""

import json
import math
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import bulk
import servers
from figures import Figures
from servers import cpu_seconds, peak_memory_mib

Loads = list[tuple[str, list[str | int]]]

BUDGET_MIB = 512
LARGE_BODY_SIZE = 5_000_000_000
# Each is more than one shard can take, and together they fill all three pools of memory.
OVERLOAD: Loads = [
    ("http-small", ["--connections", 4000, "--labels"]),
    ("http-small", ["--connections", 1000, "--rows", 5000]),
    ("bulk-json", ["--connections", 24, "--rows", 300_000]),
]
FULL_LOADS: dict[str, Loads] = {
    "one-row native writes": [("native-small", [])],
    "HTTP, native and bulk at once": [*OVERLOAD, ("native-small", []), ("bulk-arrow", [])],
}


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
        reports = [json.loads(client.communicate()[0])["runs"][0] for client in clients]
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


def measure_restart(figures: Figures, seconds: int) -> None:
    """From its start until the node answers, by when it has published all that it had."""
    for title, loads in FULL_LOADS.items():
        with servers.scratch() as folder:
            with servers.millrace_in(folder) as server:
                commands = [servers.bench_command(server, name, 600, *rest) for name, rest in loads]
                clients = [subprocess.Popen(each, stderr=subprocess.DEVNULL) for each in commands]
                time.sleep(seconds + random.random())
                if any(client.poll() is not None for client in clients):
                    raise RuntimeError("a client has ended early")
                os.kill(server.pid, signal.SIGKILL)
                for client in clients:
                    client.kill()
                    client.wait()
            started = time.perf_counter()
            with servers.millrace_in(folder, settling_seconds=0) as server:
                servers.status(server)
                figures.add(f"Restart in s, {title}", "Millrace", time.perf_counter() - started)
