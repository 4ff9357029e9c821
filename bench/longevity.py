"""A table after very many commits."""

import http.client
import json
import random
import time
from contextlib import closing
from statistics import median

import polars as pl
import servers
from figures import Figures

TENTHS = 10
PROPERTIES = "PROPERTIES ('commit_interval_ms' = '0', 'retention_seconds' = '5')"


def measure(figures: Figures, commits: int, is_keyed: bool) -> None:
    """Each commit has one row. In a keyed table, every other one replaces an earlier row."""
    title, key = ("Keyed", "PRIMARY KEY(id)") if is_keyed else ("Append", "")
    draw, ids = random.Random(1).randrange, set()
    with (
        servers.millrace() as server,
        closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection,
    ):
        columns = "(id BIGINT, note STRING)"
        servers.sql(server, f"CREATE DATABASE d; CREATE TABLE d.t {columns} {key} {PROPERTIES}")
        [path], most_files = server.folder.glob("*/tables/d/t"), 0
        for tenth in range(TENTHS):
            times = []
            for commit in range(tenth * commits // TENTHS, (tenth + 1) * commits // TENTHS):
                ids.add(id := draw(commit) // 2 * 2 if is_keyed and commit % 2 else commit)
                started = time.perf_counter()
                connection.request("PUT", "/api/d/t/_stream_load", f"{id}\t{commit}", servers.AUTH)
                if (reply := json.loads(connection.getresponse().read()))["Status"] != "Success":
                    raise RuntimeError(reply)
                times.append(time.perf_counter() - started)
                if commit % 499 == 0:
                    most_files = max(most_files, servers.status(server)["tables"][0]["files"])
            if tenth in (1, TENTHS - 1):
                when = f"{title}, {'second' if tenth == 1 else 'last'} tenth"
                figures.add(f"{when}, ms until visible", "Millrace", 1000 * median(times))
                figures.add(f"{when}, resident MiB", "Millrace", servers.memory_mib(server.pid))
                figures.add(f"{when}, files in the folder", "Millrace", len(list(path.rglob("*"))))
        started = time.perf_counter()
        found = pl.scan_delta(str(path)).collect()
        figures.add(
            f"{title}, seconds to read in Polars", "Millrace", time.perf_counter() - started
        )
        figures.add(
            f"{title}, live files", "Millrace", servers.status(server)["tables"][0]["files"]
        )
        figures.add(f"{title}, most live files", "Millrace", most_files)
        if sorted(found["id"]) != sorted(ids):
            raise RuntimeError("the table has other rows")
