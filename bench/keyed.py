"""Keyed tables: random upserts against DuckDB, and start-up with many keys."""

import http.client
import json
import os
import random
import signal
import time
from collections.abc import Iterator
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import bulk
import polars as pl
import pyarrow as pa
import servers
import shapes
from figures import Figures

BATCH_ROWS = 100_000
# Until a checkpoint, its changes are only in its log and in memory.
DUCKDB_CHECKPOINTS = {"DuckDB with its defaults": "16MiB", "DuckDB, checkpoints 1 GB apart": "1GB"}
COLUMNS = ", ".join(f"{name} {type}" for name, type in bulk.EVENTS.items())


def batches(events: pl.DataFrame, keys: int, count: int | None) -> Iterator[pa.Table]:
    """Every key in order or, with a count, so many batches of distinct random keys."""
    draw = random.Random(1).sample
    for index in range(keys // BATCH_ROWS if count is None else count):
        in_order = range(index * BATCH_ROWS, (index + 1) * BATCH_ROWS)
        ids = pl.Series("id", in_order if count is None else draw(range(keys), BATCH_ROWS))
        rows = events.slice(index * BATCH_ROWS % events.height, BATCH_ROWS).with_columns(ids)
        yield as_arrow(rows)


def as_arrow(rows: pl.DataFrame) -> pa.Table:
    """In the columns' own types."""
    table = rows.to_arrow(compat_level=pl.CompatLevel.oldest())
    fields = [
        field.with_type(pa.string()) if field.type == pa.large_string() else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))


def as_stream(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def check_reply(connection: http.client.HTTPConnection) -> None:
    if (reply := json.loads(connection.getresponse().read()))["Status"] != "Success":
        raise RuntimeError(reply)


def load(server: servers.Server, bodies: Iterator[bytes], format: str = "arrow") -> None:
    """One after another, each until it is visible."""
    headers = {**servers.AUTH, "format": format}
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        for body in bodies:
            connection.request("PUT", "/api/d/t/_stream_load", body, headers)
            check_reply(connection)


def fill(server: servers.Server, events: pl.DataFrame, keys: int) -> None:
    # With one batch in flight, a pause between commits would only be idle time.
    clauses = "PRIMARY KEY(id) PROPERTIES ('commit_interval_ms' = '0')"
    servers.sql(server, f"CREATE DATABASE d; CREATE TABLE d.t ({COLUMNS}) {clauses}")
    load(server, map(as_stream, batches(events, keys, None)))
    servers.sql(server, "OPTIMIZE TABLE d.t")


def sizes(server: servers.Server) -> list[int]:
    """Nothing is vacuumed within a run, so the folder has all that was ever written to it."""
    [table] = server.folder.glob("*/tables/d/t")
    io = Path(f"/proc/{server.pid}/io").read_text()
    in_folder = [table.glob(kind) for kind in ("*.parquet", "*.bin", "_delta_log/*")]
    return [
        *(sum(file.stat().st_size for file in files) for files in in_folder),
        int(io.split("\nwrite_bytes: ")[1].split()[0]),
    ]


def with_millrace(
    figures: Figures, title: str, events: pl.DataFrame, keys: int, count: int
) -> None:
    bodies = list(map(as_stream, batches(events, keys, count)))
    with servers.millrace() as server:
        fill(server, events, keys)
        before, started = sizes(server), time.perf_counter()
        load(server, iter(bodies))
        seconds, rows = time.perf_counter() - started, count * BATCH_ROWS
        [table] = servers.status(server)["tables"]
        if table["rows"] != keys:
            raise RuntimeError(table)
        figures.add(f"{title}, rows/s", "Millrace", rows / seconds)
        kinds = ["Parquet", "deletion vectors", "the Delta log", "all files"]
        for kind, start, end in zip(kinds, before, sizes(server), strict=True):
            figures.add(
                f"{title}, bytes written per row to {kind}", "Millrace", (end - start) / rows
            )
        figures.add(f"{title}, masked rows per key", "Millrace", table["masked_rows"] / keys)
        servers.sql(server, "OPTIMIZE TABLE d.t")
        [[_, _, _, size]] = servers.sql(server, "SHOW PARTITIONS FROM d.t")
        figures.add(f"{title}, bytes per stored row", "Millrace", int(size) / keys)


def with_duckdb(events: pl.DataFrame, keys: int, count: int, checkpoint_after: str) -> float:
    """Delete plus insert, a transaction for each batch, without an index, which would be slower."""
    import duckdb

    connection = duckdb.connect("peer.duckdb", config={"threads": 1})
    connection.execute(f"SET checkpoint_threshold = '{checkpoint_after}'")
    connection.execute(f"CREATE TABLE t ({COLUMNS})")
    for batch in batches(events, keys, None):
        connection.register("batch", batch).execute("INSERT INTO t FROM batch")
    connection.execute("CHECKPOINT")
    changes = list(batches(events, keys, count))
    started = time.perf_counter()
    for batch in changes:
        connection.register("batch", batch).execute(
            "BEGIN; DELETE FROM t USING batch WHERE t.id = batch.id;"
            "INSERT INTO t FROM batch; COMMIT"
        )
    seconds = time.perf_counter() - started
    if connection.execute("SELECT count(*) FROM t").fetchall() != [(keys,)]:
        raise RuntimeError("DuckDB has another number of rows")
    return count * BATCH_ROWS / seconds


def measure_upserts(figures: Figures, rounds: int) -> None:
    with servers.scratch() as folder:
        events = shapes.narrow(folder, 2_000_000)
    for _ in range(rounds):
        # Enough to replace each row several times, so that compaction's share is all there.
        with_millrace(figures, "Upserts into 2 million", events, 2_000_000, 150)
        for name, checkpoint_after in DUCKDB_CHECKPOINTS.items():
            with (
                servers.scratch() as folder,
                get_context("spawn").Pool(1, bulk.settle_in, [folder, servers.SERVER_CPU]) as peer,
            ):
                rate = peer.apply(with_duckdb, [events, 2_000_000, 150, checkpoint_after])
            figures.add("Upserts into 2 million, rows/s", name, rate)


def measure_growth(figures: Figures, rounds: int) -> None:
    """With ten times the keys."""
    with servers.scratch() as folder:
        events = shapes.narrow(folder, 2_000_000)
    for _ in range(rounds):
        with_millrace(figures, "Upserts into 20 million", events, 20_000_000, 500)


def measure_start(figures: Figures, rounds: int) -> None:
    """After `kill -9`, until the first write is visible."""
    with servers.scratch() as folder:
        events, keys = shapes.narrow(folder, 2_000_000), 20_000_000
        with servers.millrace_in(folder) as server:
            fill(server, events, keys)
            load(server, map(as_stream, batches(events, keys, 30)))
            os.kill(server.pid, signal.SIGKILL)
        body = as_stream(next(batches(events, keys, 1)).slice(0, 1))
        for _ in range(rounds):
            started = time.perf_counter()
            with servers.millrace_in(folder, settling_seconds=0) as server:
                load(server, iter([body]))
                figures.add(
                    "Start with 20 million keys, seconds", "Millrace", time.perf_counter() - started
                )
                resident = servers.peak_memory_mib(server) * 2**20
                figures.add("Resident bytes per key", "Millrace", resident / keys)
                os.kill(server.pid, signal.SIGKILL)
