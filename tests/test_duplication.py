"""Duplication between sites."""

import json
import random
import shutil
import time

import pytest
from deltalake import DeltaTable, write_deltalake
from harness import ASYNC, JSON, wait_until
from readers import agreed_rows, column, data_files, with_polars
from sites import Sites

KEYED = "(k INT, v STRING, w INT) PRIMARY KEY(k)"
BRIEF = "upkeep.retention_seconds = 1"


@pytest.fixture
def sites(tmp_path):
    with Sites(tmp_path) as sites:
        yield sites


def put(site, table="d.t", **row):
    site.must_load(table, [row], **JSON)


def rows(site, table="d.t"):
    return agreed_rows(site.table_path(table))


def frame(site, table="d.t"):
    """For maps, of which each reader has its own form."""
    return with_polars(site.table_path(table)).sort("k", "v", "p")


def noise(keys, seed=0):
    """Rows of 100 bytes that do not compress."""
    draw = random.Random(seed).randbytes
    return [{"k": key, "v": draw(100).hex()} for key in keys]


@pytest.mark.parametrize("count", [2, 3])
def test_sites_converge_through_crashes_cuts_and_lost_replies(sites, count):
    for _ in range(count):
        sites.add().sql(f"CREATE DATABASE d; CREATE TABLE d.t {KEYED}; CREATE TABLE d.log (k INT)")
    for edge in sites.mesh("d.t") + sites.mesh("d.log"):
        edge.link.round_trip_seconds = 0.01
    choose, model, appended = random.Random(count), {}, []
    for step in range(250):
        site, edge = choose.choice(sites.all), choose.choice(sites.edges)
        keys = choose.sample(range(40), 5)
        changes = [{"k": key, "v": str(step), "__op": int(choose.random() < 0.3)} for key in keys]
        site.must_load("d.t", changes, **choose.choice([ASYNC, JSON]))
        model |= {each["k"]: None if each["__op"] else each["v"] for each in changes}
        site.must_load("d.log", [{"k": step}] * 2, **ASYNC)
        appended += [step] * 2
        match choose.randrange(16):
            case 0:
                choose.choice(sites.all).restart()
            case 1:
                edge.link.cut()
            case 2 | 3:
                edge.link.replies_left = choose.randrange(3)
            case 4 | 5:
                edge.link.mend()
            case 6:
                choose.choice(sites.all).sql("OPTIMIZE TABLE d.t; OPTIMIZE TABLE d.log")
    for site in sites.all:
        site.sql("OPTIMIZE TABLE d.t; OPTIMIZE TABLE d.log")
    sites.catch_up()
    first, *others = (rows(site) for site in sites.all)
    assert all(other == first for other in others)
    assert first == sorted(((k, v, None) for k, v in model.items() if v), key=repr)
    assert all(column(site.table_path("d.log"), "k") == appended for site in sites.all)
    assert sum(sum(site.metric("dup_failed_shipping_ops")) for site in sites.all) > 0
    sent = [edge.link.bytes_sent for edge in sites.edges]
    time.sleep(1.5)
    assert [edge.link.bytes_sent for edge in sites.edges] == sent


def test_the_last_writer_wins_by_whole_rows_and_a_write_beats_what_its_site_has(sites):
    a, b = sites.add(), sites.add(clock="+1h")
    a.create("d.t", KEYED)
    put(a, k=1, v="old", w=1)
    there = sites.duplicate(a, b, "d.t")
    there.catch_up()
    back = sites.duplicate(b, a, "d.t")
    for key in (2, 3, 4):
        put(b, k=key, v="from the future", w=1)
    sites.catch_up()
    put(a, k=2, v="later", w=2)
    a.sql("DELETE FROM d.t WHERE k = 3")
    sites.catch_up()
    assert [row[:2] for row in rows(b)] == [(1, "old"), (2, "later"), (4, "from the future")]

    for edge in (there, back):
        edge.command("pause")
    b.must_load("d.t", [{"k": 1, "w": 7}], partial_update="true", columns="k, w", **JSON)
    put(b, k=4, __op=1)
    for key in (1, 4, 5):
        put(a, k=key, v="by a slower clock", w=3)
    for edge in (there, back):
        edge.command("resume")
    sites.catch_up()
    assert rows(a) == rows(b) == [(1, "old", 7), (2, "later", 2), (5, "by a slower clock", 3)]
    assert "clock is ahead" in a.log.read_text()


