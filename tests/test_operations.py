"""The doctor, metrics and alerts, logs, the status page in a browser, and what is packaged."""

import contextlib
import functools
import http.server
import json
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import threading

import pytest
from harness import ASYNC, BINARY, JSON, ROOT, SYNC, TARGET, millrace, require, wait_until
from native import Driver
from readers import column
from sites import Sites

PACKAGING = ROOT / "packaging"
MARKUP = "<img src=x onerror=document.title='broken'>"


def confined(profile=PACKAGING / "seccomp.json", refused=""):
    return [sys.executable, ROOT / "tests/confined.py", profile, refused]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_the_doctor_measures_and_gives_each_fault_its_fix(tmp_path):
    def doctor(folder=tmp_path / "new", **limits):
        def limit():
            for name, value in limits.items():
                resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

        outcome = millrace("doctor", "--data-dir", folder, preexec_fn=limit)
        return outcome.returncode, outcome.stdout

    code, report = doctor(NOFILE=500)
    assert re.search(r"Sync time: median [\d.]+.s", report) and not list(tmp_path.iterdir())
    assert re.search(r"WARNING  Open files: 500\n +Fix: .*LimitNOFILE", report)
    assert "ok       io_uring" in report and code == ("FAILED" in report)
    code, report = doctor(MEMLOCK=64 << 10)
    assert code == 1 and re.search(r"FAILED   Locked memory: 64 KiB\n +Fix: .*LimitMEMLOCK", report)
    code, report = doctor("/dev/shm")
    assert code == 1 and re.search(
        r"FAILED   (Data folder|O_DIRECT).*\n +Fix: .*--data-dir", report
    )


def test_serve_and_the_doctor_say_the_same_where_io_uring_is_blocked(unstarted):
    blocked = [*confined(refused="io_uring_setup,io_uring_enter,io_uring_register"), BINARY]
    served = run(*blocked, *unstarted.command())
    [message] = served.stderr.splitlines()
    assert served.returncode == 1 and "Docker's default profile" in message
    assert message.removeprefix("error: ") in run(*blocked, "doctor", cwd=unstarted.folder).stdout
    assert not unstarted.data.exists()


def profile_of_the_unit(folder):
    def calls(name):
        if not name.startswith("@"):
            return [name]
        lines = run("systemd-analyze", "syscall-filter", name).stdout.splitlines()[1:]
        return [
            call for line in lines if re.fullmatch(r" +\S+", line) for call in calls(line.strip())
        ]

    require(shutil.which("systemd-analyze"), "systemd-analyze")
    [group] = re.findall(r"SystemCallFilter=(.*)", (PACKAGING / "millrace.service").read_text())
    (folder / "unit.json").write_text(json.dumps({"syscalls": [{"names": calls(group)}]}))
    return folder / "unit.json"


@pytest.mark.parametrize("origin", ["container", "systemd"])
def test_a_node_needs_no_call_that_its_profile_lacks(unstarted, origin):
    node, folder = unstarted, unstarted.folder
    node.launcher = confined() if origin == "container" else confined(profile_of_the_unit(folder))
    node.start(config="log.segment_mib = 1\ncluster_id = 9\nupkeep.retention_seconds = 1")
    path = node.create("d.t", "(id BIGINT PRIMARY KEY, text STRING)")
    with Sites(folder) as sites, Driver(node.native_port) as driver:
        target = sites.add()
        to = f"localhost:{target.native_port}"
        assert node.run("dup", "add", "e", "--table", "d.t", "--to", to).returncode == 0
        driver.do("send d.t 0 2000 10 1000", "begin", "add d.t 2000 4000 2000 1000", "commit")
        node.sql("DELETE FROM d.t WHERE id > 2; OPTIMIZE TABLE d.t; CREATE TABLE d.u (id INT)")
        node.sql("ALTER TABLE d.u RENAME v; DROP TABLE d.v")
        wait_until(lambda: target.metric("table_rows") == [3])
        node.freeze(), node.thaw()
        assert "has read" in node.reload() and node.metric("disk_free_bytes")
    node.stop()
    assert column(path, "id") == [0, 1, 2]


