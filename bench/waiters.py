"""5,000 requests wait for their rows to be visible, on a node with a separate coordinator.

They learn of it by one push, or, in the baseline, each by polling the coordinator for itself. A
commit's time is from the coordinator's log, and a pushed reply's from the kernel that received it.
"""

import functools
import heapq
import json
import os
import random
import re
import resource
import selectors
import socket
import struct
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from statistics import quantiles

import frames
import servers
from figures import Figures

WAITERS = 5000
SO_TIMESTAMPNS = 35
# The first is that of StarRocks' Java client.
POLL_INTERVALS = [0.5, 0.1]
# As on S3.
CONFIG = "batch.interval_ms = 1000"

Wave = Callable[[list[socket.socket]], list[float]]


@contextmanager
def cluster() -> Iterator[tuple[servers.Server, servers.Server]]:
    with servers.scratch() as folder:
        port = servers.free_port()
        command = [str(servers.MILLRACE), "coordinator", "--listen", f"127.0.0.1:{port}"]
        command += ["--log", "warn,millrace_node::cluster::leader::commits=debug"]
        with (
            servers.serving(command, port, folder) as coordinator,
            servers.millrace(f'coordinator = "127.0.0.1:{port}"\n{CONFIG}') as node,
        ):
            servers.sql(node, "CREATE DATABASE d; CREATE TABLE d.t (id INT)")
            yield coordinator, node


def connect(port: int, stack: ExitStack) -> socket.socket:
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
    connection.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def exchange(connections: list[socket.socket], request: bytes) -> list[tuple[bytes, float]]:
    """Each reply, and when it arrived."""
    replies: list[tuple[bytes, float]] = []
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ, connection)
            connection.sendall(request)
        while len(replies) < len(connections):
            for key, _ in selector.select():
                reply, [(_, _, arrival)], _, _ = key.data.recvmsg(4096, 64)
                seconds, nanoseconds = struct.unpack("qq", arrival)
                replies.append((reply, seconds + nanoseconds / 1e9))
    return replies


def load(connections: list[socket.socket], is_async: bool) -> list[tuple[bytes, float]]:
    headers = {**servers.AUTH, "enable_merge_commit": "true", "merge_commit_async": is_async}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    request = f"PUT /api/d/t/_stream_load HTTP/1.1\r\n{lines}Content-Length: 1\r\n\r\n1"
    replies = exchange(connections, request.encode())
    if not all(b'"Success"' in reply for reply, _ in replies):
        raise RuntimeError(replies[0])
    return replies


def by_push(connections: list[socket.socket]) -> list[float]:
    """Like the other kind of wave, returns when each request learned that it was visible."""
    return [arrival for _, arrival in load(connections, is_async=False)]


def by_polls(
    port: int, table: int, interval: float, connections: list[socket.socket]
) -> list[float]:
    polls, node, learned = [], 0, []
    for reply, _ in load(connections, is_async=True):
        label, node_id = json.loads(reply.split(b"\r\n\r\n")[1])["RequestId"].split("_")
        target = {"table_id_high": table >> 64, "table_id_low": table % 2**64}
        node, stamp = int(node_id, 16), uuid.UUID(label).int % 2**64
        polls.append(frames.message("TxnStatePoll", txn_id=1, opened=stamp, **target))
    is_visible = functools.cache(
        lambda body: frames.read_message(body).phase == frames.VISIBLE_PHASE
    )
    due = sorted((time.time() + random.random() * interval, at) for at in range(len(polls)))
    with ExitStack() as stack:
        link = connect(port, stack)
        answers = stack.enter_context(link.makefile("rb"))
        link.sendall(frames.frame(1, frames.message("Hello", user="root", writer_id=node)))
        frames.read_frame(answers)
        while due:
            time.sleep(max(0, due[0][0] - time.time()))
            asking, now = [], time.time()
            while due and due[0][0] <= now:
                asking.append(heapq.heappop(due)[1])
            link.sendall(b"".join(frames.frame(at + 1, polls[at]) for at in asking))
            for sequence, body, _ in filter(None, [frames.read_frame(answers) for _ in asking]):
                if is_visible(body):
                    learned.append(time.time())
                else:
                    heapq.heappush(due, (now + interval, sequence - 1))
    return learned


def last_commit(coordinator: servers.Server) -> tuple[int, float]:
    """The number of commits, and when the last one ended."""
    times = re.findall(
        r"^(\S+) .*a commit has ended", (coordinator.folder / "server.log").read_text(), re.M
    )
    return len(times), datetime.fromisoformat(times[-1]).timestamp()


def measure_waves(
    figures: Figures,
    system: str,
    coordinator: servers.Server,
    node: servers.Server,
    wave: Wave,
    count: int,
) -> None:
    def calls() -> int:
        # The count comes with the node's next heartbeat.
        time.sleep(0.3)
        return int(servers.status(node)["cluster"]["leader_calls"])

    with ExitStack() as stack:
        connections = [connect(node.port, stack) for _ in range(WAITERS)]
        # A lone write publishes at once. The batches after it stay open for a whole wave each.
        load(connections[:1], is_async=False)
        before, started, delays, firsts = calls(), time.monotonic(), [], []
        for _ in range(count):
            commits, _ = last_commit(coordinator)
            learned = wave(connections)
            now_commits, ended = last_commit(coordinator)
            if now_commits != commits + 1:
                raise RuntimeError("a wave took more than one commit")
            delays += [1000 * (each - ended) for each in learned]
            firsts.append(1000 * (min(learned) - ended))
        rate = (calls() - before) / (time.monotonic() - started)
    percentiles = quantiles(delays, n=100)
    figures.add("Coordinator calls/s", system, rate)
    figures.add("Commit to the first reply, ms", system, sum(firsts) / count)
    figures.add("Commit to reply, p50 in ms", system, percentiles[49])
    figures.add("Commit to reply, p99 in ms", system, percentiles[98])


def delays_of_ready_replies(count: int) -> list[float]:
    """In ms after each wave's first. They come from a loop that does nothing else but send them."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        pairs = [
            (connect(listener.getsockname()[1], stack), stack.enter_context(listener.accept()[0]))
            for _ in range(WAITERS)
        ]
        if not (writer := os.fork()):
            os.sched_setaffinity(0, {servers.SERVER_CPU})
            reply = bytes(400)
            for _ in range(count):
                for _, accepted in pairs:
                    accepted.recv(4096)
                time.sleep(0.5)
                for _, accepted in pairs:
                    accepted.send(reply)
            os._exit(0)
        delays = []
        for _ in range(count):
            arrivals = [arrival for _, arrival in exchange([client for client, _ in pairs], b"?")]
            first = min(arrivals)
            delays += [1000 * (arrival - first) for arrival in arrivals]
        os.waitpid(writer, 0)
    return delays


def measure_round(figures: Figures, seconds: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with cluster() as (coordinator, node):
        table = uuid.UUID(servers.call(node, "/api/d/t/_definition")["definition"]["id"]).int
        waves: dict[str, Wave] = {"Millrace": by_push}
        for interval in POLL_INTERVALS:
            polling = functools.partial(by_polls, coordinator.port, table, interval)
            waves[f"Each polls every {interval * 1000:.0f} ms"] = polling
        for system, wave in waves.items():
            measure_waves(figures, system, coordinator, node, wave, seconds)
    writing = quantiles(delays_of_ready_replies(seconds), n=100)[98]
    figures.add("Commit to reply, p99 in ms", "Only writing the replies", writing)
