"""A replica of sysbench's tables: its copy, its catch-up against two peers, and its steady lag."""

import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import quantiles
from typing import Any

import servers
from figures import Figures
from primary import PASSWORD, Primary

TABLES, TABLE_ROWS, BACKLOG_TRANSACTIONS, STEADY_RATE = 4, 250_000, 150_000, 500
# Two updates, a delete and an insert.
CHANGES_PER_TRANSACTION = 4
# Only so that the backlog is written sooner. The peer keeps the defaults, which sync every commit.
UNSYNCED = ["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0"]
ROOMY = "--innodb-buffer-pool-size=1G"


def sql(primary: Primary, *statements: str) -> Any:
    """The first row of the last."""
    with closing(primary.connect()) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchone()


def log_end(primary: Primary) -> tuple[str, int]:
    row = sql(primary, "SHOW MASTER STATUS" if primary.is_mariadb else "SHOW BINARY LOG STATUS")
    return row[0], row[1]


def sysbench(primary: Primary, *arguments: str) -> list[str]:
    options = [f"--mysql-port={primary.port}", "--mysql-host=127.0.0.1", "--mysql-user=root"]
    options += [f"--tables={TABLES}", f"--table-size={TABLE_ROWS}", "--rand-type=uniform"]
    return ["sysbench", "oltp_write_only", "--verbosity=1", *options, *arguments]


def command(server: servers.Server, action: str, *options: str) -> None:
    arguments = ["replica", action, "r", *options, "--url", server.url]
    environment = {"MILLRACE_SOURCE_PASSWORD": PASSWORD}
    subprocess.run([servers.MILLRACE, *arguments], env=environment, check=True, capture_output=True)


def progress(server: servers.Server) -> tuple[dict[str, Any], int]:
    """The replica's status, and how many marks it has."""
    time.sleep(0.005)
    status = servers.status(server)
    if (replica := status["replicas"][0])["state"] == "halted":
        raise RuntimeError(replica["last_error"])
    return replica, sum(each["rows"] for each in status["tables"] if each["name"] == "sbtest.marks")


def copy(primary: Primary, folder: Path, *options: str) -> float:
    """Leaves a paused replica in the folder. Returns the copy's rows a second."""
    folder.mkdir()
    with servers.millrace_in(folder) as server:
        source, started = f"mysql://reader@127.0.0.1:{primary.port}", time.perf_counter()
        command(server, "add", "--source", source, "--database", "sbtest", *options)
        while progress(server)[0]["state"] != "following":
            pass
        rate = TABLES * TABLE_ROWS / (time.perf_counter() - started)
        command(server, "pause")
        return rate


@contextmanager
def resumed(paused: Path) -> Iterator[tuple[servers.Server, float]]:
    """Also gives the time at which it was."""
    with servers.scratch() as folder:
        shutil.copytree(paused, folder, dirs_exist_ok=True)
        with servers.millrace_in(folder) as server:
            started = time.perf_counter()
            command(server, "resume")
            yield server, started


def catch_up(paused: Path, seconds_max: float) -> float:
    """Row changes a second, until the mark after the backlog is visible."""
    with resumed(paused) as (server, started):
        while time.perf_counter() - started < seconds_max and not progress(server)[1]:
            pass
        # Its last batch has then reached one table, and is counted once it has reached all.
        while progress(server)[1] and progress(server)[0]["transactions"] < BACKLOG_TRANSACTIONS:
            pass
        return float(progress(server)[0]["row_changes"] / (time.perf_counter() - started))


def copy_raw(primary: Primary, file: str, folder: Path) -> float:
    """Row changes a second, as the server's own tool copies the log to a file."""
    tool = primary.home / "bin/mysqlbinlog"
    tool = servers.TARGET / "mariadb-tools/usr/bin/mariadb-binlog" if primary.is_mariadb else tool
    options = ["--no-defaults", "--raw", "--read-from-remote-server", "--host=127.0.0.1"]
    options += [f"--port={primary.port}", "--user=root", f"--result-file={folder}/raw-", file]
    started = time.perf_counter()
    subprocess.run(servers.pinned(servers.SERVER_CPU, [tool, *options]), check=True)
    return BACKLOG_TRANSACTIONS * CHANGES_PER_TRANSACTION / (time.perf_counter() - started)


