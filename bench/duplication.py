"""A duplication over a slow link: its lag, what hash groups gain, and its cost to the source."""

import http.client
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from statistics import quantiles

import keyed
import polars as pl
import servers
import shapes
from figures import Figures
from proxy import Proxy
from servers import cpu_seconds

ROUND_TRIP_SECONDS = 0.05
STEADY_RATE, WRITES_PER_SECOND, KEYS = 200_000, 50, 2_000_000
WRITE_ROWS = STEADY_RATE // WRITES_PER_SECOND
BACKLOG_COMMITS = 600
ASYNC_MERGE = {"enable_merge_commit": "true", "merge_commit_async": "true"}
KINDS = {"append": "", "keyed": "PRIMARY KEY(id)"}


def command(source: servers.Server, action: str, *options: str) -> None:
    arguments = ["dup", action, "dr", *options, "--url", source.url]
    subprocess.run([servers.MILLRACE, *arguments], check=True, stdout=subprocess.DEVNULL)


def await_level(source: servers.Server) -> None:
    while True:
        [now] = servers.status(source)["duplications"]
        if now["last_error"]:
            raise RuntimeError(now["last_error"])
        if now["state"] == "following" and not now["needs_copy"] and not now["backlog_bytes"]:
            return
        time.sleep(0.02)


@contextmanager
def duplicated(source: servers.Server, table: str, *options: str) -> Iterator[servers.Server]:
    """The target, which shares the client's CPU."""
    with servers.millrace("cluster_id = 2", servers.CLIENT_CPU) as target:
        port = int(servers.status(target)["native_address"].split(":")[1])
        with Proxy(port, ROUND_TRIP_SECONDS) as link:
            command(source, "add", "--table", table, "--to", link.address, *options)
            await_level(source)
            yield target
            await_level(source)
            if len({servers.status(site)["tables"][0]["rows"] for site in (source, target)}) > 1:
                raise RuntimeError("the target has another number of rows")
            command(source, "remove")


def create(server: servers.Server, clauses: str) -> None:
    servers.sql(server, f"CREATE DATABASE d; CREATE TABLE d.t ({keyed.COLUMNS}) {clauses}")


def steady_bodies(events: pl.DataFrame, seconds: int) -> list[bytes]:
    """Each has one key of its own. The others are drawn from those that a filled table has."""

    def body(index: int) -> bytes:
        ids = pl.int_range(KEYS, eager=True).sample(WRITE_ROWS, seed=index).scatter(0, KEYS + index)
        rows = events.slice(index * WRITE_ROWS % events.height, WRITE_ROWS).with_columns(id=ids)
        return keyed.as_stream(keyed.as_arrow(rows))

    return list(map(body, range(seconds * WRITES_PER_SECOND)))


def steady_lags(events: pl.DataFrame, kind: str, seconds: int) -> list[float]:
    """From when each write was due to be sent until the target shows it, in milliseconds.

    Each write adds as many rows to the table as the one before it, so the count tells which have
    come.
    """
    added, before = (1, KEYS) if kind == "keyed" else (WRITE_ROWS, 0)
    bodies, lags = steady_bodies(events, seconds), list[float]()
    with servers.millrace() as source:
        create(source, KINDS[kind])
        keyed.load(source, map(keyed.as_stream, keyed.batches(events, before, None)))
        with duplicated(source, "d.t") as target:
            started = time.perf_counter()
            threading.Thread(target=send_paced, args=[source, bodies, started]).start()
            while len(lags) < len(bodies):
                time.sleep(0.01)
                arrived = (servers.status(target)["tables"][0]["rows"] - before) // added
                elapsed = time.perf_counter() - started
                due = (index / WRITES_PER_SECOND for index in range(len(lags), arrived))
                lags += [1000 * (elapsed - moment) for moment in due]
    return lags


def send_paced(source: servers.Server, bodies: list[bytes], started: float) -> None:
    headers = {**servers.AUTH, **ASYNC_MERGE, "format": "arrow"}
    with closing(http.client.HTTPConnection("127.0.0.1", source.port)) as connection:
        for index, body in enumerate(bodies):
            time.sleep(max(0, started + index / WRITES_PER_SECOND - time.perf_counter()))
            connection.request("PUT", "/api/d/t/_stream_load", body, headers)
            keyed.check_reply(connection)


