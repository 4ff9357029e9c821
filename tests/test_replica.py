"""Replicas: transactions, crashes, copies, and what an operator sees."""

import contextlib
import http.client
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest
from harness import wait_until
from primary import PASSWORD, Primary
from readers import agreed_rows, commits
from replicas import Pair

KEYED = "CREATE TABLE t (id INT PRIMARY KEY, v INT)"


def numbers(count):
    """A query with so many rows, of `n` from 0."""
    digits = "(" + " UNION ".join(f"SELECT {digit} AS d" for digit in range(10)) + ")"
    places = range(len(str(count - 1)))
    total = " + ".join(f"d{place}.d * {10**place}" for place in places)
    tables = ", ".join(f"{digits} d{place}" for place in places)
    return f"(SELECT {total} AS n FROM {tables} HAVING n < {count}) AS numbers"


def test_every_snapshot_has_the_same_total_through_crashes(pair):
    pair.sql("CREATE TABLE a (id INT PRIMARY KEY, v INT); CREATE TABLE b (id INT, v INT, KEY (id))")
    for table in "ab":
        pair.sql(f"INSERT INTO {table} SELECT n, 100 FROM {numbers(300)}")
    done = threading.Event()

    def transfer(seed):
        draw = random.Random(seed).randrange
        while not done.wait(0.05):
            with contextlib.suppress(pymysql.Error), pair.connect() as connection:
                while not done.wait(0.004):
                    amount = draw(-50, 50)
                    debit = f"UPDATE a SET v = v - {amount} WHERE id = {draw(300)}"
                    credit = f"UPDATE b SET v = v + {amount} WHERE id = {draw(300)}"
                    pair.sql(f"BEGIN; {debit}; {credit}; COMMIT", connection=connection)

    def check_snapshots():
        seen = set()
        while not done.wait(0.01):
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                if (tables := pair.snapshot()) and (tables["a"], tables["b"]) not in seen:
                    seen.add((tables["a"], tables["b"]))
                    values = [pair.stored(table, tables[table])["v"].to_pylist() for table in "ab"]
                    assert (list(map(len, values)), sum(map(sum, values))) == ([300, 300], 60_000)
        return seen

    moments = random.Random(1)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(transfer, seed) for seed in range(3)]
        try:
            pair.add("--copy-rows-per-second", 300)
            jobs.append(pool.submit(check_snapshots))
            for round in range(12):
                time.sleep(moments.uniform(0.1, 0.6))
                if round in (4, 8):
                    pair.primary.stop() if round == 4 else pair.primary.kill()
                    pair.primary.start()
                    pair.reconnect()
                else:
                    pair.node.kill()
                    pair.node.start(shards=1 + round % 3)
                if round >= 2:
                    pair.catch_up()
                if round == 6:
                    pair.command("copy", f"{pair.db}.a")
        finally:
            done.set()
        *_, seen = [job.result() for job in jobs]
    assert len(seen) > 10
    pair.assert_equal()


def test_key_updates_duplicates_savepoints_and_compression(pair):
    # With GTIDs, MySQL allows no such table in a transaction.
    engine = "InnoDB" if pair.primary.set_up == "mysql-gtid" else "MyISAM"
    pair.sql(f"""
        {KEYED}; CREATE TABLE bag (a INT, b TEXT);
        CREATE TABLE old (id INT PRIMARY KEY) ENGINE = {engine};
        CREATE TABLE u (a BINARY(4) NOT NULL, b VARCHAR(9) NOT NULL, c TEXT, UNIQUE (b, a));
        INSERT INTO t VALUES (1, 1), (2, 2), (3, 3);
        INSERT INTO u VALUES ('a', 'k', ''), ('b', 'k', '');
        INSERT INTO bag VALUES (1, NULL), (1, NULL), (1, NULL), (2, 'x')""")
    pair.add()
    pair.catch_up()
    compression = "binlog_transaction_compression"
    compression = "GLOBAL log_bin_compress" if pair.primary.is_mariadb else compression
    pair.sql(f"""
        UPDATE t SET id = id + 1 ORDER BY id DESC; UPDATE t SET id = -id; UPDATE t SET id = 6 + id;
        UPDATE u SET b = 'K' WHERE a = x'61000000'; DELETE FROM u WHERE a = x'62000000';
        DELETE FROM bag WHERE a = 1 LIMIT 1; UPDATE bag SET a = 2, b = 'x' WHERE a = 1 LIMIT 1;
        BEGIN; INSERT INTO t VALUES (10, 0); SAVEPOINT s; INSERT INTO t VALUES (11, 0);
        INSERT INTO old VALUES (1); SAVEPOINT later; INSERT INTO bag VALUES (9, '9');
        ROLLBACK TO S; INSERT INTO t VALUES (12, 0); COMMIT;
        BEGIN; INSERT INTO t VALUES (13, 0); INSERT INTO old VALUES (2); ROLLBACK;
        SET {compression} = ON; INSERT INTO bag SELECT n % 3, REPEAT('z', 500) FROM {numbers(100)};
        UPDATE bag SET a = 7 WHERE a = 2; DELETE FROM bag WHERE a = 0 LIMIT 5;
        ALTER TABLE t ADD w INT COMMENT '{"c" * 500}'; SET {compression} = OFF;
        FLUSH BINARY LOGS""")
    if pair.primary.set_up == "mysql-gtid":
        pair.sql("SET gtid_next = 'AUTOMATIC:night'; DELETE FROM t WHERE id = 2")
    pair.assert_equal()
    pair.command("resume")
    pair.assert_equal()
    assert (len(pair.copies()), len(agreed_rows(pair.path("bag")))) == (5, 98)


