"""What a node takes when it has too much to do, and when it has nothing."""

import json
import re
import subprocess
import time
from pathlib import Path

import servers
from figures import Figures

BUDGET_MIB = 512
# Each is more than one shard can take, and together they fill all three pools of memory.
OVERLOAD: list[tuple[str, list[str | int]]] = [
    ("http-small", ["--connections", 4000, "--labels"]),
    ("http-small", ["--connections", 1000, "--rows", 5000]),
    ("bulk-json", ["--connections", 24, "--rows", 300_000]),
]


def cpu_seconds(server: servers.Server) -> float:
    threads = Path(f"/proc/{server.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def measure_overload(figures: Figures, seconds: int) -> None:
    with servers.millrace(f"memory_mib = {BUDGET_MIB}\nlabels.count_max = 1_000_000") as server:
        commands = [servers.bench_command(server, name, seconds, *rest) for name, rest in OVERLOAD]
        clients = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        reports = [json.loads(client.communicate()[0]) for client in clients]
        peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]
    figures.add("Overload, peak resident MiB", "Millrace", int(peak) / 1024)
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
        sql = [str(servers.MILLRACE), "sql", "--url", server.url, f"CREATE DATABASE d; {tables}"]
        subprocess.run(sql, check=True, stdout=subprocess.DEVNULL)
        servers.bench(server, "http-sync", 1)
        before = cpu_seconds(server)
        time.sleep(seconds)
        figures.add("Idle, % of a core", "Millrace", 100 * (cpu_seconds(server) - before) / seconds)