def send_singly(rows: list[bytes], source: servers.Server) -> int:
    """In waves, each with a row on every connection."""
    headers = {**servers.AUTH, **ASYNC_MERGE, "format": "json"}
    connections = [http.client.HTTPConnection("127.0.0.1", source.port) for _ in range(250)]
    for start in range(0, len(rows), len(connections)):
        for index, connection in enumerate(connections, start):
            connection.request("PUT", "/api/d/t/_stream_load", rows[index], headers)
        for connection in connections:
            keyed.check_reply(connection)
    for connection in connections:
        connection.close()
    return len(rows)


def catch_up_rate(events: pl.DataFrame, groups: int) -> float:
    """Rows a second, through a backlog of commits of 1,000 rows."""
    slices = (events.slice(1000 * index, 1000) for index in range(BACKLOG_COMMITS))
    with servers.millrace() as source:
        create(source, "PRIMARY KEY(id) PROPERTIES ('commit_interval_ms' = '0')")
        with duplicated(source, "d.t", "--groups", str(groups)):
            command(source, "pause")
            keyed.load(source, (keyed.as_stream(keyed.as_arrow(rows)) for rows in slices))
            started = time.perf_counter()
            command(source, "resume")
            await_level(source)
            return 1000 * BACKLOG_COMMITS / (time.perf_counter() - started)


def cpu_seconds_at_rest(source: servers.Server) -> float:
    """Once compaction is done. Else only the side that waits for a target would pay for it."""
    while True:
        before = cpu_seconds(source)
        time.sleep(1.5)
        if (now := cpu_seconds(source)) - before < 0.02:
            return now


def measure_cost(
    figures: Figures, kind: str, title: str, work: Callable[[servers.Server], int]
) -> None:
    """`work` returns its rows."""

    def cost(source: servers.Server, finish: Callable[[servers.Server], object]) -> float:
        # The first run pays for the process's memory, and fills the table.
        work(source)
        finish(source)
        before, rows = cpu_seconds_at_rest(source), work(source)
        finish(source)
        return 1e9 * (cpu_seconds_at_rest(source) - before) / rows

    title = f"{title}, the source's CPU in ns per row"
    clauses = f"{KINDS[kind]} PROPERTIES ('commit_interval_ms' = '100')"
    with servers.millrace() as source:
        create(source, clauses)
        with duplicated(source, "d.t"):
            figures.add(title, "Millrace", cost(source, await_level))
    with servers.millrace() as source:
        create(source, clauses)
        figures.add(title, "Without a duplication", cost(source, servers.status))


def measure(figures: Figures, rounds: int, seconds: int) -> None:
    with servers.scratch() as folder:
        events = shapes.narrow(folder, KEYS)
        lines = events.head(500_000).write_ndjson().encode()
    for kind in KINDS:
        cuts = quantiles(steady_lags(events, kind, seconds), n=100)
        figures.add(f"{STEADY_RATE:,} rows/s, {kind}: lag, p50 in ms", "Millrace", cuts[49])
        figures.add(f"{STEADY_RATE:,} rows/s, {kind}: lag, p99 in ms", "Millrace", cuts[98])
    # One by one it takes long, and the round trips leave nothing to chance.
    for name, groups in [("Millrace", 256)] * rounds + [("One by one", 1)]:
        figures.add("Catching up, rows/s", name, catch_up_rate(events, groups))
    upserts = list(map(keyed.as_stream, keyed.batches(events, KEYS, 30)))
    steady, rows = (
        steady_bodies(events, 4),
        events.head(30_000).write_ndjson().encode().split(b"\n")[:-1],
    )

    def load_json(source: servers.Server) -> int:
        keyed.load(source, iter([lines] * 12), "json")
        return 12 * 500_000

    def upsert(source: servers.Server) -> int:
        keyed.load(source, iter(upserts))
        return len(upserts) * keyed.BATCH_ROWS

    def write_steadily(source: servers.Server) -> int:
        send_paced(source, steady, time.perf_counter())
        return len(steady) * WRITE_ROWS

    for _ in range(rounds):
        measure_cost(figures, "append", "Bulk JSON", load_json)
        measure_cost(figures, "keyed", "Arrow upserts", upsert)
        for kind in KINDS:
            measure_cost(figures, kind, f"{STEADY_RATE:,} rows/s, {kind}", write_steadily)
            measure_cost(figures, kind, f"One-row writes, {kind}", partial(send_singly, rows))
