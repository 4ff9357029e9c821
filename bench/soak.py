"""Every kind of write at once, through random kills. Nothing may be lost, and nothing may grow."""

import contextlib
import http.client
import itertools
import json
import random
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import frames
import polars as pl
import servers
from figures import Figures
from primary import PASSWORD, Primary
from stack import Service, free_ports, listens

# Small, so that the log, clean-up and expiry reach their steady state early in the run.
SETTINGS = "upkeep.retention_seconds = 30\nlabels.retention_seconds = 120\nlog.segment_mib = 4\n"
KEYS, ROWS_PER_LOAD, WRITES_IN_FLIGHT = 200_000, 50, 100
SECONDS_BETWEEN_KILLS = 2, 30
GROWTH_MAX = 1.2
CUT_OFF = (OSError, http.client.HTTPException)
ASYNC = {"format": "json", "enable_merge_commit": "true", "merge_commit_async": "true"}


class Site(Service):
    def __init__(self, folder: Path, cluster_id: int) -> None:
        folder.mkdir()
        port, self.native_port = free_ports(2)
        self.server, self.data = servers.Server(port, 0, folder), folder / "data"
        (folder / "millrace.toml").write_text(f"{SETTINGS}cluster_id = {cluster_id}")
        command = [servers.MILLRACE, "serve", "--config", folder / "millrace.toml", "--shards", 2]
        command += ["--http", f"127.0.0.1:{port}", "--listen", f"127.0.0.1:{self.native_port}"]
        super().__init__(
            [*command, "--data-dir", self.data], folder / "node.log", lambda: listens(port)
        )

    def run(self, *arguments: str) -> None:
        command = [servers.MILLRACE, *arguments, "--url", self.server.url]
        environment = {"MILLRACE_SOURCE_PASSWORD": PASSWORD}
        subprocess.run(list(map(str, command)), env=environment, check=True, capture_output=True)

    def footprint(self) -> dict[str, float]:
        if self.process.poll() is not None:
            raise RuntimeError(f"a node has ended by itself: {self.log.read_text()[-4000:]}")
        log_size = 0
        for file in (self.data / "log").rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                log_size += file.stat().st_size
        return {
            "resident MiB": servers.memory_mib(self.process.pid),
            "descriptors": len(list(Path(f"/proc/{self.process.pid}/fd").iterdir())),
            "log in MiB": log_size / 2**20,
        }

    def rows(self, table: str) -> pl.DataFrame:
        return pl.scan_delta(str(self.data / "tables" / table)).select("id", "value").collect()


class Writers:
    """Each sends until it is stopped, retries until it has an answer, and returns its table."""

    def __init__(self, site: Site, primary: Primary) -> None:
        self.site, self.primary, self.stopped = site, primary, threading.Event()

    def turns(self, pause: float) -> Iterator[int]:
        return itertools.takewhile(lambda _: not self.stopped.wait(pause), itertools.count())

    def load(self, table: str, label: str, rows: list[dict[str, int]]) -> None:
        headers, body = {**servers.AUTH, **ASYNC, "label": label}, "\n".join(map(json.dumps, rows))
        while True:
            connection = http.client.HTTPConnection("127.0.0.1", self.site.server.port, timeout=60)
            with contextlib.suppress(*CUT_OFF), contextlib.closing(connection):
                connection.request("PUT", f"/api/d/{table}/_stream_load", body.encode(), headers)
                reply = json.loads(connection.getresponse().read())
                if reply["Status"] == "Success" or reply.get("ExistingJobStatus") == "FINISHED":
                    return
                if reply["Status"] != "Label Already Exists":
                    raise RuntimeError(reply)
            time.sleep(0.05)

    def append(self) -> pl.DataFrame:
        for turn in self.turns(0.01):
            ids = range(turn * ROWS_PER_LOAD, (turn + 1) * ROWS_PER_LOAD)
            self.load("http", f"http-{turn}", [{"id": id, "value": -id} for id in ids])
        return pl.select(id=pl.int_range(ids.stop)).with_columns(value=-pl.col("id"))

    def upsert(self) -> pl.DataFrame:
        draw, model = random.Random(1).randrange, dict[int, int]()
        for turn in self.turns(0.02):
            changes = [(draw(KEYS), draw(10) == 0) for _ in range(4 * ROWS_PER_LOAD)]
            rows = [{"id": id, "value": turn, "__op": int(deletes)} for id, deletes in changes]
            self.load("keyed", f"keyed-{turn}", rows)
            for id, deletes in changes:
                model[id] = turn
                if deletes:
                    del model[id]
        return pl.DataFrame({"id": model.keys(), "value": model.values()})

    def write_natively(self) -> pl.DataFrame:
        write, writer, answered = frames.message("Write", table_name="d.native"), 0, 0
        is_settled = False
        while not is_settled:
            address = "127.0.0.1", self.site.native_port
            with (
                contextlib.suppress(*CUT_OFF, EOFError),
                socket.create_connection(address, timeout=60) as connection,
                connection.makefile("rb") as input,
            ):
                hello = frames.message("Hello", user="root", password="", writer_id=writer)
                connection.sendall(frames.frame(0, hello))
                writer = frames.expect(input, "Welcome").writer_id
                while not is_settled:
                    ids = range(answered + 1, answered + 1 + WRITES_IN_FLIGHT)
                    rows = (b'{"id":%d,"value":%d}' % (id, -id) for id in ids)
                    connection.sendall(b"".join(map(frames.frame, ids, [write] * len(ids), rows)))
                    for _ in ids:
                        frames.expect(input, "Done")
                    answered, is_settled = ids[-1], self.stopped.wait(0.05)
            time.sleep(0.05)
        return pl.select(id=pl.int_range(1, answered + 1)).with_columns(value=-pl.col("id"))

    def change_the_source(self) -> pl.DataFrame:
        draw = random.Random(2).randrange
        with self.primary.connect() as connection, connection.cursor() as cursor:
            for turn in self.turns(0.02):
                rows = [(draw(KEYS), turn) for _ in range(ROWS_PER_LOAD)]
                cursor.executemany("REPLACE INTO crm.t VALUES (%s, %s)", rows)
                cursor.execute("DELETE FROM crm.t WHERE id = %s", [rows[0][0] + 1])
            cursor.execute("SELECT id, value FROM crm.t")
            return pl.DataFrame(list(cursor.fetchall()), ["id", "value"], orient="row")


