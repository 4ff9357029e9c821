"""A real ext4 that fills up, fails, and loses power. Mounting it needs root."""

import fcntl
import http.client
import itertools
import os
import random
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ASYNC, JSON, SYNC, require, wait_until
from readers import column

# EXT4_IOC_SHUTDOWN, with the flag that drops the journal's and the cache's unwritten contents.
SHUT_DOWN, WITHOUT_FLUSH = 0x8004587D, 2
CONFIG = "log.segment_mib = 1\nadmission_wait_ms = 200\nbatch.interval_ms = 20"
LOST = (OSError, http.client.HTTPException)


class Disk:
    def __init__(self, folder):
        self.image, self.path = folder / "disk.img", folder / "disk"
        self.path.mkdir()
        subprocess.run(
            ["mkfs.ext4", "-q", "-m0", "-b4096", self.image, "96M"], check=True, capture_output=True
        )

    def mount(self):
        return subprocess.run(["mount", "-o", "loop", self.image, self.path]).returncode == 0

    def unmount(self):
        # The kernel closes a dead process's io_uring files a moment later.
        wait_until(
            lambda: subprocess.run(["umount", self.path], capture_output=True).returncode == 0
        )

    def fail(self):
        """From now on every write and sync fails, and what was not synced is gone."""
        folder = os.open(self.path, os.O_RDONLY)
        fcntl.ioctl(folder, SHUT_DOWN, struct.pack("I", WITHOUT_FLUSH))
        os.close(folder)

    def fill(self):
        with pytest.raises(OSError, match="No space"), (self.path / "filler").open("ab", 0) as file:
            while True:
                file.write(bytes(4096))
        os.sync()


@pytest.fixture
def disk(unstarted):
    require(os.geteuid() == 0, "root, for a loop device,")
    disk = Disk(unstarted.folder)
    require(disk.mount(), "a loop device")
    unstarted.data = disk.path / "data"
    yield disk
    unstarted.kill()
    disk.unmount()


def test_a_full_disk_refuses_writes_and_all_goes_on_once_there_is_room(unstarted, disk):
    node, noise = unstarted.start(1, CONFIG), random.Random(0).randbytes
    paths = [
        node.create(f"d.{name}", f"(id INT {key}, v STRING)")
        for name, key in [("t", ""), ("k", "PRIMARY KEY")]
    ]
    for table in "d.t", "d.k":
        node.must_load(table, "0\ta")
    disk.fill()
    acknowledged = {"d.t": [0], "d.k": [0]}
    for id, table in enumerate(itertools.cycle(acknowledged), 1):
        reply = node.load(table, [{"id": id, "v": noise(20_000).hex()}], **ASYNC)
        if reply["Status"] != "Success":
            break
        acknowledged[table].append(id)
    assert reply["Status"] == "Fail" and "its disk is full" in reply["Message"] and id > 10
    large = [{"id": -n, "v": noise(1000).hex()} for n in range(1, 1000)]
    assert "No space" in node.load("d.t", large, **JSON)["Message"]
    assert "No space" in node.try_sql("CREATE TABLE d.u (id INT)")["Message"]
    assert "No space" in wait_until(lambda: node.table_status("d.k")["stalled"])
    assert node.metric("disk_free_bytes")[0] < 1 << 20
    wait_until(lambda: min(node.metric("table_unpublished_seconds")) >= 1)

    (disk.path / "filler").unlink()
    for table, ids in acknowledged.items():
        last = lambda table=table: node.load(table, [{"id": 9999}], **SYNC, label=table[-1])  # noqa: E731
        wait_until(lambda last=last: last()["Status"] == "Success")
        ids.append(9999)
    node.sql("CREATE TABLE d.u (id INT)")
    assert [column(path, "id") for path in paths] == list(acknowledged.values())
    assert node.metric("table_unpublished_seconds") == [0, 0, 0] and node.starts == 1


def test_a_failed_sync_stops_the_node_without_a_reply(unstarted, disk):
    node = unstarted.start(2, "batch.interval_ms = 3600000")
    path = node.create("d.t", "(id INT)")
    node.must_load("d.t", "0")
    node.must_load("d.t", [{"id": 1}], **ASYNC)
    disk.fail()
    with pytest.raises(LOST):
        node.load("d.t", [{"id": 2}], **ASYNC, label="two")
    assert node.process.wait(60) == 1
    assert f"in the log folder {node.data}/log" in node.log.read_text().splitlines()[-1]
    disk.unmount()
    assert disk.mount() and node.start().load_state("d", "two") == "UNKNOWN"
    assert column(path, "id") == [0, 1]


def test_no_acknowledged_row_is_lost_with_the_file_systems_cache(unstarted, disk):
    node, ids, acknowledged, chance = (
        unstarted.start(2, CONFIG),
        itertools.count(),
        [],
        random.Random(1),
    )
    path = node.create("d.t", "(id INT)")

    def write(headers):
        while True:
            id = next(ids)
            try:
                if node.load("d.t", [{"id": id}], **headers, label=id)["Status"] == "Success":
                    acknowledged.append(id)
            except LOST:
                return

    for _ in range(4):
        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(write, headers) for headers in [ASYNC, ASYNC, ASYNC, SYNC]]
            time.sleep(0.3 + chance.random())
            disk.fail()
            node.kill()
            [writer.result() for writer in writers]
        disk.unmount()
        assert disk.mount()
        node.start(chance.randrange(1, 4), CONFIG)
        found = column(path, "id")
        assert len(found) == len(set(found)) and set(acknowledged) <= set(found)
    assert len(acknowledged) > 100
