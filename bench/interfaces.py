"""Each feature and interface of a load: the rate for a large body, and the wait for one row."""

import gzip
import http.client
import itertools
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from unittest.mock import patch

import keyed
import polars as pl
import pyarrow as pa
import servers
import shapes
import stack
from figures import Figures

LARGE_ROWS, SMALL_LOADS = 1_000_000, 40
KEY = "PRIMARY KEY(id)"
LABELS = itertools.count()

Headers = dict[str, str]


def call(server: servers.Server, path: str, body: bytes, headers: Headers) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", f"/api/{path}", body, {**servers.AUTH, **headers})
        reply = json.loads(connection.getresponse().read())
    if reply.get("Status", reply.get("status")) not in ("Success", "OK"):
        raise RuntimeError(reply)


def stream_load(server: servers.Server, body: bytes, headers: Headers) -> None:
    call(server, "d/t/_stream_load", body, {"format": "json", **headers})


def with_label(server: servers.Server, body: bytes, headers: Headers) -> None:
    stream_load(server, body, {"label": str(next(LABELS)), **headers})


def ingest(server: servers.Server, body: bytes, headers: Headers) -> None:
    call(server, "d/t/ingest", body, headers)


def in_transaction(server: servers.Server, body: bytes, headers: Headers) -> None:
    headers = {"db": "d", "table": "t", "label": str(next(LABELS)), "format": "json", **headers}
    for step in "begin", "load", "prepare", "commit":
        call(server, f"transaction/{step}", body if step == "load" else b"", headers)


def by_command(server: servers.Server, body: bytes, _: Headers) -> None:
    command = [str(servers.MILLRACE), "load", "d.t", "--url", server.url]
    subprocess.run(command, input=body, check=True, capture_output=True)


@contextmanager
def cluster(is_on_s3: bool) -> Iterator[servers.Server]:
    """Its one node is the owner. The coordinator and the store share the client's CPU."""
    with servers.scratch() as folder, ExitStack() as services:
        port = servers.free_port()
        command = [str(servers.MILLRACE), "coordinator", "--listen", f"127.0.0.1:{port}"]
        if is_on_s3:
            store = services.enter_context(stack.ObjectStore(folder))
            environment = {**stack.safe_environment(), **store.settings}
            services.enter_context(patch.dict(os.environ, environment, clear=True))
            command += ["--warehouse", f"s3://{stack.BUCKET}/tables"]
        services.enter_context(servers.serving(command, port, folder, cpu=servers.CLIENT_CPU))
        yield services.enter_context(servers.millrace(f'coordinator = "127.0.0.1:{port}"'))


def as_json(rows: pl.DataFrame) -> bytes:
    return rows.write_ndjson().encode()


@dataclass
class Way:
    """The table has the rows already, so with a key each write replaces one."""

    send: Callable[[servers.Server, bytes, Headers], None] = stream_load
    headers: Headers = field(default_factory=dict)
    encode: Callable[[pl.DataFrame], bytes] = as_json
    clauses: str = ""
    node: Callable[[], AbstractContextManager[servers.Server]] = servers.millrace
    # The rows that the table gains for each in the body.
    gain: int = 1


def compressed(name: str, compress: Callable[[bytes], bytes]) -> Way:
    return Way(headers={"compression": name}, encode=lambda rows: compress(as_json(rows)))


COMPUTED = "id, ts, user, url, country, latency, status, size, bytes = size * 8"
WAYS = {
    "Stream Load": Way(),
    "ingest": Way(ingest),
    "A StarRocks transaction": Way(in_transaction),
    "millrace load": Way(by_command),
    "gzip": compressed("gzip", partial(gzip.compress, compresslevel=1)),
    "zstd": compressed("zstd", partial(pa.compress, codec="zstd", asbytes=True)),
    "A computed column and a filter": Way(
        headers={"columns": COMPUTED, "where": "status > 0"},
        encode=lambda rows: as_json(rows.rename({"bytes": "size"})),
    ),
    "12 partitions": Way(clauses="PARTITION BY (country)"),
    "Upserts": Way(clauses=KEY, gain=0),
    "Conditional updates": Way(headers={"merge_condition": "ts"}, clauses=KEY, gain=0),
    "Partial updates": Way(
        headers={"partial_update": "true", "columns": "id, bytes"},
        encode=lambda rows: as_json(rows.select("id", "bytes")),
        clauses=KEY,
        gain=0,
    ),
    "Deletes": Way(encode=lambda rows: as_json(rows.select("id", __op=1)), clauses=KEY, gain=-1),
    "A cluster": Way(node=partial(cluster, False)),
    "A cluster, labelled": Way(with_label, node=partial(cluster, False)),
    "A cluster on S3": Way(node=partial(cluster, True)),
    "A cluster on S3, labelled": Way(with_label, node=partial(cluster, True)),
}


def seconds_until_visible(server: servers.Server, way: Way, body: bytes, rows: int) -> float:
    started = time.perf_counter()
    way.send(server, body, way.headers)
    answered = time.perf_counter()
    # Only `ingest` answers sooner.
    while (found := servers.status(server)["tables"][0]["rows"]) != rows:
        if (answered := time.perf_counter()) > started + 30:
            raise RuntimeError(f"the table has {found} rows, not {rows}")
    return answered - started


def measure_way(figures: Figures, title: str, way: Way, events: pl.DataFrame) -> None:
    large = way.encode(events)
    with way.node() as server:
        clauses = f"{way.clauses} PROPERTIES ('commit_interval_ms' = '0')"
        servers.sql(server, f"CREATE DATABASE d; CREATE TABLE d.t ({keyed.COLUMNS}) {clauses}")
        stream_load(server, as_json(events), {})
        rows, waits = events.height, []
        for row in events.head(SMALL_LOADS).iter_slices(1):
            rows += way.gain
            waits.append(seconds_until_visible(server, way, way.encode(row), rows))
        rows = max(0, rows + way.gain * events.height)
        seconds = seconds_until_visible(server, way, large, rows)
    figures.add(f"{title}, rows/s", "Millrace", events.height / seconds)
    figures.add(f"{title}, ms until one row is visible", "Millrace", 1000 * median(waits))


def measure(figures: Figures, rounds: int, only: str) -> None:
    with servers.scratch() as folder:
        events = shapes.narrow(folder, LARGE_ROWS)
    for title in [title for title in WAYS if only in title] * rounds:
        measure_way(figures, title, WAYS[title], events)