def set_up(source: Site, target: Site, primary: Primary) -> None:
    columns = "(id BIGINT NOT NULL, value BIGINT)"
    servers.sql(
        source.server,
        f"""CREATE DATABASE d; CREATE TABLE d.http {columns}; CREATE TABLE d.native {columns};
        CREATE TABLE d.keyed {columns} PRIMARY KEY(id)""",
    )
    with primary.connect() as connection, connection.cursor() as cursor:
        cursor.execute("CREATE DATABASE crm")
        cursor.execute("CREATE TABLE crm.t (id BIGINT PRIMARY KEY, value BIGINT)")
    address = f"mysql://reader@127.0.0.1:{primary.port}"
    source.run("replica", "add", "r", "--source", address, "--database", "crm")
    for name in "http", "keyed":
        to = f"127.0.0.1:{target.native_port}"
        source.run("dup", "add", name, "--table", f"d.{name}", "--to", to)


def kill_at_random(sites: list[Site], seconds: float, check: Callable[[], None]) -> int:
    """Returns how often."""
    draw, end, kills = random.Random(), time.monotonic() + seconds, 0
    while True:
        time.sleep(max(0, min(draw.uniform(*SECONDS_BETWEEN_KILLS), end - time.monotonic())))
        check()
        if time.monotonic() >= end:
            return kills
        [site] = draw.choices(sites, weights=[3, 1])
        site.kill()
        site.start()
        kills += 1


def watch(figures: Figures, sites: dict[str, Site], seconds: int) -> list[str]:
    """Returns what has grown between the second and the last quarter of the time."""
    samples = []
    for _ in range(seconds):
        time.sleep(1)
        samples.append({name: site.footprint() for name, site in sites.items()})
    grown, quarter = [], seconds // 4
    for name, footprint in samples[0].items():
        for measure in footprint:
            values = [sample[name][measure] for sample in samples]
            early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
            figures.add(f"The {name}, {measure}", "Millrace", late)
            figures.add(f"The {name}, {measure}", "in the second quarter", early)
            grown += [f"the {name}'s {measure}"] * (late > GROWTH_MAX * early)
    return grown


def await_table(site: Site, table: str, expected: pl.DataFrame) -> None:
    deadline, expected = time.monotonic() + 60, expected.sort("id")
    while not site.rows(table).sort("id").equals(expected):
        if time.monotonic() > deadline:
            raise RuntimeError(f"{table} in {site.data} differs from what was acknowledged")
        time.sleep(1)


def measure(figures: Figures, minutes: int) -> None:
    """Nothing is killed in the middle third, where a leak would show."""
    with servers.scratch() as folder, contextlib.ExitStack() as stack:
        primary = stack.enter_context(Primary("mariadb", folder))
        source, target = (stack.enter_context(Site(folder / f"site-{n}", n)) for n in (1, 2))
        set_up(source, target, primary)
        writers, pool = Writers(source, primary), ThreadPoolExecutor(4)
        stack.callback(writers.stopped.set)
        tables = {
            "d/http": pool.submit(writers.append),
            "d/keyed": pool.submit(writers.upsert),
            "d/native": pool.submit(writers.write_natively),
            "crm/t": pool.submit(writers.change_the_source),
        }

        def check() -> None:
            source.footprint(), target.footprint()
            for ended in filter(lambda writer: writer.done(), tables.values()):
                ended.result()

        kills = kill_at_random([source, target], 20 * minutes, check)
        grown = watch(figures, {"source": source, "target": target}, 20 * minutes)
        kills += kill_at_random([source, target], 20 * minutes, check)
        writers.stopped.set()
        for table, writer in tables.items():
            for site in [source, target] if table in ("d/http", "d/keyed") else [source]:
                await_table(site, table, writer.result())
            figures.add(f"Rows of {table}, all as acknowledged", "Millrace", len(writer.result()))
        figures.add("Kills", "Millrace", kills)
        if grown:
            raise RuntimeError(f"grown: {', '.join(grown)}")
