"""Writes a few valid inputs for each target to start from."""

import io
import sys
from datetime import datetime
from pathlib import Path

import pyarrow as pa

RECORD = (
    b'{"a":"x\\u00e9","b":1,"c":"2024-01-02 03:04:05.6+01","d":1.5,"g":[{"b":{"1":true}}],"z":[]}'
)
TEXTS = [
    b"x",
    b"-1e2",
    b"1/2/2024 1:04 PM",
    b"0.5",
    b"1e3",
    b"[1]",
    b'[{"a":"3 Jan 2024"}]',
    b"0a",
    b"20240102",
]
FUNCTIONS = """round(d, 1) * b / 3 % 2 DIV e; lpad(a, b + 9, '0') LIKE '%h_'; pow(b, 2) IN (1, NULL)
    CASE WHEN b BETWEEN 1 AND 2 THEN substr(a, -1, 2) ELSE split_part(a, 'h', 2) END; $.g[0]."a"
    date_add(c, INTERVAL b MONTH); date_trunc('week', i); from_unixtime(b, '%Y-%c %f'); floor(e)
    str_to_date('2024-1', '%Y-%m'); CAST(e AS DECIMAL(38,30)); convert_tz(c, 'UTC', '+08:00')
    get_json_int(g, '$[0].a'); unix_timestamp(i); datediff(c, i); right(replace(a, 'h', 'xx'), b)"""


CONVERTED = {
    "a": pa.array(["x", None]).dictionary_encode(),
    "b": [1, 2],
    "c": [datetime(2024, 1, 1)] * 2,
    "f": [[1], []],
    "g": [[{"a": "2024-01-01"}], None],
}
ADOPTED = {"a": ["x", None], "b": pa.array([1, 2], pa.int32()), "c": CONVERTED["c"]}


def arrow_stream(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def row_change(type: str, code: int, metadata: bytes, value: bytes) -> bytes:
    """A table of one column, its map, and an update of a row to itself."""
    table_map = b"\0\0\1d\0\1t\0\1" + bytes([code, len(metadata)]) + metadata + b"\1"
    update = b"\x18" + bytes(8) + b"\1\1\1" + (b"\0" + value) * 2
    return b"|".join([f"CREATE TABLE t (a {type}) CHARSET=utf16".encode(), table_map, update])


BINARY_JSON = b"\x0c\x02\x01\x00\x0b\x00\x0f\x07\x00\xf6\x02\x01\x00"
COLUMNS = [
    ("mediumint", 9, b"", b"\1\2\3"),
    ("decimal(12,2)", 246, b"\x0c\2", b"\x80\0\0\0\1\2"),
    ("datetime(3)", 18, b"\3", b"\x99\xb2\x42\0\0\0\1"),
    ("timestamp(1)", 17, b"\1", b"\1\2\3\4\5"),
    ("time(6)", 19, b"\6", b"\x7f\xff\0\0\0\1"),
    ("date", 10, b"", b"\x21\xd0\x0f"),
    ("set('a','b')", 254, b"\xf8\1", b"\3"),
    ("char(2)", 254, b"\xfe\x08", b"\2\0a"),
    ("inet6", 254, b"\xfe\x10", b"\2\0a"),
    ("json", 245, b"\1", BINARY_JSON),
]
JSON_EDIT = b"\x27" + bytes(8) + b"\2\0\1\1\1\0" + BINARY_JSON + b"\1\1\0\x09\1\4$[0]\2\4\1"

SEEDS = {
    "arrow": [arrow_stream(pa.table(columns)) for columns in (CONVERTED, ADOPTED)],
    "binlog": [
        *(row_change(*column) for column in COLUMNS),
        row_change(*COLUMNS[-1]).rsplit(b"|", 1)[0] + b"|" + JSON_EDIT,
        b"CREATE TABLE `t` (`a` int NOT NULL, b enum('x'), PRIMARY KEY (a)) CHARSET=utf8mb4|"
        b"/*!8 ALTER */ TABLE t ADD c DECIMAL(5,2) DEFAULT -1.5 FIRST, MODIFY a BIGINT, DROP b",
    ],
    "block": [b"\x01\x02\x00\x08\x01\x00\x01\x01\x00\x00\x00x\x01\x07\x01\x00\x04\x07\x00\x00\x00"],
    "csv": [bytes([0x90, index]) + text + b"\n" for index, text in enumerate(TEXTS)]
    + [b'\x81\x0fa|b\r\n"x""y"|1\n'],
    "expression": [text.strip().encode() for text in FUNCTIONS.replace("\n", ";").split(";")],
    "file_layout": [b'Title\r\n\r\na;b\r\n1;"2"\r\n'],
    # A Write, as a message without its frame.
    "frame": [
        bytes.fromhex(
            "0c00000008000c000b0004000800000014000000000000050c00140010000000"
            "0f0004000c0000000700000000000000000000010400000003000000642e7400"
        )
    ],
    "http": [
        b"Transfer-Encoding: chunked\r\nIdempotency-Key: k\r\n\r\n2;x\r\n{}\r\n0\r\nT: v\r\n\r\n",
        b"format: csv\r\ncolumn_separator: \\x2c\r\nwhere: b > 0\r\nContent-Length: 3\r\n\r\nx,1",
        b"Content-Encoding: gzip\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n\x1f\x8b"
        b"GET / HTTP/1.0\r\n\r\n",
    ],
    "json": [b"\x20" + RECORD, b"\x61[" + RECORD + b"]", b'\x27{"a":[[' + RECORD + b"]]}"],
    "log": [b"\x00\x01\x20\xff"],
    "sql": [
        b"CREATE TABLE t (a DECIMAL(9,2) NOT NULL DEFAULT '1' COMMENT 'c', "
        b"b ARRAY<STRUCT<c MAP<INT,JSON>>>) "
        b"DUPLICATE KEY(a) PARTITION BY (a) PROPERTIES ('unknown_fields' = 'add'); SHOW TABLES"
        b"; COMMIT PREPARED 1",
        b"CREATE TABLE t (a INT, b DATE) UNIQUE KEY(a) PARTITION BY date_trunc('year', b), a "
        b"DISTRIBUTED BY HASH(a) BUCKETS 2 PROPERTIES ('partition_live_number' = '2')",
        b"ALTER TABLE t ADD (x INT DEFAULT 1 FIRST), DROP e, RENAME COLUMN a TO y, "
        b"MODIFY b BIGINT AFTER y, SET ('retention_seconds' = '5'); DELETE FROM t WHERE b IN (1); "
        b"ALTER TABLE t DROP PARTITION p1; RENAME TABLE t TO u; TRUNCATE u; OPTIMIZE u",
    ],
}

for target, seeds in SEEDS.items():
    folder = Path(sys.argv[1]) / target
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (folder / f"seed-{index}").write_bytes(seed)