def test_xa_rows_wait_for_their_verdict_through_a_crash(pair):
    def prepare(id):
        with pair.connect() as own:
            steps = f"XA START 'x{id}'; INSERT INTO t VALUES ({id}, 0); XA END 'x{id}'"
            pair.sql(f"{steps}; XA PREPARE 'x{id}'", connection=own)

    pair.sql(KEYED)
    prepare(1)
    pair.sql("FLUSH BINARY LOGS")
    pair.add()
    pair.assert_equal()
    prepare(2)
    prepare(3)
    pair.sql("XA START 'y'; INSERT INTO t VALUES (4, 0); XA END 'y'; XA COMMIT 'y' ONE PHASE")
    pair.assert_equal()
    pair.node.kill()
    pair.node.start()
    pair.sql("XA COMMIT 'x2'; XA ROLLBACK 'x3'")
    pair.assert_equal()
    assert not pair.copies()
    pair.sql("XA COMMIT 'x1'")
    pair.assert_equal()
    assert agreed_rows(pair.path("t")) == [(1, 0), (2, 0), (4, 0)]

    before, ids = len(pair.copies()), itertools.count(5)
    prepare(5)
    pair.catch_up()
    pair.command("copy", f"{pair.db}.t")

    def is_copied_while_one_is_always_prepared():
        id = next(ids)
        prepare(id + 1)
        pair.sql(f"XA COMMIT 'x{id}'")
        return pair.status()["state"] == "following"

    wait_until(is_copied_while_one_is_always_prepared)
    pair.sql(f"XA COMMIT 'x{next(ids)}'")
    pair.assert_equal()
    assert len(pair.copies()) == before


def test_a_cascade_leaves_no_wrong_row(pair):
    child = "(id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES"
    pair.sql(f"""
        {KEYED}; CREATE TABLE child {child} t (id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE grandchild {child} child (id) ON DELETE SET NULL);
        CREATE TABLE strict {child} t (id)); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3);
        INSERT INTO child SELECT * FROM t; INSERT INTO grandchild SELECT * FROM t""")
    pair.add()
    pair.assert_equal()
    for statement, copied in [
        (f"UPDATE t SET v = 9; {KEYED.replace('TABLE', 'TABLE IF NOT EXISTS')}", []),
        ("UPDATE t SET id = 7 WHERE id = 1", ["child"]),
        ("DELETE FROM t WHERE id = 2", ["child", "grandchild"]),
        ("SET foreign_key_checks = 0; DELETE FROM t WHERE id = 3", []),
    ]:
        before = len(pair.copies())
        pair.sql(statement)
        pair.assert_equal()
        assert sorted(pair.copies()[before:]) == copied, statement