def test_logs_can_be_json_and_systemd_hears_when_the_node_is_ready(unstarted):
    command = [BINARY, *unstarted.command(), "--log-format", "json"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name := str(unstarted.folder / "notify"))
        systemd.settimeout(60)
        options = {"stderr": subprocess.PIPE, "env": {"NOTIFY_SOCKET": name}}
        unstarted.process = process = subprocess.Popen(command, **options)
        assert systemd.recv(99).strip() == b"READY=1"
        ready = json.loads(process.stderr.readline())
        unstarted.port = int(ready["url"].rsplit(":", 1)[1])
        assert (ready["level"], ready["message"]) == ("INFO", "ready")
        assert unstarted.request("GET", "/api/health")[0].status == 200
        assert "another Millrace node" in json.loads(run(*command).stderr)["message"]
        process.terminate()
        assert systemd.recv(99).strip() == b"STOPPING=1"
        assert json.loads(process.communicate()[1].splitlines()[-1])["message"] == "stopped"


def test_prometheus_takes_the_metrics_and_each_alert_can_fire(node, tmp_path):
    promtool = TARGET / "prometheus/usr/bin/promtool"
    require(promtool.exists(), "promtool")
    node.create("d.größe", "(id INT)")
    for headers in SYNC, ASYNC, ASYNC:
        node.must_load("d.gr%C3%B6%C3%9Fe", [{"id": 1}], **headers)
    wait_until(lambda: node.metric("commit_seconds_count")[0] >= 2)
    text = node.request("GET", "/metrics")[1].decode()

    def count(stage):
        return sum(map(int, re.findall(rf'stage_seconds_count{{stage="{stage}".* (\d+)', text)))

    assert [count(stage) for stage in ["decode", "sync", "durable", "visible"]] == [3, 3, 3, 1]
    remarks = run(promtool, "check", "metrics", input=text).stderr.splitlines()
    assert all(re.match(r"millrace_dup_\w+_ops .*_total", each) for each in remarks), remarks

    rules = (PACKAGING / "alerts.yml").read_text()
    known = text + (ROOT / "crates/node/src/status/metrics.rs").read_text()
    assert all(re.search(rf'[_"]{name}\b', known) for name in re.findall(r"millrace_(\w+)", rules))
    # A healthy value, and one in trouble.
    values = {
        'up{job="millrace"}': (1, 0),
        "millrace_table_unpublished_seconds": (1, 99),
        "millrace_table_stalled": (0, 1),
        "millrace_label_reach_seconds": (100, 50),
        "millrace_label_retention_seconds": (100, 100),
        "millrace_replica_lag_seconds": (1, 999),
        "millrace_replica_following": (1, 0),
        "millrace_replica_halted": (0, 1),
        "millrace_dup_lag_seconds": (1, 999),
        "millrace_disk_free_bytes": (900, "200-1"),
        "millrace_disk_size_bytes": (2000, 2000),
        "millrace_keys": (1, 99),
        "millrace_keys_max": (100, 100),
        "millrace_loads_overloaded_total": (5, "0+1"),
        "millrace_cluster_has_leader": (1, 0),
        "millrace_cluster_nodes_away": (0, 1),
    }

    def case(column, firing):
        series = [{"series": name, "values": f"{each[column]}x90"} for name, each in values.items()]
        query = 'count(ALERTS{alertstate="firing"}) or vector(0)'
        check = {"expr": query, "eval_time": "80m", "exp_samples": [{"value": firing}]}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    cases = [case(0, 0), case(1, rules.count("- alert:"))]
    (file := tmp_path / "cases.yml").write_text(
        json.dumps({"rule_files": [str(PACKAGING / "alerts.yml")], "tests": cases})
    )
    outcome = run(promtool, "test", "rules", file)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr


