"""Starts each server on one CPU, with its client on another."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
MILLRACE = TARGET / "release/millrace"
SERVER_CPU, CLIENT_CPU = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
ALL_CPUS = ",".join(map(str, os.sched_getaffinity(0)))

AUTH = {"Authorization": "Basic cm9vdDo="}

Option = str | Path | int | float
Command = Sequence[Option]


@dataclass
class Server:
    port: int
    pid: int
    folder: Path
    scheme: str = "http"

    @property
    def url(self) -> str:
        return f"{self.scheme}://127.0.0.1:{self.port}"


def pinned(cpu: int | str, command: Command) -> list[str]:
    return ["taskset", "-c", str(cpu), *map(str, command)]


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the checkout's disk: the system's temporary one may sync for free."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as folder:
        yield Path(folder)


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def peak_memory_mib(server: Server) -> float:
    return memory_mib(server.pid, "VmHWM")


def cpu_seconds(server: Server) -> float:
    clock = ~server.pid << 3 | 2  # what clock_getcpuclockid gives, which Python lacks
    return time.clock_gettime(clock)


def make_identity(folder: Path) -> tuple[Path, Path]:
    """The files of a key, and of its certificate for 127.0.0.1."""
    key, certificate = folder / "key", folder / "certificate"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=server"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serving(
    command: Command,
    port: int,
    folder: Path,
    user: str | None = None,
    settling_seconds: float = 1,
    cpu: int | str = SERVER_CPU,
) -> Iterator[Server]:
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(pinned(cpu, command), stderr=log, user=user, cwd=folder) as process,
    ):
        try:
            while True:
                if process.poll() is not None:
                    raise RuntimeError((folder / "server.log").read_text())
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            # Recovery, or the server's first files, must not be timed.
            time.sleep(settling_seconds)
            yield Server(port, process.pid, folder)
        finally:
            process.terminate()


@contextmanager
def millrace_in(
    folder: Path,
    config: str = "",
    settling_seconds: float = 1,
    cpu: int | str = SERVER_CPU,
    shards: int = 1,
) -> Iterator[Server]:
    port = free_port()
    (folder / "millrace.toml").write_text(config)
    options = ["--config", "millrace.toml", "--http", f"127.0.0.1:{port}", "--shards", str(shards)]
    command: Command = [MILLRACE, "serve", *options, "--listen", "127.0.0.1:0"]
    with serving(command, port, folder, settling_seconds=settling_seconds, cpu=cpu) as server:
        yield server


@contextmanager
def millrace(config: str = "", cpu: int | str = SERVER_CPU, shards: int = 1) -> Iterator[Server]:
    with scratch() as folder, millrace_in(folder, config, cpu=cpu, shards=shards) as server:
        yield server


@contextmanager
def bare() -> Iterator[Server]:
    with scratch() as folder:
        port = free_port()
        command = [str(TARGET / "release/bare-server"), f"127.0.0.1:{port}", "log"]
        with serving(command, port, folder) as server:
            yield server


@contextmanager
def redis() -> Iterator[Server]:
    """Syncs its log before each reply, and spends no time on snapshots or rewrites."""
    with scratch() as folder:
        port = free_port()
        durability = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        durability += ["--auto-aof-rewrite-percentage", "0"]
        options = ["--bind", "127.0.0.1", "--port", str(port), "--logfile", "redis.log"]
        with serving(["redis-server", *options, *durability], port, folder) as server:
            yield server


def postgres_programs() -> Path | None:
    return max(
        (path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/pgbench")), default=None
    )


@contextmanager
def postgres(programs: Path) -> Iterator[Server]:
    """With its defaults, which sync every commit."""
    user = "postgres" if os.geteuid() == 0 else None
    with scratch() as folder:
        if user:
            shutil.chown(folder, user)
        initdb = [str(programs / "initdb"), "--no-sync", "-A", "trust", "-U", "postgres", "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, user=user, cwd=folder)
        port = free_port()
        command = [
            str(programs / "postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
        ]
        with serving(command, port, folder, user) as server:
            yield server


def call(server: Server, path: str, body: str | None = None) -> dict[str, Any]:
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("GET" if body is None else "POST", path, body, AUTH)
        return dict(json.loads(connection.getresponse().read()))


def status(server: Server) -> dict[str, Any]:
    return call(server, "/api/status")


def sql(server: Server, statements: str) -> list[list[str]]:
    """The rows of the last `SHOW`."""
    reply = call(server, "/api/sql", statements)
    if reply["Status"] != "OK":
        raise RuntimeError(reply)
    return list(reply.get("Rows", []))


def bench_command(server: Server, workload: str, seconds: float, *options: Option) -> list[str]:
    """A closed loop, unless the options give rates or ask for a report."""
    arguments: Command = ["bench", workload, "--url", server.url, "--json", "--seconds", seconds]
    loop = [] if {"--rates", "--out"} & set(options) else ["--closed-loop"]
    return pinned(CLIENT_CPU, [MILLRACE, *arguments, *loop, *options])


def runs(server: Server, workload: str, seconds: float, *options: Option) -> list[dict[str, Any]]:
    command = bench_command(server, workload, seconds, *options)
    return list(json.loads(subprocess.check_output(command, cwd=server.folder))["runs"])


def bench(server: Server, workload: str, seconds: float, *options: Option) -> dict[str, Any]:
    return runs(server, workload, seconds, *options)[0]
