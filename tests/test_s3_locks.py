"""Leases: what `gc` and other runs make of holders that are alive, killed or paused."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from infra.hashing import Hashed
from infra.objects import leases
from infra.objects.bucket import Bucket
from infra.objects.locks import ObjectLocks
from infra.result_log import ResultLog
from infra.store import Store
from infra.table_files import write_rows
from infra.upkeep.garbage import collect_garbage
from schemas.errors import OutageError, RunError
from schemas.tables.data import PIXELS_RESULT

pytestmark = pytest.mark.s3

SECONDS = 4
HOLDER = f"""
import sys
from infra.objects import leases
from infra.store import Store
from infra.table_files import write_rows

leases.LEASE_SECONDS = {SECONDS}
store = Store.at(sys.argv[1])
with store.locks.hold("stage.request"):
    print(write_rows(store, "held_out", [{{"image_id": "a"}}]).file, flush=True)
    sys.stdin.readline()
    store.write("record", b"")
"""


@pytest.fixture
def store(bucket, monkeypatch):
    monkeypatch.setattr(ObjectLocks, "poll_seconds", 0.05)
    return Store.at(bucket)


@pytest.fixture
def holder(store, monkeypatch):
    """Another process in the middle of a stage. It has written a table that no record names."""
    monkeypatch.setattr(leases, "LEASE_SECONDS", SECONDS)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, str(store.root)], text=True, **pipes
    ) as it:
        try:
            it.table = it.stdout.readline().strip()
            yield it
        finally:
            it.kill()


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    time.sleep(SECONDS + 2)
    yield
    process.send_signal(signal.SIGCONT)


def next_second():
    """The server's times are whole seconds, and a tie is spared."""
    time.sleep(1.05 - time.time() % 1)


def test_a_lock_has_one_holder_at_a_time(store):
    inside, most = [], []

    def work(number):
        with store.locks.hold("stage.request"):
            inside.append(number)
            time.sleep(0.02)
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert (most, store.locks.held()) == ([1] * 6, {})


def test_gc_and_writers_wait_for_each_other(store):
    def collect():
        with store.locks.gate(exclusive=True):
            collecting.set()
            time.sleep(0.3)
            return store.names_in("notes")

    collecting = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with store.steady():
            seen = pool.submit(collect)
            assert not collecting.wait(0.3)
            store.write("notes/before", b"")
        collecting.wait()
        store.write("notes/after", b"")
        assert seen.result() == ["before"]


def test_gc_spares_what_work_has_read_whatever_the_clocks_say(store, monkeypatch):
    for kind in ("read", "unread"):
        with ResultLog(store, kind, {}, PIXELS_RESULT) as log:
            log.append(
                {"image_id": "a", "image": Hashed.of(kind.encode()), "rendition": Hashed.of(b"r")}
            )
    next_second()
    monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() + 600 * 10**9)
    with store.in_use():
        log = ResultLog(store, "read", {}, PIXELS_RESULT)
        table = write_rows(store, "held_out", [{"image_id": "a"}])
        assert len(collect_garbage(store, keep=0).sizes) == 2
        assert (log.rows().count_rows(), store.exists(table.file)) == (1, True)
    collect_garbage(store, keep=0)
    assert [key for key, _ in Bucket(store.root.bucket).descendants("")] == [
        "format.json",
        "locks/clock",
    ]


def test_a_write_whose_answer_was_lost_still_holds_the_lock(store, monkeypatch):
    put_if = Bucket.put_if

    def repeated(bucket, key, data, etag):
        monkeypatch.setattr(Bucket, "put_if", put_if)
        put_if(bucket, key, data, etag)
        return put_if(bucket, key, data, etag)

    monkeypatch.setattr(Bucket, "put_if", repeated)
    with store.locks.try_hold("stage.request") as is_held:
        assert is_held


def test_a_gc_that_was_taken_for_dead_deletes_nothing_more(s3, store, monkeypatch):
    table = write_rows(store, "held_out", [{"image_id": "a"}])

    def losing_the_gate():
        with store.locks.gate(exclusive=True):
            s3.put(store.root / "locks/gate", b"")
            monkeypatch.setattr(time, "time", lambda real=time.time: real() + 100)  # it slept
            store.backend.remove([table.file])

    with pytest.raises(OutageError, match="took it for dead"):
        losing_the_gate()
    assert store.exists(table.file)


def test_gc_refuses_a_server_that_ignores_conditions(store, monkeypatch):
    store.write("note", b"")
    monkeypatch.setattr(Bucket, "put_if", lambda it, key, data, etag: it.put(key, data) or "tag")
    with pytest.raises(RunError, match="ignores conditional writes"):
        collect_garbage(store, keep=0)


@pytest.mark.integration
def test_a_living_holder_keeps_its_lock_and_files_and_a_killed_one_loses_them(store, holder):
    taken = store.locks.held()
    time.sleep(SECONDS + 2)
    assert (collect_garbage(store, keep=0).sizes, store.locks.held()) == ({}, taken)
    with store.locks.try_hold("stage.request") as is_held:
        assert not is_held
    holder.kill()
    with store.locks.hold("stage.request"):
        assert list(collect_garbage(store, keep=0).sizes) == [holder.table]


@pytest.mark.integration
def test_a_paused_holder_carries_on_if_nobody_took_it_for_dead(store, holder):
    with paused(holder):
        assert Store(store.root, read_only=True).runs_in_use() == set()
    holder.communicate("\n")
    assert (holder.returncode, store.exists("record")) == (0, True)


@pytest.mark.integration
def test_a_paused_holder_whose_files_were_collected_writes_no_record(store, holder):
    with paused(holder):
        assert list(collect_garbage(store, keep=0).sizes) == [holder.table]
    assert "took it for dead" in holder.communicate("\n")[1]
    assert not store.exists("record")