def test_a_huge_transaction_spills_and_is_one_version(pair):
    pair.sql("CREATE TABLE t (id INT PRIMARY KEY, v MEDIUMTEXT)")
    pair.add()
    pair.catch_up()
    memory = pair.node.peak_memory_mib()
    if not pair.primary.is_mariadb:
        pair.sql("SET binlog_transaction_compression = ON")
    pair.sql(f"INSERT INTO t SELECT n, CONCAT(n, REPEAT('x', 100000)) FROM {numbers(2500)}")
    pair.catch_up()
    assert pair.node.table_status(f"{pair.db}.t")["rows"] == 2500
    assert sum(any("add" in action for action in each) for each in commits(pair.path("t"))) == 1
    assert pair.node.peak_memory_mib() - memory < 180, "the transaction has 250 MB"
    pair.sql("DROP TABLE t; FLUSH BINARY LOGS")


def test_a_throttled_copy_goes_on_after_a_crash(pair):
    pair.sql(f"""
        CREATE TABLE t (a VARCHAR(9), b DECIMAL(30,1), c DATETIME, PRIMARY KEY (a, b, c));
        INSERT INTO t SELECT ELT(1 + n % 3, 'B', 'é', 'z\\''), {10**25} + n DIV 8,
        '2024-01-01' + INTERVAL n % 8 DAY FROM {numbers(1000)}""")
    pair.add("--copy-rows-per-second", 250)
    copy = wait_until(lambda: [each for each in pair.status()["copies"] if each["rows"] > 500])
    assert (copy[0]["table"], pair.snapshot()) == (f"{pair.db}.t", None)
    assert " of about " in pair.command("status")
    pair.node.kill()
    pair.sql(f"DELETE FROM t WHERE b = {10**25 + 3}; UPDATE t SET a = '0' WHERE b = {10**25 + 9}")
    pair.node.start()
    pair.assert_equal()
    assert 0 < pair.status()["rows_copied"] <= 500


def test_a_purged_log_means_a_new_copy(pair):
    pair.sql(KEYED)
    pair.add()
    pair.catch_up()
    pair.command("pause")
    pair.sql("INSERT INTO t VALUES (1, 1); FLUSH BINARY LOGS")

    def purge():
        pair.sql(f"PURGE BINARY LOGS TO '{pair.sql('SHOW BINARY LOGS')[-1][0]}'")
        return len(pair.sql("SHOW BINARY LOGS")) == 1

    wait_until(purge)
    pair.command("resume")
    pair.assert_equal()
    assert "has been purged" in pair.node.log.read_text()


@pytest.mark.parametrize("setting", ["binlog_format = STATEMENT", "binlog_row_image = MINIMAL"])
def test_what_the_log_cannot_tell_halts_at_the_last_good_position(pair, setting):
    pair.sql(KEYED)
    pair.add()
    pair.catch_up()
    pair.command("pause")
    pair.sql(f"INSERT INTO t VALUES (1, 1); SET {setting}; UPDATE t SET v = 2")
    pair.reconnect()
    pair.sql("INSERT INTO t VALUES (2, 2)")
    for _ in range(2):
        pair.command("resume")
        assert f"set {setting.split()[0]} = " in pair.await_halt()
        assert agreed_rows(pair.path("t")) == [(1, 1)]
    assert pair.node.metric("replica_halted") == [1]
    pair.command("copy")
    pair.assert_equal()


def test_a_copy_that_cannot_be_made_halts_on_a_busy_source(pair):
    pair.sql(f"{KEYED}; SET sql_mode = ''; CREATE TABLE z (day DATE PRIMARY KEY)")
    pair.sql("INSERT INTO t VALUES (1, 1); INSERT INTO z VALUES (0)")
    pair.add()

    def has_halted():
        pair.sql("; ".join(["UPDATE t SET v = v + 1"] * 20))
        return pair.status()["state"] == "halted"

    wait_until(has_halted)
    assert "day is in the key" in pair.await_halt()


