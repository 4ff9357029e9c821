"""Tables are judged by three outside readers, never by Millrace's own code."""

import json

import chdb
import polars as pl
import pyarrow as pa
from deltalake import DeltaTable


def with_deltalake(path):
    return pl.from_arrow(pa.table(DeltaTable(str(path)).to_pyarrow_table(engine="datafusion")))


def with_polars(path):
    return pl.scan_delta(str(path)).collect()


def with_chdb(path, where="true"):
    query = f"select * from deltaLakeLocal('{path}') where {where}"
    return pl.from_arrow(chdb.query(query, "ArrowTable"))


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
