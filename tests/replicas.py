"""A database on a primary, a node that replicates it, and how the two are compared."""

import itertools
import json
import os
import re
from datetime import date
from decimal import Decimal

import pyarrow as pa
from deltalake import DeltaTable
from harness import wait_until
from primary import PASSWORD
from pymysql.constants import CLIENT

NUMBERS = itertools.count()
DAYS_IN_400_YEARS = 146_097


def clock(text):
    hours, minutes, seconds = text.lstrip("-").split(":")
    micros = int((int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)) * 10**6)
    return -micros if text.startswith("-") else micros


def days(text):
    """None for what is no date. Python has no year 0, but the calendar repeats."""
    year, month, day = map(int, text[:10].split("-"))
    try:
        since_epoch = (date(year or 400, month, day) - date(1970, 1, 1)).days
    except ValueError:
        return None
    return since_epoch - (0 if year else DAYS_IN_400_YEARS)


def micros(text):
    return None if days(text) is None else days(text) * 86_400 * 10**6 + clock(text[11:])


# By type: what to select, and how to read it. As text, a float would be rounded.
AS_TEXT = "CAST({} AS CHAR)"
READINGS = {
    "float": ("{} + 0e0", float),
    "double": ("{} + 0e0", float),
    "bit": ("{} + 0", int),
    "year": ("{} + 0", int),
    "date": (AS_TEXT, days),
    "datetime": (AS_TEXT, micros),
    "timestamp": (AS_TEXT, micros),
    "time": (AS_TEXT, clock),
}


def comparable(rows):
    def cell(value):
        is_exact = isinstance(value, int | Decimal)
        return f"{Decimal(value):f}" if is_exact else value + 0.0 if type(value) is float else value

    return sorted((tuple(map(cell, row)) for row in rows), key=repr)


class Pair:
    def __init__(self, primary, node):
        self.primary, self.node, self.db = primary, node, f"db{next(NUMBERS)}"
        self.connection = None

    def __enter__(self):
        self.connection = self.primary.connect()
        self.sql(f"CREATE DATABASE {self.db} CHARACTER SET utf8mb4")
        self.reconnect()
        self.sql("CREATE TABLE marks (id INT PRIMARY KEY)")
        return self

    def __exit__(self, *_):
        self.connection.close()

    def connect(self):
        options = {"init_command": "SET time_zone = '+00:00'", "database": self.db}
        return self.primary.connect(client_flag=CLIENT.MULTI_STATEMENTS, **options)

    def reconnect(self):
        self.connection.close()
        self.connection = self.connect()

    def sql(self, text, arguments=None, connection=None):
        """The rows of the first statement."""
        with (connection or self.connection).cursor() as cursor:
            cursor.execute(text, arguments)
            return cursor.fetchall()

    def run(self, action, *arguments):
        environment = {**os.environ, "MILLRACE_SOURCE_PASSWORD": PASSWORD}
        return self.node.run("replica", action, "r", *arguments, env=environment)

    def command(self, action, *arguments):
        outcome = self.run(action, *arguments)
        assert outcome.returncode == 0, outcome.stderr
        return outcome.stdout

    def source(self, user="reader"):
        return ["--source", f"mysql://{user}@127.0.0.1:{self.primary.port}"]

    def add(self, *options):
        self.command("add", *self.source(), "--database", self.db, "--batch-ms", 20, *options)

    def status(self):
        return self.node.get("/api/status")["replicas"][0]

    def await_halt(self):
        return wait_until(lambda: (now := self.status())["state"] == "halted" and now)["last_error"]

    def copies(self):
        """The tables whose copy this run of the node has ordered, in order."""
        return re.findall(rf"from the source table={self.db}\.(\S+)", self.node.log.read_text())

    def snapshot(self):
        response, reply = self.node.request("GET", f"/api/{self.db}/snapshot")
        assert response.status in (200, 503), reply
        return json.loads(reply).get("tables")

    def path(self, table):
        return self.node.table_path(f"{self.db}.{table}")

    def stored(self, table, version=None):
        found = DeltaTable(str(self.path(table)), version=version)
        return pa.table(found.to_pyarrow_table(engine="datafusion"))

    def catch_up(self):
        """The tables of a snapshot that has all that was written so far."""
        mark = next(NUMBERS)
        self.sql(f"INSERT INTO marks VALUES ({mark})")

        def has_mark():
            assert (status := self.status())["state"] != "halted", status["last_error"]
            tables = self.snapshot()
            marks = tables and self.stored("marks", tables["marks"])["id"].to_pylist()
            return tables and mark in marks and tables

        return wait_until(has_mark)

    def await_tables(self, names):
        wait_until(lambda: set(self.snapshot() or []) == names)

    def on_primary(self, table):
        columns = [each[:2] for each in self.sql(f"SHOW COLUMNS FROM `{table}`")]
        plain = ("{}", lambda value: value)
        readings = {name: READINGS.get(re.match(r"\w+", type)[0], plain) for name, type in columns}
        selected = (text.format(f"`{name}`") for name, (text, _) in readings.items())
        rows = (
            [
                None if value is None else read(value)
                for (_, read), value in zip(readings.values(), row, strict=True)
            ]
            for row in self.sql(f"SELECT {', '.join(selected)} FROM `{table}`")
        )
        return list(readings), comparable(rows)

    def on_replica(self, table):
        def values(column):
            if pa.types.is_temporal(column.type):
                column = column.cast(f"int{column.type.bit_width}")
            return column.to_pylist()

        stored = self.stored(table)
        return stored.column_names, comparable(zip(*map(values, stored.columns), strict=True))

    def assert_equal(self):
        """The replica catches up, and then has the primary's tables, columns and rows."""
        tables = set(self.catch_up())
        assert tables == {name for name, type in self.sql("SHOW FULL TABLES") if type != "VIEW"}
        for table in tables - {"marks"}:
            names, found = self.on_replica(table)
            expected_names, expected = self.on_primary(table)
            assert (names, len(found)) == (expected_names, len(expected)), table
            for row, expected_row in zip(found, expected, strict=True):
                cells = zip(names, row, expected_row, strict=True)
                differences = [each for each in cells if each[1] != each[2]]
                assert not differences, f"{table}: {differences!s:.2000}"