def test_patterns_names_and_writes(pair):
    node, table = pair.node, f"{pair.db}.t"
    pair.sql("""
        CREATE TABLE t (id INT PRIMARY KEY, v INT, card TEXT); CREATE TABLE tmp_1 (id INT);
        CREATE TABLE `../a``b` (`x y` INT PRIMARY KEY, z INT);
        INSERT INTO `../a``b` VALUES (1, 2)""")
    pair.add("--exclude", "tmp_*", "--exclude-columns", "*.CARD*", "--include-columns", "*a`b.x y")
    pair.sql("INSERT INTO t VALUES (1, 2, 'secret')")
    assert set(pair.catch_up()) == {"marks", "t", "___a_b"}
    pair.sql("ALTER TABLE t ADD card2 INT FIRST; INSERT INTO t VALUES (0, 2, 3, '')")
    pair.catch_up()
    assert agreed_rows(pair.path("t")) == [(1, 2), (2, 3)]
    assert agreed_rows(pair.path("___a_b")) == [(1,)]

    refusals = [node.load(table, "5\t5")["Message"], str(node.ingest(table, [{"id": 5}])[1])]
    for statement in ["DROP TABLE {}", "TRUNCATE TABLE {}", "ALTER TABLE {} ADD COLUMN c INT"]:
        refusals.append(node.try_sql(statement.format(table))["Message"])
    refusals.append(node.try_sql(f"DROP DATABASE {pair.db}")["Message"])
    assert all("belongs to the replica r" in refusal for refusal in refusals), refusals
    node.sql(f"OPTIMIZE TABLE {table}; ALTER TABLE {table} SET ('retention_seconds' = '7200')")

    pair.command("pause")
    node.stop()
    node.start()
    assert set(wait_until(pair.snapshot)) == {"marks", "t", "___a_b"}
    status = json.loads(pair.command("status", "--json"))
    position = node.get(f"/api/{pair.db}/snapshot")["position"]
    assert (status["state"], status["position"]) == ("paused", position)
    shown = [*node.folder.glob("node-*.log"), *pair.path("t").glob("_delta_log/*.json")]
    assert not any("s3cret" in text for text in [str(status), *(f.read_text() for f in shown)])
    assert (node.data / "replicas/r").stat().st_mode & 0o077 == 0

    pair.command("remove")
    node.must_load(table, "5\t5")
    assert len(agreed_rows(pair.path("t"))) == 3
    assert "of its own" in pair.run("add", *pair.source(), "--database", pair.db).stderr


def test_add_names_what_has_to_change(pair, tmp_path):
    def refusal(*options):
        return pair.run("add", *options, "--database", pair.db).stderr

    pair.sql("SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = NOBLOB")
    message = refusal(*pair.source())
    pair.sql("SET GLOBAL binlog_format = ROW, GLOBAL binlog_row_image = FULL")
    assert "binlog_format = ROW (it is MIXED); set binlog_row_image = FULL" in message
    message = refusal(*pair.source("reader:wrong-password"))
    assert "Access denied" in message and "wrong-password" not in message
    assert "no database absent" in refusal(*pair.source(), "--database", "absent")
    pair.sql(f"CREATE USER weak IDENTIFIED BY '{PASSWORD}'")
    pair.sql("GRANT SELECT, REPLICATION CLIENT ON *.* TO weak")
    assert "REPLICATION SLAVE" in refusal(*pair.source("weak"))
    (tmp_path / "password").write_text(f"{PASSWORD}\r\n")
    options = ["--database", pair.db, "--password-file", tmp_path / "password"]
    assert not pair.node.run("replica", "add", "r", *pair.source(), *options).stderr
    pair.catch_up()
    pair.command("remove", "--drop-tables")
    assert not pair.path("marks").exists()


def test_tls_and_a_failover(primary, node, identity, tmp_path):
    """The second server is the first one's files under another identity."""
    key, certificate = identity
    tls = [f"--ssl-key={key}", f"--ssl-cert={certificate}"]
    (tmp_path / "server").mkdir()
    with Primary(primary.set_up, tmp_path / "server", *tls) as server, Pair(server, node) as pair:
        pair.sql(f"{KEYED}; ALTER USER reader REQUIRE SSL")
        for mode, cause in [("off", "Access denied"), ("verified", "certificate")]:
            refused = pair.run("add", *pair.source(), "--database", pair.db, "--tls", mode)
            assert cause in refused.stderr
        pair.add("--tls-ca", certificate)
        pair.assert_equal()
        pair.command("pause")
        pair.sql("INSERT INTO t VALUES (1, 1)")
        (server.folder / "data/auto.cnf").unlink(missing_ok=True)
        server.options.append("--server-id=2")
        server.stop()
        server.start()
        pair.reconnect()
        pair.sql("INSERT INTO t VALUES (2, 2)")
        pair.command("connect", *pair.source())
        if primary.set_up == "mysql":
            assert "another server" in pair.await_halt()
            pair.command("copy")
        pair.assert_equal()
        assert pair.copies().count("t") == 1
        pair.command("pause")
        pair.sql("RESET MASTER" if server.is_mariadb else "RESET BINARY LOGS AND GTIDS")
        pair.command("resume")
        assert "its log was reset" in pair.await_halt()
