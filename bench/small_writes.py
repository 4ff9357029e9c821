"""One-row durable writes: Millrace, PostgreSQL, and the bare server that only logs."""

import re
import subprocess
from pathlib import Path
from statistics import median

import servers
from figures import Figures

TABLE = """CREATE TABLE events (id bigint, ts timestamp, "user" text, url text, country text,
    latency double precision, status int, bytes bigint)"""
INSERT = r"""\set user random(0, 99999)
\set page random(0, 999999)
INSERT INTO events VALUES (:page, now(), 'user_' || :user, '/products/' || :page || '/view',
    'US', :user / 100.0, 200, :user);
"""


def pgbench(
    programs: Path, server: servers.Server, connections: int, seconds: int, *more: str
) -> float:
    (server.folder / "insert.sql").write_text(INSERT)
    options: servers.Command = [
        "-n",
        "-M",
        "prepared",
        "-c",
        connections,
        "-T",
        seconds,
        "-f",
        server.folder / "insert.sql",
    ]
    command = [
        programs / "pgbench",
        *options,
        "-h",
        "127.0.0.1",
        "-p",
        server.port,
        "-U",
        "postgres",
    ]
    report = subprocess.check_output(
        servers.pinned(servers.CLIENT_CPU, [*command, *more, "postgres"]), text=True
    )
    return float(re.findall(r"^tps = ([\d.]+)", report, re.M)[0])


def lone_latency(programs: Path, server: servers.Server, seconds: int) -> float:
    """The median on one connection, in milliseconds."""
    pgbench(programs, server, 1, seconds, "--log", f"--log-prefix={server.folder}/times")
    [log] = server.folder.glob("times.*")
    return median(int(line.split()[2]) for line in log.read_text().splitlines()) / 1000


def measure_round(figures: Figures, seconds: int) -> None:
    for name, start, options in [
        ("Millrace", servers.millrace, []),
        ("bare server", servers.bare, ["--requests-only"]),
    ]:
        with start() as server:
            many = servers.bench(server, "http-small", seconds, *options)
            one = servers.bench(server, "http-small", seconds, "--connections", 1, *options)
        figures.add("One-row HTTP writes, rows/s", name, many["rows_per_second"])
        figures.add("One-row HTTP writes, p99 in ms", name, many["latency_ms"]["p99"])
        figures.add("One connection, p50 in ms", name, one["latency_ms"]["p50"])
    if not (programs := servers.postgres_programs()):
        print("PostgreSQL is not installed (Debian's package: postgresql), so it is left out.")
        return
    with servers.postgres(programs) as server:
        psql = [
            str(programs / "psql"),
            "-q",
            "-h",
            "127.0.0.1",
            "-p",
            str(server.port),
            "-U",
            "postgres",
        ]
        subprocess.run([*psql, "-c", TABLE], check=True)
        for connections in (32, 64):
            rate = pgbench(programs, server, connections, seconds)
            figures.add(
                "One-row HTTP writes, rows/s", f"PostgreSQL, {connections} connections", rate
            )
        figures.add(
            "One connection, p50 in ms", "PostgreSQL", lone_latency(programs, server, seconds)
        )
