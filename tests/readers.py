"""Tables are judged by three outside readers, never by Millrace's own code."""

import json

import chdb
import polars as pl
import pyarrow as pa
from deltalake import DeltaTable


def as_frame(table):
    """Each reader has its own name for UTC."""
    return pl.from_arrow(table).with_columns(
        pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC")
    )


def with_deltalake(path):
    return as_frame(pa.table(DeltaTable(str(path)).to_pyarrow_table(engine="datafusion")))


def with_polars(path):
    return pl.scan_delta(str(path)).collect()


def with_chdb(path, where="true"):
    query = f"select * from deltaLakeLocal('{path}') where {where}"
    return as_frame(chdb.query(query, "ArrowTable"))


READERS = [with_deltalake, with_polars, with_chdb]


def column(path, name):
    """One column's values, sorted."""
    return with_polars(path)[name].sort().to_list()


def commits(path):
    """Each version's actions."""
    files = sorted((path / "_delta_log").glob("*.json"))
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def data_files(path):
    return sorted(path.glob("*.parquet"))


def agreed_rows(path):
    """The rows as a sorted list of tuples, on which all three readers must agree."""
    # ClickHouse gives wall-clock times a zone.
    on_the_wall = pl.selectors.datetime().dt.replace_time_zone(None)

    def read(reader):
        return sorted(reader(path).with_columns(on_the_wall).rows(), key=repr)

    first, *others = map(read, READERS)
    if any(other != first for other in others):
        assert read(READERS[0]) != first, "they differ, although the table has not changed"
        return agreed_rows(path)
    return first


def live_files(path):
    """The `add` actions of the latest version, a row each."""
    return pl.DataFrame(DeltaTable(str(path)).get_add_actions(flatten=True))