def test_what_has_arrived_is_not_forwarded(sites):
    a, b, c = sites.add(), sites.add(), sites.add()
    for table, definition in [("d.t", KEYED), ("d.log", "(k INT, v STRING)")]:
        a.create(table, definition)
        put(a, table, k=1, v="a")
        sites.duplicate(a, b, table).catch_up()
        put(b, table, k=2, v="b")
        b.sql(f"OPTIMIZE TABLE {table}")
        sites.duplicate(b, c, table)
        put(a, table, k=3, v="a")
        put(b, table, k=4, v="b")
        sites.catch_up()
        keys = [column(site.table_path(table), "k") for site in (a, b, c)]
        assert keys == [[1, 3], [1, 2, 3, 4], [2, 4]]


@pytest.mark.parametrize("key", ["PRIMARY KEY(k)", ""])
def test_loads_transactions_deletes_and_ddl_all_arrive_whole(sites, key):
    a, b = sites.add("log.segment_mib = 1"), sites.add()
    columns = "k INT, v STRING, p INT DEFAULT 0, m MAP<STRING, ARRAY<DOUBLE>>"
    a.create("d.t", f"({columns}) {key} PARTITION BY (p)")
    edge = sites.duplicate(a, b, "d.t")
    a.must_load("d.t", noise(range(20_000)), **JSON)
    a.transact("begin", "d.t", "x")
    for start in (20_000, 25_000):
        a.transact("load", "d.t", "x", noise(range(start, start + 5000)), **JSON)
    a.transact("commit", "d.t", "x")
    a.await_rows("d.t", 30_000)
    edge.catch_up()
    path = str(b.table_path("d.t"))
    versions = (DeltaTable(path, version) for version in range(DeltaTable(path).version() + 1))
    counts = {each.to_pyarrow_table(engine="datafusion").num_rows for each in versions}
    assert 30_000 in counts and counts <= {0, 20_000, 30_000}

    script = [
        "DELETE FROM d.t WHERE k > 50 OR k % 7 = 0",
        "ALTER TABLE d.t ADD n INT NOT NULL DEFAULT 5 AFTER k",
        "ALTER TABLE d.t RENAME COLUMN n TO nn, MODIFY k BIGINT",
        "DELETE FROM d.t WHERE k < 0 AND p = 1",
        "ALTER TABLE d.t DROP PARTITION p2",
        "ALTER TABLE d.t DROP nn; ALTER TABLE d.t ADD nn STRING",
        "ALTER TABLE d.t MODIFY m MAP<STRING, ARRAY<DOUBLE>> AFTER k",
        "ALTER TABLE d.t DROP nn; TRUNCATE d.t",
    ]
    for lags in (False, True):
        if lags:
            edge.command("pause")
        for step, statement in enumerate(script):
            a.sql(statement)
            put(a, k=-step, v="x", p=step % 3, m={"a": [1.5, None]}, unknown=step)
            if not lags or step == len(script) - 2:
                edge.command("resume")
                edge.catch_up()
                assert frame(b).equals(frame(a)), statement
    a.sql("RENAME TABLE d.t TO u")
    put(a, "d.u", k=9)
    edge.catch_up()
    assert b.sql("SHOW CREATE TABLE d.u")["Rows"] == a.sql("SHOW CREATE TABLE d.u")["Rows"]
    assert frame(b, "d.u").equals(frame(a, "d.u")) and edge.status()["copies"] == 1


