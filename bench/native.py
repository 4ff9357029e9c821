"""The native protocol: one-row durable writes against Redis streams."""

import shutil
import subprocess

import servers
from figures import Figures

CONNECTIONS, PIPELINE = 16, 64
# As one field, which Redis takes faster than eight.
EVENT = (
    '{"id":1234567,"ts":"2026-01-01 00:00:00","user":"user_71413","url":"/products/666839/view",'
    '"country":"IN","latency":302.48,"status":200,"bytes":59830}'
)


def xadd_rate(server: servers.Server, writes: int) -> float:
    options: servers.Command = ["-p", server.port, "-c", CONNECTIONS, "-P", PIPELINE, "-n", writes]
    command = ["redis-benchmark", *options, "--csv", "XADD", "events", "*", "row", EVENT]
    report = subprocess.check_output(servers.pinned(servers.CLIENT_CPU, command), text=True)
    return float(report.splitlines()[-1].split('","')[-7])


def measure_round(figures: Figures, seconds: int) -> None:
    with servers.millrace() as server:
        depth: list[str | int] = ["--connections", CONNECTIONS, "--pipeline", PIPELINE]
        small = servers.bench(server, "native-small", seconds, *depth)
        lone = servers.bench(server, "client-small", 2, "--connections", 1, "--pipeline", 1)
        figures.add("One-row native writes, rows/s", "Millrace", small["rows_per_second"])
        library = servers.bench(server, "client-small", seconds, *depth)
        figures.add("One-row native writes, rows/s", "millrace-client", library["rows_per_second"])
        figures.add("One-row native writes, p99 in ms", "Millrace", small["latency_ms"]["p99"])
        figures.add("One write at a time, p50 in ms", "Millrace", lone["latency_ms"]["p50"])
    if not shutil.which("redis-server"):
        print("Redis is not installed (Debian's package: redis-server), so it is left out.")
        return
    with servers.redis() as server:
        # It takes a count, not a time, so a short run finds the count.
        writes = int(xadd_rate(server, 200_000) * seconds)
        figures.add("One-row native writes, rows/s", "Redis", xadd_rate(server, writes))
