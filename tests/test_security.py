"""Users and their rights, TLS, and the limits on idle and slow connections."""

import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from frames import frame, message
from harness import JSON, SYNC, basic, millrace, raw_load, read_reply, tls_config, wait_until
from native import COMMIT, DENIED, PROTOCOL, TRY_AGAIN, Connection, Driver
from readers import column
from sites import Sites

RIGHTS = {
    "boss": ["--admin", "*"],
    "owner": ["--admin", "shop"],
    "writer": ["--write", "shop"],
    "stranger": ["--admin", "other"],
}


def password(user):
    return f"{user}'s pä55: word"


def auth(user):
    return basic(user, password(user))


def edit(file, *arguments, **options):
    outcome = millrace("user", *arguments, "--users", file, **options)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


@pytest.fixture(scope="module")
def original_users(tmp_path_factory):
    file = tmp_path_factory.mktemp("users") / "users.json"
    for user, rights in RIGHTS.items():
        edit(file, "add", user, *rights, input=f"\ufeff{password(user)}\r\n")
    return file


@pytest.fixture
def users(original_users, tmp_path):
    return shutil.copy(original_users, tmp_path / "users.json")


@pytest.fixture
def guarded(unstarted, users, identity):
    """With TLS, and the most verbose log, in which no password may show."""
    node = unstarted
    node.options, node.auth = ["--users", users, "--log", "trace"], auth("boss")
    node.config = node.use_tls(identity)
    node.start(3, node.config).create("shop.t", "(id BIGINT, text STRING)")
    yield node
    for log in node.folder.glob("node-*.log"):
        assert not any(word in log.read_text() for word in ["pä55", auth("boss")["Authorization"]])


def allowed_users(node, method, path, body=None, **headers):
    def is_allowed(user):
        response, reply = node.request(method, path, body, {**auth(user), **headers})
        return response.status != 403 and b"lacks the right" not in reply

    return " ".join(filter(is_allowed, RIGHTS))


def test_each_endpoint_and_statement_needs_its_right(guarded):
    writers, names = "boss owner writer", {"db": "shop", "table": "t", "label": "l"}
    for method, path, expected in [
        *(("PUT", f"/api/{db}/t/_stream_load", writers) for db in ["shop", "%73hop"]),
        ("POST", "/api/shop/t/ingest", writers),
        *(("POST", f"/api/transaction/{step}", writers) for step in ["begin", "load", "commit"]),
        ("PUT", "/api/shop/_stream_load_2pc", writers),
        ("POST", "/api/shop/l/_cancel", writers),
        ("GET", "/api/shop/get_load_state?label=l", writers),
        ("GET", "/api/shop/t/_definition", writers),
        ("GET", "/api/shop/snapshot", writers),
        ("POST", "/api/_replicas/r", "boss"),
        ("POST", "/api/_duplications/d", "boss"),
        *(("GET", path, " ".join(RIGHTS)) for path in ["/", "/api/status"]),
    ]:
        assert allowed_users(guarded, method, path, **names) == expected, path
        for headers in [{}, basic("root", ""), {"Authorization": "Basic !"}][
            : 1 + 2 * (path == "/")
        ]:
            assert guarded.request(method, path, None, {**headers, **names})[0].status == 401
    assert guarded.request("GET", "/", None, basic("boss", password("owner")))[0].status == 401
    assert guarded.request("GET", "/api/health", None, {})[0].status == 200

    for statement, expected in [
        ("SHOW TABLES FROM shop", writers),
        ("SHOW CREATE TABLE shop.t", writers),
        ("CREATE TABLE shop.u (id INT)", "boss owner"),
        ("ALTER TABLE shop.u ADD COLUMN v INT", "boss owner"),
        ("DELETE FROM shop.t WHERE id = 1", "boss owner"),
        ("DROP DATABASE shop", "boss owner"),
        ("CREATE DATABASE other", "boss stranger"),
        ("SHOW TRANSACTIONS", "boss"),
        ("COMMIT PREPARED 1", "boss"),
    ]:
        assert allowed_users(guarded, "POST", "/api/sql", statement) == expected, statement
    guarded.create("shop.t", "(id INT)")
    guarded.auth = auth("stranger")
    assert guarded.try_sql("DROP DATABASE other; DROP TABLE shop.t")["Status"] == "FAILED"
    assert guarded.sql("SHOW DATABASES")["Rows"] == [["other"], ["shop"]]
    assert guarded.get("/api/status")["tables"] == []


