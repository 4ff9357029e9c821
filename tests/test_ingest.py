"""The endpoint for applications and log shippers, unknown keys, and dead letters."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

from harness import JSON, json_lines
from readers import READERS, column, commits, with_polars


def test_status_codes_tell_a_shipper_what_to_do(node):
    path = node.create("db.t", "(id INT)")
    for body in ['{"id":1}', '[{"id":2},{"id":3}]', '{"id":4}\n{"id":5}\n', "[]"]:
        assert node.ingest("db.t", body)[0] == 200
    assert node.ingest("db.t", gzip.compress(b'{"id":6}'), **{"Content-Encoding": "gzip"})[0] == 200
    for _ in range(2):
        assert (
            node.ingest("db.t", [{"id": 7}], **{"Idempotency-Key": '"any text: é"'.encode()})[0]
            == 200
        )
    status, reply = node.ingest("db.t", [{"id": 8}, {"id": "x"}])
    assert status == 400 and "line 2, column id" in reply["Message"]
    assert (node.ingest("db.t", "{")[0], node.ingest("db.nope", "{}")[0]) == (400, 404)
    node.kill()
    node.start()
    assert column(path, "id") == list(range(1, 8))


def test_overload_is_503_with_retry_after(unstarted):
    node = unstarted.start(1, "memory_mib = 800\nadmission_wait_ms = 0")
    node.create("db.t", "(pad STRING)").rename(node.folder / "away")
    body = json_lines([{"pad": "x" * 1_000_000}])
    while (response := node.request("POST", "/api/db/t/ingest", body)[0]).status == 200:
        pass
    assert (response.status, response.getheader("Retry-After")) == (503, "1")


def test_unknown_keys_go_to_a_column_that_appears_when_a_good_load_needs_it(unstarted):
    node = unstarted.start(config="batch.interval_ms = 3600000")
    path = node.create("db.t", "(id INT)")
    node.must_load("db.t", "0")
    assert node.ingest("db.t", [{"id": 1}])[0] == 200
    assert node.ingest("db.t", [{"id": 9, "new": 1}, {"id": "bad"}])[0] == 400
    assert len(node.sql("DESC db.t")["Rows"]) == 1
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(
            lambda id: node.ingest("db.t", [{"id": id, "host": "a"}])[0], range(2, 6)
        )
        assert set(statuses) == {200}
    node.kill()
    node.start().must_load("db.t", "6")
    expected = [(id, '{"host":"a"}' if 2 <= id < 6 else None) for id in range(7)]
    for reader in READERS:
        assert reader(path).sort("id").rows() == expected


def test_columns_can_be_added_in_the_middle_of_a_staged_load(node):
    path = node.create("db.t", "(id INT, pad STRING) PROPERTIES ('unknown_fields' = 'add')")
    rows = [{"id": id, "pad": "x" * 100} for id in range(100_000)]
    rows[70_000]["late"], rows[99_999]["late"] = 1, "no number"
    versions = len(commits(path))
    node.must_load("db.t", rows, **JSON)
    assert len(commits(path)) == versions + 1
    for reader in READERS:
        table = reader(path).sort("id")
        assert (table.columns, len(table)) == (["id", "pad", "late", "_extra"], 100_000)
        assert (table["late"].sum(), table["_extra"].drop_nulls().to_list()) == (
            1,
            ['{"late":"no number"}'],
        )


def test_bad_rows_go_to_the_dead_letter_table_once(node):
    path = node.create("db.t", "(id INT NOT NULL) PROPERTIES ('dead_letter_table' = 'rejects')")
    body = b'{"id":1}\n{"id":"x"}\n{"id":\xff}\n{"id":2}\n'
    for _ in range(2):
        status, reply = node.ingest("db.t", body, **{"Idempotency-Key": "a"})
        assert (status, reply["NumberLoadedRows"], reply["NumberFilteredRows"]) == (200, 2, 2)
        node.kill()
        node.start()
    assert column(path, "id") == [1, 2]
    first, second = with_polars(node.table_path("db.rejects")).sort("line").to_dicts()
    assert [first[key] for key in ("source_table", "line", "source_column", "value")] == [
        "t",
        2,
        "id",
        "x",
    ]
    assert json.loads(first["record"]) == {"id": "x"} and "not a number" in first["cause"]
    assert (first["record_bytes"], second["record_bytes"]) == (None, b'{"id":\xff}')

    assert node.load("db.t", "x\n3", max_filter_ratio=0.1)["Status"] == "Fail"
    assert node.must_load("db.t", "x\n" * 100_000 + "3")["NumberFilteredRows"] == 100_000
    node.await_rows("db.rejects", 100_002)
    assert len(with_polars(node.table_path("db.rejects"))) == 100_002

    node.sql("DROP TABLE db.rejects")
    assert node.ingest("db.t", [{"id": 4}, {}])[0] == 503
    assert column(path, "id") == [1, 2, 3]
    for name, cause in [("u", "its own"), ("t", "needs the columns")]:
        assert (
            cause
            in node.try_sql(
                f"CREATE TABLE db.u (a INT) PROPERTIES ('dead_letter_table' = '{name}')"
            )["Message"]
        )
