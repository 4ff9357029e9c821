"""Random writes, transactions, rescales, DDL, compaction and crashes, against a plain map."""

import contextlib
import http.client
import itertools
import os
import random
import threading
from dataclasses import dataclass

import pytest
from harness import ASYNC, JSON, SYNC, json_lines
from readers import agreed_rows

SEEDS = range(int(os.environ.get("MODEL_SEEDS", "4")))
STEPS = 250
# Loads of a few hundred kilobytes are then staged, and old files go while the test runs.
CONFIG = "log.segment_mib = 1\nupkeep.retention_seconds = 3\nbatch.interval_ms = 5"
LAYOUTS = ["PRIMARY KEY(k, s)", "UNIQUE KEY(k, s) PARTITION BY part", "", "PARTITION BY part"]
WIDER = {"SMALLINT": "INT", "INT": "BIGINT", "BIGINT": "BIGINT"}


@dataclass(eq=False)
class Column:
    name: str
    type: str
    default: int | None = None


@dataclass
class Write:
    """Its rows are maps from the columns that it names, or None for a delete."""

    rows: list[tuple[tuple, dict | None]]
    is_partial: bool
    condition: Column | None


class Model:
    def __init__(self, node, seed, renames_table=True):
        self.renames_table = renames_table
        self.node, self.random, self.numbers = node, random.Random(seed), itertools.count()
        layout = LAYOUTS[seed % len(LAYOUTS)]
        self.is_keyed, self.is_partitioned = "KEY" in layout, "PARTITION" in layout
        self.table, self.rows, self.transactions = "db.t", {}, {}
        self.part = Column("part", "INT", 0)
        self.columns = [self.part, Column("a", "SMALLINT"), Column("b", "SMALLINT", 7)]
        columns = ", ".join(map(self.definition, self.columns))
        node.start(2, CONFIG).create(self.table, f"(k INT, s STRING, {columns}) {layout}")

    def definition(self, column):
        default = "NULL" if column.default is None else column.default
        return f"{column.name} {column.type} DEFAULT {default}"

    def new_name(self):
        return f"n{next(self.numbers)}"

    def apply(self, write):
        def rank(row):
            value = row.get(write.condition, write.condition.default)
            return -1 if value is None else value

        for key, sent in write.rows:
            place = (key, None if self.is_keyed else next(self.numbers))
            if sent is None:
                self.rows.pop(place, None)
            elif (stored := self.rows.get(place)) is None:
                self.rows[place] = sent
            elif write.condition not in self.columns or rank(sent) >= rank(stored):
                self.rows[place] = {**stored, **sent} if write.is_partial else sent

    def make_write(self):
        """Returns it with its body and headers."""
        rng, count = self.random, self.random.choice([1, 1, 5, 5, 40, 40, 300, 9000])
        columns = rng.sample(self.columns, rng.randint(1, len(self.columns)))
        write = Write([], self.is_keyed and rng.random() < 0.4, None)
        headers = {"columns": ", ".join(["k", "s", *(column.name for column in columns)])}
        if write.is_partial:
            headers["partial_update"] = "true"
        if self.is_keyed and rng.random() < 0.3:
            write.condition = rng.choice(columns)
            headers["merge_condition"] = write.condition.name
        records = []
        for _ in range(count):
            key = (rng.randrange(max(count, 30)), rng.choice(["", "a key that takes some room"]))
            sent = {column: rng.choice([None, 0, 1, 2, 3]) for column in columns}
            is_delete = self.is_keyed and rng.random() < 0.15
            write.rows.append((key, None if is_delete else sent))
            values = {"__op": 1} if is_delete else {each.name: sent[each] for each in columns}
            records.append({"k": key[0], "s": key[1], **values})
        return write, json_lines(records), headers

    def crash_during(self, request):
        def attempt():
            with contextlib.suppress(OSError, http.client.HTTPException):
                request()

        (thread := threading.Thread(target=attempt)).start()
        thread.join(self.random.random() / 100)
        self.node.kill()
        thread.join()
        self.node.start(self.random.randint(1, 3), CONFIG)

    def load(self):
        write, body, headers = self.make_write()
        headers |= {"label": self.new_name(), **self.random.choice([ASYNC, ASYNC, SYNC])}
        if self.random.random() < 0.06:
            self.crash_during(lambda: self.node.load(self.table, body, **headers))
        elif self.random.random() < 0.5:
            del headers["label"]
        self.node.must_load(self.table, body, **headers)
        self.apply(write)

    def transact(self):
        if len(self.transactions) < 3:
            self.node.transact("begin", self.table, label := self.new_name())
            self.transactions[label] = {"writes": [], "is_prepared": False}
        label, state = self.random.choice(list(self.transactions.items()))
        step = self.random.choice(["load"] * 4 + ["prepare", "commit", "commit", "rollback"])
        if not state["writes"] or (step == "load" and not state["is_prepared"]):
            write, body, headers = self.make_write()
            self.node.transact("load", self.table, label, body, **JSON, **headers)
            state["writes"].append(write)
        elif step != "load":
            self.node.transact(step, self.table, label)
            state["is_prepared"] = True
            if step != "prepare":
                del self.transactions[label]
            for write in state["writes"] * (step == "commit"):
                self.apply(write)

    def alter(self):
        column, kind = self.random.choice(self.columns), self.random.randrange(5)
        if kind == 0:
            self.columns.append(Column(self.new_name(), "SMALLINT", self.random.choice([None, 2])))
            clause = f"ADD COLUMN {self.definition(self.columns[-1])}"
        elif kind == 1 and column is not self.part:
            self.columns.remove(column)
            clause = f"DROP COLUMN {column.name}"
        elif kind == 2:
            column.type = WIDER[column.type]
            clause = f"MODIFY COLUMN {column.name} {column.type}"
        elif kind == 3 and self.renames_table:
            self.node.sql(f"ALTER TABLE {self.table} RENAME {(name := self.new_name())}")
            self.table = f"db.{name}"
            return
        else:
            former, column.name = column.name, self.new_name()
            clause = f"RENAME COLUMN {former} TO {column.name}"
        self.node.sql(f"ALTER TABLE {self.table} {clause}")

    def delete(self):
        column, value = self.random.choice(self.columns), self.random.randrange(4)
        statement = f"DELETE FROM {self.table} WHERE {column.name} = {value}"
        if column is self.part and self.is_partitioned:
            statement = f"ALTER TABLE {self.table} DROP PARTITION IF EXISTS p{value}"
        kept = {
            at: row for at, row in self.rows.items() if row.get(column, column.default) != value
        }
        if self.random.random() < 0.1:
            statement, kept = f"TRUNCATE TABLE {self.table}", {}
        assert self.node.sql(statement)["Rows"] == [[str(len(self.rows) - len(kept))]]
        self.rows = kept

    def rescale(self):
        count = self.random.choice([1, 2, 7, "AUTO"])
        self.node.sql(f"ALTER TABLE {self.table} DISTRIBUTED BY HASH(k) BUCKETS {count}")

    def optimize(self):
        statement = f"OPTIMIZE TABLE {self.table}"
        if self.random.random() < 0.3:
            self.crash_during(lambda: self.node.try_sql(statement))
        else:
            self.node.sql(statement)

    def check(self):
        self.node.must_load(self.table, "")
        self.node.stop()
        expected = [
            (*key, *(row.get(column, column.default) for column in self.columns))
            for (key, _), row in self.rows.items()
        ]
        assert agreed_rows(self.node.table_path(self.table)) == sorted(expected, key=repr)
        self.node.start(self.random.randint(1, 3), CONFIG)

    def run(self, steps):
        actions = [self.load, self.transact, self.alter, self.delete, self.rescale, self.optimize]
        for step in range(1, steps + 1):
            self.random.choices(actions, [50, 30, 8, 4, 4, 3])[0]()
            if step % 50 == 0:
                self.check()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_matches_its_model(unstarted, seed):
    Model(unstarted, seed).run(STEPS)
