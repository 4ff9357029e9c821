"""Runs three nodes, two coordinators, etcd and an S3 store on loopback, until Ctrl-C."""

import argparse
import contextlib
import functools
import signal
from pathlib import Path

import stack


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/try-cluster", description=__doc__)
    parser.add_argument("folder", type=Path, help="for data and logs; it must not exist yet")
    parser.add_argument("--binary", type=Path, default=stack.TARGET / "release/millrace")
    parser.add_argument("--port", type=int, default=8040, help="the first of six (default: 8040)")
    arguments = parser.parse_args()
    folder, warehouse = arguments.folder.resolve(), f"s3://{stack.BUCKET}/tables"
    if folder.exists():
        parser.error(f"{folder} exists already")
    folder.mkdir(parents=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as services:
        etcd = services.enter_context(stack.Etcd(folder))
        store = services.enter_context(stack.ObjectStore(folder))

        def start(name: str, port: int, *options: str) -> None:
            command = [arguments.binary, *options, "--etcd", etcd.url, "--data-dir", folder / name]
            is_ready = functools.partial(stack.listens, port)
            service = stack.Service(command, folder / f"{name}.log", is_ready, store.settings)
            pid = services.enter_context(service).process.pid
            print(f"{name:14} process {pid:<8} {' '.join(service.command[1:])}")

        for number, port in enumerate(stack.free_ports(2), 1):
            options = ["--listen", f"127.0.0.1:{port}", "--warehouse", warehouse]
            start(f"coordinator-{number}", port, "coordinator", *options)
        for number, port in enumerate(range(arguments.port, arguments.port + 3), 1):
            options = ["--http", f"127.0.0.1:{port}", "--listen", f"127.0.0.1:{port + 3}"]
            start(f"node-{number}", port, "serve", "--shards", "1", *options)
        settings = " ".join(f"{name}={value}" for name, value in store.settings.items())
        print(f"\nThe tables are in {warehouse}. In another terminal:\n")
        print(f"export {settings} MILLRACE_URL=http://127.0.0.1:{arguments.port}")
        print(f"{arguments.binary} status\n\nCtrl-C ends it all.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
