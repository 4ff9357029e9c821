"""Inputs in every format, narrow and wide, with keys out of order and with escapes."""

import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import bulk
import polars as pl
import pyarrow as pa

WIDE_COLUMNS = 100
TYPES: dict[object, str] = {
    pl.Int64: "BIGINT",
    pl.Int32: "INT",
    pl.Float64: "DOUBLE",
    pl.String: "STRING",
    pl.Datetime: "DATETIME",
}


def narrow(folder: Path, rows: int) -> pl.DataFrame:
    file = bulk.events(folder, rows)[1].file
    frame = pl.read_csv(file, has_header=False, new_columns=list(bulk.EVENTS), try_parse_dates=True)
    return frame.cast({"status": pl.Int32})


def wide(events: pl.DataFrame) -> pl.DataFrame:
    """The same values, side by side instead of below each other."""
    rows = events.height * events.width // WIDE_COLUMNS * 9 // 10
    columns = [
        events[:, index % events.width].slice(index // events.width * rows, rows)
        for index in range(WIDE_COLUMNS)
    ]
    return pl.DataFrame(
        [column.alias(f"{column.name}_{index}") for index, column in enumerate(columns)]
    )


def with_escapes(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.col("^url.*$") + '?q="café",\\\n')


def write_shuffled(frame: pl.DataFrame, file: Path) -> None:
    """Each row has its keys in an order of its own."""
    shuffle = random.Random(1).shuffle
    with file.open("w") as out:
        for row in frame.cast({pl.Datetime: pl.String}).iter_rows(named=True):
            members = list(row.items())
            shuffle(members)
            out.write(json.dumps(dict(members), separators=(",", ":")) + "\n")


def inputs(folder: Path, rows: int, only: str) -> Iterator[bulk.Input]:
    """Each file replaces the one before it."""
    events, file = narrow(folder, rows), folder / "input"
    for width, frame in [("narrow", events), ("wide", wide(events))]:
        columns = {name: TYPES[type.base_type()] for name, type in frame.schema.items()}
        escaped = with_escapes(frame)
        shapes: list[tuple[str, str, str, Callable[..., object]]] = [
            ("JSON", "json", "JSONEachRow", frame.write_ndjson),
            (
                "JSON, keys shuffled",
                "json",
                "JSONEachRow",
                lambda to, of=frame: write_shuffled(of, to),
            ),
            ("JSON, escapes", "json", "JSONEachRow", escaped.write_ndjson),
            ("CSV", "csv", "CSV", lambda to, of=frame: of.write_csv(to, include_header=False)),
            ("CSV with names, quotes", "csv_with_names", "CSVWithNames", escaped.write_csv),
            ("Arrow", "arrow", "ArrowStream", lambda to, of=frame: write_arrow(of, to)),
            ("Parquet", "parquet", "Parquet", frame.write_parquet),
        ]
        for title, format, clickhouse_format, write in shapes:
            if only not in title:
                continue
            write(file)
            headers = {"format": format, "column_separator": ","}
            yield bulk.Input(
                f"{title}, {width}", file, frame.height, columns, headers, clickhouse_format
            )


def write_arrow(frame: pl.DataFrame, file: Path) -> None:
    table = frame.to_arrow()
    with pa.ipc.new_stream(str(file), table.schema) as writer:
        writer.write_table(table, max_chunksize=65_536)
