"""What a cluster stands on: real etcd and SeaweedFS on loopback. The tests use them too."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

TARGET = Path(__file__).resolve().parent.parent / os.environ.get("CARGO_TARGET_DIR", "target")
ETCD, WEED = TARGET / "etcd/usr/bin/etcd", TARGET / "seaweedfs/bin/weed"
BUCKET = "millrace"


def free_ports(count: int) -> list[int]:
    """They are below those of outgoing connections, so a restart finds them free again."""
    with contextlib.ExitStack() as listeners:
        ports: list[int] = []
        while len(ports) < count:
            with contextlib.suppress(OSError):
                port = 10_000 + secrets.randbelow(20_000)
                listeners.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
        return ports


def safe_environment() -> dict[str, str]:
    """With keys and an endpoint of its own, no S3 client looks for the user's or the machine's."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    keys = {"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"}
    return {**kept, **keys, "AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_ALLOW_HTTP": "true"}


class Service:
    """A process that can be killed, frozen and started again. Its log goes on."""

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        is_ready: Callable[[], object],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.command, self.log, self.is_ready = list(map(str, command)), log, is_ready
        self.environment = {**safe_environment(), **(environment or {})}

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> Self:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=self.environment, start_new_session=True
            )
        deadline = time.monotonic() + 90
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(self.log.read_text()[-4000:])
            time.sleep(0.05)
        return self

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def curl(*arguments: str) -> bool:
    command = ["curl", "--silent", "--fail", "--noproxy", "*", "--max-time", "5", *arguments]
    return subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0


class Etcd(Service):
    def __init__(self, folder: Path) -> None:
        self.url, peer = (f"http://127.0.0.1:{port}" for port in free_ports(2))
        command = [ETCD, "--data-dir", folder / "etcd", "--initial-cluster", f"default={peer}"]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        command += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
        super().__init__(command, folder / "etcd.log", lambda: curl(f"{self.url}/health"))


class ObjectStore(Service):
    """It has one bucket, and keys of its own."""

    def __init__(self, folder: Path) -> None:
        ports = iter(free_ports(8))
        command = [WEED, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=64"]
        command += ["-s3", "-s3.port.iceberg=0", "-master.electionTimeout=500ms"]
        for part in "master", "volume", "filer", "s3":
            self.port = next(ports)
            command += [f"-{part}.port={self.port}", f"-{part}.port.grpc={next(ports)}"]
        # Abstract sockets leave no file behind.
        command += [f"-{part}.localSocket=@millrace-{part}-{self.port}" for part in ("filer", "s3")]
        self.settings = {
            "AWS_ACCESS_KEY_ID": "millrace",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ALLOW_HTTP": "true",
        }
        super().__init__(command, folder / "seaweedfs.log", self.takes_objects, self.settings)

    def put(self, path: str, *arguments: str) -> bool:
        keys = ":".join(
            self.settings[f"AWS_{key}"] for key in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
        )
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", keys]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        return curl(
            *signing, "--request", "PUT", *arguments, f"http://127.0.0.1:{self.port}/{path}"
        )

    def takes_objects(self) -> bool:
        if listens(self.port):
            self.put(BUCKET)
        return listens(self.port) and self.put(f"{BUCKET}/ready", "--data-binary", "x" * 4096)