def test_no_user_can_reach_anothers_writer_or_transaction(guarded):
    def connect(user, writer=0):
        return Connection(guarded, writer, user=user, password=password(user))

    with Connection(guarded, user="writer", password="wrong") as refused:
        assert refused.welcome.fault == DENIED
    with connect("writer") as writer, connect("stranger") as stranger:
        id, txn = writer.welcome.writer_id, writer.call(1, "Begin").txn_id
        assert writer.write(2, "shop.t", [{"id": 1}], txn_id=txn).kind == "Done"
        assert stranger.call(1, "Sql", b"DROP TABLE shop.t").fault == DENIED
        assert stranger.write(2, "shop.t", [{"id": 2}]).fault == DENIED
        with connect("owner", id) as other:
            assert other.welcome.last_sequence == 0
            assert other.write(100, "shop.t", [{"id": 3}]).kind == "Done"
            assert other.call(101, "Advance", txn_id=txn, step=COMMIT).fault == DENIED
            assert other.write(102, "shop.t", [{"id": 4}], txn_id=txn).fault == DENIED
    guarded.kill()
    guarded.start(2, guarded.config)
    # Each connection starts on another shard, and so some must move with their TLS.
    for sequence in range(3, 7):
        with connect("writer", id) as writer:
            assert writer.welcome.last_sequence == sequence - 1
            assert not writer.write(sequence, "shop.t", [{"id": 5}], txn_id=txn).is_repeat
    with connect("writer") as writer:
        assert writer.call(1, "Advance", txn_id=txn, step=COMMIT, ack=1).rows == 5
    assert column(guarded.table_path("shop.t"), "id") == [1, 3, 5, 5, 5, 5]


def test_a_reload_reaches_open_connections_and_a_bad_file_changes_nothing(guarded, users):
    guarded.auth = auth("writer")
    native = Connection(guarded, user="writer", password=password("writer"))
    with native, guarded.client() as client:
        assert client.load("shop.t", "1\ta")["Status"] == "Success"
        edit(users, "rights", "writer", "--write", "other")
        edit(users, "password", "owner", input="new")
        edit(users, "remove", "stranger")
        assert "has read" in guarded.reload()
        assert client.request("PUT", "/api/shop/t/_stream_load", "2\tb")[0].status == 403
        assert native.write(1, "shop.t", [{"id": 2}]).fault == TRY_AGAIN
    users.write_text(users.read_text().replace("pbkdf2", password("boss"), 1))
    assert "keeps its users" in guarded.reload()
    logins = [auth("boss"), auth("owner"), basic("owner", "new"), auth("stranger")]
    statuses = [guarded.request("GET", "/", None, each)[0].status for each in logins]
    assert statuses == [200, 401, 200, 401]


def test_guesses_hold_up_no_user_who_has_logged_in(guarded):
    with ThreadPoolExecutor(12) as pool:
        guess = lambda n: guarded.request("GET", "/", None, basic("boss", n))[0].status  # noqa: E731
        guesses = [pool.submit(guess, n) for n in range(12)]
        wait_until(lambda: any(each.done() for each in guesses))
        assert guarded.request("GET", "/")[0].status == 200
        assert not all(each.done() for each in guesses)
        assert {each.result() for each in guesses} <= {401, 503}


def test_the_commands_and_the_client_use_tls_and_nothing_else_is_taken(guarded, identity):
    _, certificate = identity
    (file := guarded.folder / "rows.csv").write_text("id,text\n-1,a\n")
    url = guarded.url.replace("://", "://writer@")
    settings = {"MILLRACE_URL": url, "MILLRACE_PASSWORD": password("writer")}
    assert "UnknownIssuer" in millrace("status", env=settings).stderr
    settings["MILLRACE_CA"] = str(certificate)
    assert millrace("load", "shop.t", file, env=settings).returncode == 0
    with Driver(guarded.native_port, "writer", password("writer"), certificate) as driver:
        driver.do("send shop.t 0 3000 1000 1000", "begin", "add shop.t 3000 4000 1 10")
        guarded.kill()
        guarded.start(2, guarded.config)
        driver.do("commit", "flush")
    assert column(guarded.table_path("shop.t"), "id") == list(range(-1, 4000))
    assert guarded.load("shop.t", "x")["ErrorURL"].startswith("https://")

    guarded.tls = None
    response, reply = guarded.request("GET", "/api/health")
    assert response.status == 403 and b"only TLS" in reply
    with Connection(guarded) as plain:
        assert plain.welcome.fault == DENIED


def test_secrets_are_in_files_that_only_their_user_can_read(guarded, users, identity, tmp_path):
    (secret := tmp_path / "password").write_text(password("owner"))
    with Sites(tmp_path) as sites:
        sites.all.append(guarded)
        source = sites.add()
        source.create("shop.copied", "(id INT)")
        source.create("other.t", "(id INT)")
        options = ["--user", "owner", "--password-file", secret, "--tls-ca", identity[1]]
        sites.duplicate(source, guarded, "shop.copied", *options).catch_up()
        with pytest.raises(AssertionError, match="lacks the right admin on other"):
            sites.duplicate(source, guarded, "other.t", *options)
        shown = json.dumps(source.get("/api/status"), ensure_ascii=False)
        assert "pä55" not in shown + source.log.read_text() + users.read_text()
    files = [path for path in source.data.rglob("*") if path.is_file()]
    holders = [path for path in files if "pä55".encode() in path.read_bytes()]
    assert {path.stat().st_mode & 0o777 for path in [*holders, users]} == {0o600} and holders
    guarded.stop()
    users.chmod(0o644)
    assert "chmod 600" in millrace(*guarded.command()).stderr