def test_a_replicas_rows_and_ddl_are_shipped(pair, sites):
    sites.add().kill()
    target = sites.add()
    pair.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE bag (id INT, v INT)")
    pair.add()
    pair.catch_up()
    for table in ("t", "bag"):
        sites.duplicate(pair.node, target, f"{pair.db}.{table}")
    for statement in [
        "INSERT INTO {} VALUES (1, 1), (2, 2), (3, 3), (4, 4)",
        "INSERT INTO {0} VALUES (5, 5); UPDATE {0} SET v = 9 WHERE id > 3",
        "DELETE FROM {0} WHERE id = 1; ALTER TABLE {0} ADD w INT DEFAULT 3",
        "ALTER TABLE {0} MODIFY v VARCHAR(9); DELETE FROM {0} WHERE id = 2",
        "TRUNCATE {0}; INSERT INTO {0} VALUES (7, 'x', 1)",
    ]:
        pair.sql("; ".join(statement.format(table) for table in ("t", "bag")))
        pair.catch_up()
        sites.catch_up()
        for table in ("t", "bag"):
            assert rows(target, f"{pair.db}.{table}") == agreed_rows(pair.path(table)), statement


@pytest.mark.parametrize("key", ["PRIMARY KEY(k)", ""])
def test_the_backlog_outlives_vacuums_and_past_its_cap_becomes_a_copy(sites, key):
    a, b = sites.add(BRIEF), sites.add()
    path = a.create("d.t", f"(k INT, v STRING) {key}")
    a.must_load("d.t", noise(range(10)), **JSON)
    edge = sites.duplicate(a, b, "d.t", "--backlog-mib", 1)
    edge.catch_up()
    put(b, k=-1, v="the target's own")

    def assert_level(copies):
        edge.command("resume")
        edge.catch_up()
        assert rows(b) == sorted([(-1, "the target's own"), *rows(a)], key=repr)
        assert edge.status()["copies"] == copies
        edge.command("pause")

    edge.command("pause")
    put(a, k=10)
    a.sql("DELETE FROM d.t WHERE k = 1; OPTIMIZE TABLE d.t")
    a.restart()
    time.sleep(2)
    status = edge.status()
    assert (status["state"], status["needs_copy"]) == ("paused", False)
    assert status["backlog_bytes"] > 0 and status["lag_ms"] > 2000
    assert_level(copies=0)

    a.must_load("d.t", noise(range(100, 15_000)), **JSON)
    a.sql("DELETE FROM d.t WHERE k = 2 OR k > 110; OPTIMIZE TABLE d.t")
    assert edge.status()["needs_copy"]
    wait_until(lambda: len(data_files(path)) == 1)
    assert_level(copies=1)

    edge.command("remove")
    a.sql("DELETE FROM d.t WHERE k = 3")
    wait_until(lambda: not list(path.glob("_millrace/*.tombstones")))
    edge = sites.duplicate(a, b, "d.t")
    assert_level(copies=1)


def test_a_copy_goes_on_where_it_was_cut_and_shows_nothing_until_it_is_whole(sites):
    a, b = sites.add(), sites.add()
    path = a.create("d.t", "(k INT, v STRING)")
    a.must_load("d.t", noise(range(100_000)), **JSON)
    size, edge = sum(file.stat().st_size for file in data_files(path)), sites.link(a, b)
    edge.link.bytes_left = size * 2 // 3
    edge.command("add", "--table", "d.t", "--to", edge.link.address)
    edge.await_error("the connection to the target failed")
    assert size / 2 < edge.status()["copied_bytes"] < edge.status()["backlog_bytes"] == size
    assert b.table_status("d.t")["rows"] == 0
    for site in (a, b):
        site.restart()
    edge.link.mend()
    edge.catch_up()
    assert with_polars(b.table_path("d.t")).equals(with_polars(path))
    assert edge.link.bytes_sent < 1.3 * size
    assert not list(b.data.glob("inbox/*/*"))


def test_a_copy_of_many_small_files_ends_on_a_link_that_never_lasts_for_all_of_it(sites):
    a, b = sites.add(), sites.add()
    path = a.create("d.t", "(k INT, v STRING, p INT) PARTITION BY (p)")
    a.must_load("d.t", [{**row, "p": row["k"] % 60} for row in noise(range(12_000))], **JSON)
    size, edge = sum(file.stat().st_size for file in data_files(path)), sites.link(a, b)
    edge.link.bytes_left = size // 3
    edge.command("add", "--table", "d.t", "--to", edge.link.address, "--groups", 2)
    for _ in range(6):
        wait_until(lambda: edge.link.is_cut or edge.is_level())
        edge.command("pause")
        edge.link.bytes_left, edge.link.is_cut = size // 3, False
        edge.command("resume")
    assert b.table_status("d.t")["rows"] == 12_000


