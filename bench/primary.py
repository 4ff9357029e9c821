"""A real MySQL or MariaDB server on loopback, in a folder of its own. The tests use it too."""

import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Self

import pymysql

TARGET = Path(__file__).resolve().parent.parent / os.environ.get("CARGO_TARGET_DIR", "target")
GTIDS = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--binlog-row-metadata=FULL"]
SET_UPS = {"mysql": [], "mysql-gtid": GTIDS, "mariadb": ["--log-bin=log", "--binlog-format=ROW"]}
PASSWORD = "s3cret/:@pw"


class Primary:
    """`root` has no password. `reader` has one, and the least grants that a replica needs."""

    def __init__(self, set_up: str, folder: Path, *options: str) -> None:
        self.set_up, self.folder, self.is_mariadb = set_up, folder, set_up == "mariadb"
        self.home = TARGET / ("mariadb/usr" if self.is_mariadb else "mysql")
        self.program = self.home / ("sbin/mariadbd" if self.is_mariadb else "bin/mysqld")
        libraries = [*self.home.glob("lib/*-linux-gnu"), *self.home.parent.glob("lib/*-linux-gnu")]
        self.environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, libraries))}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.location = ["--no-defaults", f"--basedir={self.home}", f"--datadir={folder}/data"]
        self.location += ["--user=root"] if os.geteuid() == 0 else []
        self.options = [*SET_UPS[set_up], "--bind-address=127.0.0.1", f"--port={self.port}"]
        self.options += [
            "--socket=socket",
            *([] if self.is_mariadb else ["--mysqlx=OFF"]),
            *options,
        ]

    def __enter__(self) -> Self:
        if self.is_mariadb:
            install = [f"{self.home}/bin/mariadb-install-db", *self.location, "--force"]
            install += ["--auth-root-authentication-method=normal", "--skip-test-db"]
        else:
            install = [str(self.program), *self.location, "--initialize-insecure"]
        subprocess.run(install, check=True, capture_output=True, env=self.environment)
        self.start()
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("CREATE USER reader IDENTIFIED BY %s", [PASSWORD])
            cursor.execute("GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader")
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def start(self) -> None:
        with (self.folder / "server.log").open("a") as log:
            command = [str(self.program), *self.location, *self.options]
            self.process = subprocess.Popen(command, stderr=log, env=self.environment)
        while True:
            if self.process.poll() is not None:
                raise RuntimeError((self.folder / "server.log").read_text())
            try:
                self.connect().close()
                return
            except pymysql.OperationalError:
                time.sleep(0.05)

    def connect(self, **options: Any) -> Any:
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", autocommit=True, **options
        )