def test_with_users_any_address_may_be_asked_for(users, tmp_path):
    """It is no address of this machine's, so nothing is exposed."""
    options = ["--data-dir", tmp_path / "data", "--users", users, "--http", "192.0.2.1:8040"]
    assert "cannot listen on 192.0.2.1" in millrace("serve", *options).stderr


def test_a_cluster_has_users_a_secret_and_tls_throughout(cluster, users, identity):
    secret, wrong = cluster.folder / "secret", cluster.folder / "wrong"
    for file in secret, wrong:
        file.write_text(os.urandom(16).hex() + "\n")
        file.chmod(0o600)
    shared = f'cluster_secret_file = "{secret}"\n{tls_config(identity)}'
    cluster.add_coordinator(shared)
    for _ in range(2):
        node = cluster.add_node(f'users_file = "{users}"\n{shared}')
        node.auth = auth("boss")
        node.use_tls(identity)
        node.restart()
    [member] = set(cluster.nodes) - {cluster.owner()}
    member.create("shop.t", "(id INT)")
    member.must_load("shop.t", [{"id": 1}], **JSON)
    member.must_load("shop.t", [{"id": 2}], **SYNC, label="forwarded")
    with Connection(member, user="writer", password=password("writer")) as relayed:
        assert relayed.write(1, "shop.t", [{"id": 3}], ack=1).kind == "Done"
    assert allowed_users(member, "POST", "/api/sql", "OPTIMIZE TABLE shop.t") == "boss owner"
    assert cluster.rows("shop.t") == [(1,), (2,), (3,)]

    outsider = cluster.add_node(shared.replace(str(secret), str(wrong)))
    with ThreadPoolExecutor() as pool:
        pool.submit(outsider.restart)
        wait_until(lambda: outsider.process and "cluster_secret_file" in outsider.log.read_text())
        outsider.kill()


@pytest.mark.parametrize("name", ["..", "../x", "/tmp/x", "a/b", ".millrace", "a\0b", "a.b"])
def test_no_name_leads_out_of_the_data_folder(node, name):
    node.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT)")
    before, quoted = sorted(node.folder.rglob("*/")), "".join(f"%{ord(c):02x}" for c in name)
    for statement in [
        "CREATE DATABASE `{}`",
        "CREATE TABLE d.`{}` (id INT)",
        "ALTER TABLE d.t RENAME `{}`",
    ]:
        assert node.try_sql(statement.format(name))["Status"] == "FAILED"
    assert (
        node.try_sql(f"CREATE TABLE d.u (id INT) PROPERTIES ('dead_letter_table' = '{name}')")[
            "Status"
        ]
        == "FAILED"
    )
    add = {"add": {"table": {"database": "d", "table": "t"}, "to": "127.0.0.1:1"}}
    assert b"a name is" in node.request("POST", f"/api/_duplications/{quoted}", json.dumps(add))[1]
    assert node.request("GET", f"/api/_load_error_log?file={quoted}")[0].status == 404
    assert sorted(node.folder.rglob("*/")) == before


def test_idle_connections_and_slow_senders_are_cut_off(unstarted):
    limits = "connections = { idle_seconds = 1, stall_seconds = 2, bytes_per_second_min = 200 }"
    node = unstarted.start(config=f"{limits}\nbatch.interval_ms = 3000")
    path = node.create("d.t", "(id BIGINT, text STRING)")
    node.must_load("d.t", "0\ta")

    def dribble(connection, data, size):
        """Returns whether all was sent before the node spoke or hung up."""
        connection.settimeout(0.1)
        for start in range(0, len(data), size):
            try:
                connection.recv(1, socket.MSG_PEEK)
                return False
            except TimeoutError:
                connection.sendall(data[start : start + size])
        return True

    def load(id, head_step, body_step):
        body = f"{id}\t{'x' * 2000}".encode()
        with node.socket() as connection:
            head = raw_load("d.t", b"", len(body))
            if not dribble(connection, head, head_step):
                return "no reply"
            dribble(connection, body, body_step)
            connection.settimeout(60)
            return read_reply(connection)["Message"]

    def send_frame_slowly():
        with Connection(node) as native:
            dribble(native.socket, frame(1, message("Sql"), b" " * 1000), 1)
            native.socket.settimeout(60)
            return native.receive().fault

    def wait_for_visibility():
        with Connection(node) as native:
            return native.write(1, "d.t", [{"id": 4}], ack=1).kind, native.receive()

    with ThreadPoolExecutor(8) as pool, node.socket() as idle, Driver(node.native_port) as driver:
        loads = [pool.submit(load, *each) for each in [(1, 1, 9999), (2, 9999, 1), (3, 9999, 50)]]
        natives = [pool.submit(send_frame_slowly), pool.submit(wait_for_visibility)]
        assert idle.recv(1) == b""
        slow_head, slow_body, fast_enough = (each.result() for each in loads)
        assert (slow_head, fast_enough) == ("no reply", "OK") and "slower than" in slow_body
        assert [each.result() for each in natives] == [PROTOCOL, ("Done", None)]
        driver.do("send d.t 5 6 1 1", "flush")
    node.stop()
    assert column(path, "id") == [0, 3, 4, 5]
