"""The native protocol, from docs/native-protocol.md alone; and millrace-client in a process."""

import socket
import struct
import subprocess
from collections import namedtuple

import flatbuffers
import pyarrow as pa
from flatbuffers import number_types as types
from harness import TARGET, json_lines
from xxhash import xxh3_64_intdigest as xxh3

SCALARS = {"u8": "Uint8", "u32": "Uint32", "u64": "Uint64"}
# In the order of the union, and of each table's fields.
TABLES = {
    "TxnStateUpdate": {},
    "TxnStatePoll": {},
    "Hello": {"user": "text", "password": "text", "writer_id": "u64"},
    "Welcome": {
        "writer_id": "u64",
        "last_sequence": "u64",
        "reach_ms": "u64",
        "window": "u32",
        "lease_ms": "u64",
    },
    "Write": {
        "table_name": "text",
        "format": "u8",
        "ack": "u8",
        "txn_id": "u64",
        "partial_columns": "text",
        "merge_condition": "text",
    },
    "Resume": {},
    "Begin": {},
    "Advance": {"txn_id": "u64", "step": "u8", "ack": "u8"},
    "Renew": {},
    "Sql": {},
    "Done": {
        "rows": "u64",
        "rows_filtered": "u64",
        "is_repeat": "u8",
        "txn_id": "u64",
        "phase": "u8",
        "reason": "text",
    },
    "Refused": {"fault": "u8", "reason": "text"},
}
INVALID, NOT_FOUND, UNAVAILABLE, TRY_AGAIN, ABORTED, DENIED, PROTOCOL = range(7)
ATTACH, PREPARE, COMMIT, ABORT = range(4)
VISIBLE_PHASE = 5


def message(kind, **fields):
    builder = flatbuffers.Builder()
    texts = {name: builder.CreateString(v) for name, v in fields.items() if isinstance(v, str)}
    builder.StartObject(len(TABLES[kind]))
    for slot, (name, type) in enumerate(TABLES[kind].items()):
        if name in texts:
            builder.PrependUOffsetTRelativeSlot(slot, texts[name], 0)
        elif name in fields:
            getattr(builder, f"Prepend{SCALARS[type]}Slot")(slot, fields[name], 0)
    body = builder.EndObject()
    builder.StartObject(2)
    builder.PrependUint8Slot(0, list(TABLES).index(kind) + 1, 0)
    builder.PrependUOffsetTRelativeSlot(1, body, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def header(size, message_size, sequence=0, checksum=0, version=1):
    checked = struct.pack("<I2sHQI", size, b"MR", version, sequence, message_size)
    return checked + struct.pack("<IQ", xxh3(checked) & 0xFFFFFFFF, checksum)


def frame(sequence, body, payload=b""):
    sizes = len(body) + len(payload), len(body)
    return header(*sizes, sequence, xxh3(body) ^ xxh3(payload)) + body + payload


def read_message(data, **more):
    root = flatbuffers.Table(data, struct.unpack_from("<I", data)[0])
    kind = list(TABLES)[root.GetSlot(4, 0, types.Uint8Flags) - 1]
    body = flatbuffers.Table(data, root.Indirect(root.Pos + root.Offset(6)))
    for slot, (name, type) in enumerate(TABLES[kind].items()):
        if type != "text":
            more[name] = body.GetSlot(4 + 2 * slot, 0, getattr(types, f"{SCALARS[type]}Flags"))
        else:
            offset = body.Offset(4 + 2 * slot)
            more[name] = body.String(body.Pos + offset).decode() if offset else ""
    return namedtuple(kind, ["kind", *more])(kind, **more)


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
    def __init__(self, node, writer=0, greets=True, user="root"):
        self.socket = socket.create_connection(("127.0.0.1", node.native_port), timeout=60)
        self.input = self.socket.makefile("rb")
        self.send = self.socket.sendall
        if greets:
            self.send(frame(0, message("Hello", user=user, password="", writer_id=writer)))
            self.welcome = self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.input.close()
        self.socket.close()

    def receive(self):
        """The next message, or None at the end."""
        if not (head := self.input.read(32)):
            return None
        size, sequence, message_size, checksum = struct.unpack("<I4xQI4xQ", head)
        body, payload = self.input.read(message_size), self.input.read(size - message_size)
        assert head == header(size, message_size, sequence, xxh3(body) ^ xxh3(payload)), checksum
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

    def __init__(self, port):
        command = [TARGET / "debug/client-driver", f"127.0.0.1:{port}"]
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
