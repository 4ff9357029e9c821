"""The native protocol's frames, from docs/native-protocol.md alone. The tests use them too."""

import struct
from io import BufferedReader
from types import SimpleNamespace

import flatbuffers
from flatbuffers import number_types as types
from xxhash import xxh3_64_intdigest as xxh3

SCALARS = {"u8": "Uint8", "u32": "Uint32", "u64": "Uint64"}
# In the order of the union, and of each table's fields.
TABLES: dict[str, dict[str, str]] = {
    "TxnStateUpdate": {"txn_id": "u64", "phase": "u8", "reason": "text"},
    "TxnStatePoll": {
        "txn_id": "u64",
        "table_id_high": "u64",
        "table_id_low": "u64",
        "opened": "u64",
    },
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
VISIBLE_PHASE = 5


def message(kind: str, **fields: int | str) -> bytes:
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


def header(
    size: int, message_size: int, sequence: int = 0, checksum: int = 0, version: int = 1
) -> bytes:
    checked = struct.pack("<I2sHQI", size, b"MR", version, sequence, message_size)
    return checked + struct.pack("<IQ", xxh3(checked) & 0xFFFFFFFF, checksum)


def frame(sequence: int, body: bytes, payload: bytes = b"") -> bytes:
    sizes = len(body) + len(payload), len(body)
    return header(*sizes, sequence, xxh3(body) ^ xxh3(payload)) + body + payload


def read_message(data: bytes, **more: object) -> SimpleNamespace:
    root = flatbuffers.Table(data, struct.unpack_from("<I", data)[0])
    kind = list(TABLES)[root.GetSlot(4, 0, types.Uint8Flags) - 1]
    body = flatbuffers.Table(data, root.Indirect(root.Pos + root.Offset(6)))
    for slot, (name, type) in enumerate(TABLES[kind].items()):
        if type != "text":
            more[name] = body.GetSlot(4 + 2 * slot, 0, getattr(types, f"{SCALARS[type]}Flags"))
        else:
            offset = body.Offset(4 + 2 * slot)
            more[name] = body.String(body.Pos + offset).decode() if offset else ""
    return SimpleNamespace(kind=kind, **more)


def read_frame(input: BufferedReader) -> tuple[int, bytes, bytes] | None:
    """The sequence number, the message and the payload, or None at the end."""
    if len(head := input.read(32)) < 32:
        return None
    size, sequence, message_size = struct.unpack("<I4xQI12x", head)
    body, payload = input.read(message_size), input.read(size - message_size)
    if len(body) + len(payload) < size:
        return None
    if head != header(size, message_size, sequence, xxh3(body) ^ xxh3(payload)):
        raise ValueError("a frame is corrupt")
    return sequence, body, payload


def expect(input: BufferedReader, kind: str) -> SimpleNamespace:
    """The next message, which must be of that kind."""
    if not (parts := read_frame(input)):
        raise EOFError
    if (answer := read_message(parts[1])).kind != kind:
        raise RuntimeError(answer)
    return answer
