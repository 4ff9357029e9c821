"""`millrace bench`: its workloads, its open loop, its reports and its check."""

import json
import re
import subprocess
import time
from xml.etree import ElementTree

import pytest
from harness import BINARY, millrace, wait_until
from hdrh.histogram import HdrHistogram

WORKLOADS = {
    "http-small": ["--labels", "--tables", 3],
    "http-sync": ["--labels", "--connections", 50],
    "native-small": ["--tables", 3],
    "client-small": [],
    "bulk-json": ["--rows", 50_000],
    "bulk-csv": ["--rows", 50_000],
    "bulk-arrow": ["--rows", 50_000],
    "upsert": ["--rows", 5000, "--keys", 20_000, "--skewed"],
    "txn": ["--tables", 2],
}


def report_of(*arguments, **options):
    run = millrace("bench", *arguments, "--json", **options)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def start_bench(node, *options):
    """Returns once it has written, with its table."""
    command = [BINARY, "bench", "http-small", "--url", node.url, "--json", *map(str, options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, cwd=node.folder, **pipes)
    wait_until(lambda: sum(node.metric("loads_total")))
    return process, node.get("/api/status")["tables"][0]["name"]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_it_starts_its_own_node_and_cleans_up(tmp_path, workload):
    options = ["--seconds", 0.3, "--closed-loop", *WORKLOADS[workload]]
    report = report_of(workload, *options, cwd=tmp_path)
    [run] = report["runs"]
    rows = run["requests"] * report["rows_per_request"]
    assert rows > 0 and run["rows_per_second"] == pytest.approx(rows / run["seconds"])
    assert run["ids_were_read"] and not list(tmp_path.iterdir())


def test_a_sweep_passes_the_peak_and_leaves_reports_that_others_read(node):
    report = report_of("http-small", "--url", node.url, "--seconds", 0.2, cwd=node.folder)
    (closed, *runs), folder = report["runs"], node.folder / "http-small-report"
    offers = [run["offered_rows_per_second"] for run in runs]
    assert offers == sorted(offers) and offers[0] < closed["rows_per_second"] < offers[-1]
    assert json.loads((folder / "report.json").read_text()) == report
    log = (folder / "latencies.hlog").read_text()
    for offer, run in zip(offers, runs, strict=True):
        histogram = HdrHistogram(512, 10**12, 3)
        for encoded in re.findall(rf"^Tag={offer:.0f},.*,(.*)$", log, re.M):
            for item in HdrHistogram.decode(encoded).get_recorded_iterator():
                histogram.record_value(item.value_iterated_to, item.count_at_value_iterated_to)
        assert histogram.get_total_count() == run["requests"]
        assert histogram.get_max_value() / 1e6 == pytest.approx(run["latency_ms"]["max"], 0.01)
    page = (folder / "report.html").read_text()
    plots = list(map(ElementTree.fromstring, re.findall("<svg.*?</svg>", page, re.S)))
    assert ["p99.9" in "".join(plot.itertext()) for plot in plots] == [True, False]
    assert f"<td>{offers[-1]:.0f}<td>" in page and not re.search("src=|href=", page)
    assert node.sql("SHOW DATABASES")["Rows"] == []


def test_a_stall_shows_in_all_the_requests_that_it_held_up(node):
    bench, _ = start_bench(node, "--rates", 200, "--seconds", 4, "--connections", 1)
    node.freeze(), time.sleep(1.5), node.thaw()
    [run] = json.loads(bench.communicate()[0])["runs"]
    # A closed loop would have had one slow request.
    assert run["requests"] == 800 and run["latency_ms"]["p90"] > 1000


def test_it_fails_if_the_table_is_not_what_was_acknowledged(node):
    bench, table = start_bench(node, "--rates", 50, "--seconds", 2)
    node.must_load(table, [{"id": 1}] * 1000, format="json")
    assert "100 rows were acknowledged, but the tables have 1" in bench.communicate()[1]
    assert bench.returncode == 1


def test_it_fails_if_one_row_stands_for_another(node):
    bench, table = start_bench(node, "--rates", 50, "--seconds", 3)
    node.sql(f"DELETE FROM {table} WHERE id = 1")
    node.must_load(table, [{"id": 2}], format="json")
    assert "have 150 rows, but not those acknowledged" in bench.communicate()[1]
    assert bench.returncode == 1


def test_it_says_that_it_only_counted_the_rows_in_a_bucket(cluster, store):
    [node] = cluster.start(1, store)
    [run] = report_of("http-small", "--url", node.url, "--seconds", 0.3, "--closed-loop")["runs"]
    assert run["requests"] > 0 and run["ids_were_read"] is False


@pytest.mark.parametrize("workload", ["http-small", "bulk-json", "native-small", "txn"])
def test_it_drives_a_node_over_tls(unstarted, identity, workload):
    node = unstarted.start(config=unstarted.use_tls(identity))
    options = ["--url", node.url, "--url-ca", identity[1], "--seconds", 0.3, "--closed-loop"]
    report = report_of(workload, *options, *WORKLOADS[workload])
    assert (
        sum(node.metric("rows_total")) == report["runs"][0]["requests"] * report["rows_per_request"]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("http-small --pipeline 2", "--pipeline is for"),
        ("native-small --labels", "--labels is for"),
        ("txn --skewed", "are for upsert"),
        ("txn --seconds nan", "from 0.001"),
        ("txn --rates 5,0", "zero"),
        ("txn --out /proc/report", "cannot write /proc/report"),
    ],
)
def test_options_that_would_do_nothing_are_refused(tmp_path, options, cause):
    run = millrace("bench", *options.split(), cwd=tmp_path)
    assert run.returncode > 0 and cause in run.stderr and not list(tmp_path.iterdir())
