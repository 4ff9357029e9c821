"""A client of the native protocol; and millrace-client in a process."""

import socket
import subprocess

import pyarrow as pa
from frames import frame, message, read_frame, read_message
from harness import TARGET, json_lines

INVALID, NOT_FOUND, UNAVAILABLE, TRY_AGAIN, ABORTED, DENIED, PROTOCOL = range(7)
ATTACH, PREPARE, COMMIT, ABORT = range(4)


def arrow_stream(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def write_frame(sequence, table, rows, **fields):
    """`rows` are a list of dicts, an Arrow table, or bytes."""
    if isinstance(rows, pa.Table):
        rows, fields = arrow_stream(rows), {**fields, "format": 1}
    payload = json_lines(rows) if isinstance(rows, list) else rows
    return frame(sequence, message("Write", table_name=table, **fields), payload)


class Connection:
    def __init__(self, node, writer=0, greets=True, user="root", password=""):
        self.socket = socket.create_connection(("127.0.0.1", node.native_port), timeout=60)
        if node.tls:
            self.socket = node.tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.input = self.socket.makefile("rb")
        self.send = self.socket.sendall
        if greets:
            self.send(frame(0, message("Hello", user=user, password=password, writer_id=writer)))
            self.welcome = self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.input.close()
        self.socket.close()

    def receive(self):
        """The next message, or None at the end."""
        if not (parts := read_frame(self.input)):
            return None
        sequence, body, payload = parts
        return read_message(body, sequence=sequence, payload=payload)

    def write(self, *arguments, **fields):
        self.send(write_frame(*arguments, **fields))
        return self.receive()

    def call(self, sequence, kind, payload=b"", **fields):
        self.send(frame(sequence, message(kind, **fields), payload))
        return self.receive()

    def resume(self):
        self.send(frame(0, message("Resume")))


class Driver:
    """See tests/client-driver."""

    def __init__(self, port, *user_password_and_authority):
        command = [
            TARGET / "debug/client-driver",
            f"127.0.0.1:{port}",
            *user_password_and_authority,
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, bufsize=1, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.process.kill()
        self.process.__exit__(*details)

    def start(self, *commands):
        self.process.stdin.write("".join(f"{command}\n" for command in commands))

    def outcome(self):
        return self.process.stdout.readline().strip()

    def attempt(self, command):
        self.start(command)
        return self.outcome()

    def do(self, *commands):
        """Returns the last one's output."""
        for command in commands:
            outcome = self.attempt(command)
            assert outcome.startswith("ok"), f"{command}: {outcome}"
        return outcome[3:]