@pytest.fixture
def browse(tmp_path):
    """Gives a page's document once its scripts have run."""
    home = TARGET / "chromium"
    program = shutil.which("chromium") or home / "usr/lib/chromium/chromium"
    require(os.path.exists(program), "Chromium")
    libraries = [*home.glob("**/lib/*-linux-gnu"), *home.glob("usr/lib/*/pulseaudio")]
    environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, libraries))}
    options = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--no-proxy-server",
        "--disable-sync",
    ]
    options += ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    options += [f"--user-data-dir={tmp_path}/browser", *["--no-sandbox"] * (os.geteuid() == 0)]
    options += ["--virtual-time-budget=1500", "--dump-dom"]
    return lambda url: run(program, *options, url, env=environment, check=True).stdout


def test_the_status_page_shows_everything_and_all_of_it_as_text(unstarted, browse):
    node = unstarted
    node.options = ["--warehouse", node.folder / MARKUP]
    node.start(config="cluster_id = 9").create("d.stuck", "(id INT)")
    node.create("d.t", "(id INT)")
    node.must_load("d.t", [{"id": n} for n in range(1234)], **JSON)
    node.transact("begin", "d.t", "left-open")
    shutil.rmtree(node.folder / MARKUP / "d/stuck")
    node.must_load("d.stuck", [{"id": 1}], **ASYNC)
    wait_until(lambda: node.table_status("d.stuck")["stalled"])
    with Sites(node.folder) as sites:
        sites.duplicate(node, sites.add(), "d.t").catch_up()
        page = browse(node.url.replace("://", "://root:@"))

    def cells(section):
        [html] = re.findall(rf'<section [^>]*id="{section}">(.*?)</section>', page)
        return re.findall(r"<(?:td|p)[^>]*>(.*?)</", html)

    assert {"d.t", "1,234", "ok"} <= set(cells("tables")) and cells("replicas") == ["None."]
    assert {"left-open", "open", "root"} <= set(cells("transactions"))
    assert {"e0", "following"} <= set(cells("duplications"))
    assert len(cells("shards")) == 2 * 8 and any("ms" in cell for cell in cells("latencies"))
    assert "&lt;img src=x" in page and "<img" not in page and "<title>Millrace</title>" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_a_page_in_the_operators_browser_cannot_make_the_node_write(node, browse, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text(f"""
        <form method=post enctype=text/plain action="http://root:@127.0.0.1:{node.port}/api/sql">
        <input name="CREATE DATABASE forged -- "></form>
        <script>document.forms[0].submit()</script>""")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        contextlib.ExitStack() as stack,
    ):
        threading.Thread(target=server.serve_forever).start()
        stack.callback(server.shutdown)
        assert "a web page may not write" in browse(f"http://127.0.0.1:{server.server_port}")
    assert node.sql("SHOW DATABASES")["Rows"] == []


def test_the_debian_package_has_a_sound_unit_and_working_completions(tmp_path, unstarted):
    require(shutil.which("dpkg-deb") and shutil.which("systemd-analyze"), "dpkg or systemd")
    package = run(ROOT / "scripts/build-deb", tmp_path, BINARY, check=True).stdout.strip()
    run("dpkg-deb", "--extract", package, tree := tmp_path / "tree", check=True)
    unit = tree / "lib/systemd/system/millrace.service"
    unit.write_text(unit.read_text().replace("=/usr/bin/", f"={tree}/usr/bin/"))
    verdict = run("systemd-analyze", "verify", "--man=no", unit)
    assert (verdict.returncode, verdict.stderr) == (0, "")
    assert (
        run("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit).returncode == 0
    )
    unstarted.start(config=(tree / "etc/millrace/millrace.toml").read_text()).stop()
    script = f"""source {tree}/usr/share/bash-completion/completions/millrace
        COMP_WORDS=(millrace doc) COMP_CWORD=1; _millrace millrace doc millrace; echo $COMPREPLY"""
    assert run("bash", "-c", script).stdout == "doctor\n"