def own_replica(primary: Primary, peer: Primary, file: str, seconds: float) -> float:
    """Row changes a second, by the share of the log that it has applied after this long."""
    word = "MASTER" if primary.is_mariadb else "SOURCE"
    settings = f"{word}_HOST = '127.0.0.1', {word}_PORT = {primary.port}, {word}_USER = 'root'"
    settings += f", {word}_LOG_FILE = '{file}', {word}_LOG_POS = 4"
    peer.start()
    try:
        pin = ["taskset", "-apc", str(servers.SERVER_CPU), str(peer.process.pid)]
        subprocess.run(pin, check=True, stdout=subprocess.DEVNULL)
        target = "MASTER" if primary.is_mariadb else "REPLICATION SOURCE"
        sql(peer, f"CHANGE {target} TO {settings}", "START REPLICA")
        time.sleep(seconds)
        # Exec_Source_Log_Pos, on both.
        applied = int(sql(peer, "SHOW REPLICA STATUS")[21]) / log_end(primary)[1]
    finally:
        peer.kill()
    return applied * BACKLOG_TRANSACTIONS * CHANGES_PER_TRANSACTION / seconds


def steady_lag(primary: Primary, paused: Path, seconds: int) -> list[float]:
    """From each mark's commit until the batch with it is in all tables, in milliseconds."""
    written: list[float] = []

    def mark() -> None:
        with closing(primary.connect()) as connection, connection.cursor() as cursor:
            for _ in range(seconds * 50):
                cursor.execute("INSERT INTO sbtest.marks VALUES ()")
                written.append(time.perf_counter())
                time.sleep(0.02)

    with resumed(paused) as (server, _):
        while not progress(server)[1]:
            pass
        time.sleep(1)
        load = sysbench(primary, f"--rate={STEADY_RATE}", "--time=0", "--threads=2", "run")
        lags: list[float] = []
        with subprocess.Popen(load, stdout=subprocess.DEVNULL) as writer:
            threading.Thread(target=mark).start()
            batches = 0
            while len(lags) < seconds * 50:
                replica, marks = progress(server)
                if replica["batches"] > batches:
                    batches, now = replica["batches"], time.perf_counter()
                    lags += [1000 * (now - moment) for moment in written[len(lags) : marks - 1]]
            writer.terminate()
        return lags


def measure(figures: Figures, set_up: str, rounds: int, seconds: int) -> None:
    with servers.scratch() as folder:
        for name in ["primary", "peer"]:
            (folder / name).mkdir()
        peer = Primary(set_up, folder / "peer", ROOMY, "--server-id=2")
        with Primary(set_up, folder / "primary", ROOMY, *UNSYNCED) as primary:
            marks = "CREATE TABLE sbtest.marks (id INT AUTO_INCREMENT PRIMARY KEY)"
            sql(primary, "CREATE DATABASE sbtest", marks)
            subprocess.run(sysbench(primary, "prepare"), check=True, stdout=subprocess.DEVNULL)
            primary.stop()
            identity = shutil.ignore_patterns("auto.cnf")
            shutil.copytree(primary.folder / "data", peer.folder / "data", ignore=identity)
            primary.start()
            for name, options in [("on", []), ("off", ["--batch-ms", "0"])]:
                rate = copy(primary, folder / name, *options)
                figures.add(f"{set_up}: copy, rows/s", "Millrace", rate)
            file, _ = log_end(primary)
            backlog = sysbench(primary, f"--events={BACKLOG_TRANSACTIONS}", "--time=0", "run")
            subprocess.run(backlog, check=True)
            sql(primary, "INSERT INTO sbtest.marks VALUES ()")
            figures.add(f"{set_up}: backlog, MB", "Millrace", log_end(primary)[1] / 1e6)
            title = f"{set_up}: catch-up, row changes/s"
            for _ in range(rounds):
                figures.add(title, "Millrace", catch_up(folder / "on", 600))
                figures.add(title, "Raw copy of the log", copy_raw(primary, file, folder))
            figures.add(title, "Millrace without batching", catch_up(folder / "off", seconds))
            figures.add(
                title, "The server's own replica", own_replica(primary, peer, file, seconds)
            )
            cuts = quantiles(steady_lag(primary, folder / "on", seconds), n=100)
            figures.add(f"{set_up}: steady lag, p50 in ms", "Millrace", cuts[49])
            figures.add(f"{set_up}: steady lag, p99 in ms", "Millrace", cuts[98])
