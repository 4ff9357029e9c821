"""One large body to a visible table: Millrace, ClickHouse (chdb) and DuckDB.

Each peer runs in a process of its own on the server's CPU, and reads the file from the page cache.
Only its load statement is timed, with the sync of what it wrote. Millrace is timed over HTTP.
"""

import http.client
import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import servers
from figures import Figures

CLICKHOUSE_TYPES = {
    "BIGINT": "Int64",
    "INT": "Int32",
    "DOUBLE": "Float64",
    "STRING": "String",
    "DATETIME": "DateTime64(6)",
}
EVENTS = {
    "id": "BIGINT",
    "ts": "DATETIME",
    "user": "STRING",
    "url": "STRING",
    "country": "STRING",
    "latency": "DOUBLE",
    "status": "INT",
    "bytes": "BIGINT",
}


@dataclass
class Input:
    title: str
    file: Path
    rows: int
    columns: dict[str, str]
    headers: dict[str, str]
    clickhouse_format: str
    duckdb_function: str = ""


def events(folder: Path, rows: int) -> list[Input]:
    for syntax in ("json", "csv"):
        options = ["--rows", str(rows), "--save-body", str(folder / f"events.{syntax}")]
        subprocess.run([str(servers.MILLRACE), "bench", f"bulk-{syntax}", *options], check=True)
    return [
        Input(
            "Bulk JSON",
            folder / "events.json",
            rows,
            EVENTS,
            {"format": "json"},
            "JSONEachRow",
            "read_ndjson",
        ),
        Input(
            "Bulk CSV",
            folder / "events.csv",
            rows,
            EVENTS,
            {"column_separator": ","},
            "CSV",
            "read_csv",
        ),
    ]


def check_rows(found: int, source: Input) -> None:
    if found != source.rows:
        raise RuntimeError(f"{source.title}: {found} rows were loaded, not {source.rows}")


def stream_load(server: servers.Server, source: Input, copies: int = 1) -> float:
    """Sends the file as one body, `copies` times over, to a new table. Returns the seconds."""
    columns = ", ".join(f"{name} {type}" for name, type in source.columns.items())
    servers.sql(server, f"CREATE DATABASE d; CREATE TABLE d.t ({columns})")
    size = source.file.stat().st_size * copies
    headers = {**servers.AUTH, "Content-Length": str(size), **source.headers}
    with (
        closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection,
        source.file.open("rb") as body,
    ):
        started = time.perf_counter()
        connection.request("PUT", "/api/d/t/_stream_load", headers=headers)
        for _ in range(copies):
            body.seek(0)
            connection.sock.sendfile(body)
        reply = json.loads(connection.getresponse().read())
        seconds = time.perf_counter() - started
    if reply["NumberLoadedRows"] != source.rows * copies:
        raise RuntimeError(f"{source.title}: {reply}")
    return seconds


def with_millrace(source: Input) -> tuple[float, int]:
    """Like each function below, returns the seconds taken and the bytes of Parquet written."""
    with servers.millrace() as server:
        seconds = stream_load(server, source)
        return seconds, sum(
            file.stat().st_size for file in server.folder.glob("*/tables/d/t/*.parquet")
        )


def once_synced(seconds: float) -> tuple[float, int]:
    """Adds the time to make a peer's Parquet file durable, and gives its size."""
    with open("out.parquet") as file:
        started = time.perf_counter()
        os.fdatasync(file)
        return seconds + time.perf_counter() - started, os.path.getsize(file.name)


def with_clickhouse(source: Input, target: str, read_back: str) -> float:
    from chdb import session

    structure = ", ".join(
        f"{name} {CLICKHOUSE_TYPES[type]}" for name, type in source.columns.items()
    )
    with session.Session("clickhouse") as clickhouse:
        clickhouse.query("SET max_threads = 1, input_format_parallel_parsing = 0")
        engine = (
            "MergeTree ORDER BY tuple() SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        )
        clickhouse.query(f"CREATE TABLE t ({structure}) ENGINE = {engine}")
        rows = f"SELECT * FROM file('{source.file}', {source.clickhouse_format}, '{structure}')"
        started = time.perf_counter()
        clickhouse.query(f"INSERT INTO {target} {rows}")
        seconds = time.perf_counter() - started
        check_rows(int(str(clickhouse.query(f"SELECT count() FROM {read_back}"))), source)
        return seconds


def with_clickhouse_mergetree(source: Input) -> tuple[float, int]:
    return with_clickhouse(source, "t", "t"), 0


def with_clickhouse_parquet(source: Input) -> tuple[float, int]:
    file = "file('out.parquet', Parquet)"
    return once_synced(with_clickhouse(source, f"FUNCTION {file}", file))


def with_duckdb(source: Input) -> tuple[float, int]:
    import duckdb

    connection = duckdb.connect(config={"threads": 1})
    options = f"columns = {source.columns}, auto_detect = false"
    rows = f"{source.duckdb_function}('{source.file}', {options})"
    started = time.perf_counter()
    copied = connection.execute(f"COPY (FROM {rows}) TO 'out.parquet'").fetchall()
    seconds = time.perf_counter() - started
    check_rows(copied[0][0], source)
    return once_synced(seconds)


def settle_in(folder: Path, cpu: int) -> None:
    os.sched_setaffinity(0, {cpu})
    os.chdir(folder)


PEERS: dict[str, Callable[[Input], tuple[float, int]]] = {
    "ClickHouse to MergeTree": with_clickhouse_mergetree,
    "ClickHouse to Parquet": with_clickhouse_parquet,
    "DuckDB to Parquet": with_duckdb,
}


def measure_round(figures: Figures, source: Input) -> None:
    results = {"Millrace": with_millrace(source)}
    for name, load in PEERS.items():
        if load is with_duckdb and not source.duckdb_function:
            continue
        with (
            servers.scratch() as folder,
            get_context("spawn").Pool(1, settle_in, [folder, servers.SERVER_CPU]) as process,
        ):
            results[name] = process.apply(load, [source])
    for name, (seconds, size) in results.items():
        figures.add(f"{source.title}, rows/s", name, source.rows / seconds)
        if size:
            figures.add(f"{source.title}, Parquet bytes per row", name, size / source.rows)