def test_another_programs_commit_and_a_lost_target_table_mean_a_copy(sites):
    a, b = sites.add(), sites.add()
    path = a.create("d.t", "(k INT)")
    edge = sites.duplicate(a, b, "d.t")
    put(a, k=1)
    write_deltalake(path, with_polars(path).to_arrow(), mode="append")
    put(a, k=2)
    edge.catch_up()
    assert rows(b) == [(1,), (1,), (2,)]
    b.sql("DROP TABLE d.t")
    put(a, k=3)
    edge.catch_up()
    assert rows(b) == rows(a)


def test_neither_a_new_source_nor_an_old_backup_wipes_the_target(sites):
    a, b = sites.add(), sites.add()
    a.create("d.t", KEYED)
    edge = sites.duplicate(a, b, "d.t")
    edge.catch_up()
    a.stop()
    shutil.copytree(a.data, a.folder / "backup")
    put(a.restart(), k=1)
    edge.catch_up()
    a.stop()
    shutil.rmtree(a.data)
    (a.folder / "backup").rename(a.data)
    a.restart()
    for key in range(2, 6):
        put(a, k=key)
        edge.command("resume")
        edge.await_error("the target has changes that this table lacks")
    assert "has the duplication e0; remove that first" in a.try_sql("DROP DATABASE d")["Message"]
    edge.command("remove")
    a.sql(f"DROP TABLE d.t; CREATE TABLE d.t {KEYED}")
    put(a, k=9)
    sites.duplicate(a, b, "d.t").catch_up()
    assert column(b.table_path("d.t"), "k") == [1, 9]


def test_a_refusal_is_shown_and_nothing_is_skipped(sites, tmp_path):
    a, b = sites.add(), sites.add("key_index_mib = 0")
    a.create("d.t", KEYED)
    b.create("d.t", "(k INT, v STRING) PRIMARY KEY(v)")
    edge, target = sites.link(a, b), f"127.0.0.1:{b.native_port}"
    (tmp_path / "password").write_text("s3cret\n")
    for options, cause in [
        (["--to", f"127.0.0.1:{a.native_port}"], "both sites have the cluster id 1"),
        (["--to", target], "its table d.t cannot follow this one"),
        (["--to", target, "--password-file", tmp_path / "password"], "the target refuses"),
        (["--to", target, "--tls"], "TLS failed"),
        (["--to", f"127.0.0.1:{b.port}"], "native port"),
        (["--to", f"http://{target}"], "HOST:PORT"),
    ]:
        refused = edge.run("add", "--table", "d.t", *options)
        assert refused.returncode and cause in refused.stderr and "s3cret" not in refused.stderr
    b.sql("DROP TABLE d.t")
    put(a, k=1)
    edge = sites.duplicate(a, b, "d.t")
    edge.await_error("raise key_index_mib")
    # Each new try at the copy is refused too, and is no reason to call off an alert.
    assert all(a.metric("dup_retrying") == [1] for _ in range(200))
    assert "raise key_index_mib" in edge.command("status")
    assert a.metric("dup_retrying") == [1] and a.metric("dup_backlog_bytes")[0] > 0
    time.sleep(1)
    assert 0 < sum(a.metric("dup_failed_shipping_ops")) < 10, "retries back off"
    b.config = b.config.replace("key_index_mib = 0", "")
    b.restart()
    edge.catch_up()
    assert rows(b) == [(1, None, None)]
    status = json.loads(edge.command("status", "--json"))
    assert a.metric("dup_shipped_ops") == [shard["shipped_ops"] for shard in status["shards"]]
    assert len(status["shards"]) == a.shards and sum(a.metric("dup_shipped_bytes_total")) > 0
    assert (a.data / "duplications/e0").stat().st_mode & 0o077 == 0


def test_tls(sites, identity):
    _, certificate = identity
    a, b = sites.add(), sites.add("connections.idle_seconds = 1\n", identity=identity)
    a.create("d.t", KEYED)
    a.must_load("d.t", noise(range(30_000)), **JSON)
    untrusted = sites.link(a, b)
    refused = untrusted.run("add", "--table", "d.t", "--to", untrusted.link.address, "--tls")
    assert "UnknownIssuer" in refused.stderr
    refused = untrusted.run("add", "--table", "d.t", "--to", untrusted.link.address)
    assert "only TLS" in refused.stderr
    edge = sites.duplicate(a, b, "d.t", "--tls-ca", certificate)
    edge.catch_up()
    # That the target closes idle connections is no failure.
    wait_until(lambda: sum(b.metric("connections")) == 1)
    put(a, k=-1)
    edge.catch_up()
    assert rows(b) == rows(a) and edge.status()["last_error"] is None


def test_no_change_of_names_or_ids_mixes_or_doubles_rows(sites):
    a, b = sites.add(), sites.add()
    a.create("d.t", "(k INT)")
    put(a, k=1)
    edge = sites.duplicate(a, b, "d.t")
    edge.catch_up()
    edge.command("pause")
    a.sql("RENAME TABLE d.t TO old; CREATE TABLE d.t (k INT)")
    add = ["dup", "add", "new", "--table", "d.t", "--to", edge.link.address]
    assert "has yet to rename the target's d.t" in a.run(*add).stderr
    edge.command("resume")
    edge.catch_up()
    assert not a.run(*add).stderr
    a.config = a.config.replace("cluster_id = 1", "cluster_id = 7")
    a.restart()
    edge.await_error("from when the cluster id was 1")
    assert (rows(b, "d.old"), b.table_status("d.t")["rows"]) == ([(1,)], 0)


def test_expiry_is_shipped_from_a_table_at_rest(sites):
    a, b = sites.add(BRIEF), sites.add()
    a.create("d.t", "(day DATE) PARTITION BY (day)")
    edge = sites.duplicate(a, b, "d.t")
    for day in (1, 2):
        put(a, day=f"2020-01-0{day}")
    edge.catch_up()
    a.sql("ALTER TABLE d.t SET ('partition_live_number' = '1')")
    wait_until(lambda: b.table_status("d.t")["rows"] == 1)
    assert rows(b) == rows(a)


def test_a_long_backlog_of_updates_needs_room_only_for_its_keys(sites):
    a, b = sites.add(), sites.add("key_index_mib = 1")
    a.create("d.t", KEYED)
    edge = sites.duplicate(a, b, "d.t")
    edge.catch_up()
    edge.command("pause")
    for round in range(8):
        a.must_load("d.t", [{"k": key, "w": round} for key in range(5000)], **JSON)
    edge.command("resume")
    edge.catch_up()
    assert column(b.table_path("d.t"), "w") == [7] * 5000


def test_a_backlog_of_small_commits_goes_in_a_few_shipments(sites):
    a, b = sites.add(), sites.add()
    a.create("d.t", f"{KEYED} PROPERTIES ('commit_interval_ms' = '0')")
    edge = sites.duplicate(a, b, "d.t")
    edge.catch_up()
    edge.command("pause")
    draw, before = random.Random(1), DeltaTable(b.table_path("d.t")).version()
    for commit in range(200):
        keys = draw.sample(range(30_000), 500)
        changes = [{"k": key, "v": draw.randbytes(90).hex(), "w": commit} for key in keys]
        a.must_load("d.t", changes, **JSON)
        if commit % 50 == 25:
            a.sql(f"DELETE FROM d.t WHERE w = {commit - 1}")
    edge.command("resume")
    edge.catch_up()
    assert rows(b) == rows(a)
    history = DeltaTable(b.table_path("d.t")).history()
    merges = [each for each in history if each["version"] > before and each["operation"] == "MERGE"]
    assert 2 <= len(merges) <= 4
    assert sum(shard["shipped_ops"] for shard in edge.status()["shards"]) < 60
