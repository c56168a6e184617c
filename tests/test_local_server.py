import os
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from flows.local_server import LocalServer
from schemas.errors import RunError

CAUGHT_IN_A_PASS = """
import asyncio, datetime, functools, sys
from flows.server_process import serve
from prefect.server.events import triggers

triggers.periodic_evaluation = lambda now: asyncio.sleep(3600)
triggers.consumer = functools.partial(triggers.consumer, datetime.timedelta(hours=1))
serve(int(sys.argv[1]), with_ui=False)
"""


def test_a_server_that_is_not_started_ends_and_builds_no_database(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    with LocalServer() as dropped, LocalServer() as orphan:
        orphan.process.stdin.close()
        assert orphan.process.wait(120) == 0
        dropped.stop()
    assert dropped.process.returncode is not None
    assert not list(tmp_path.glob("*.db"))


def test_a_server_that_died_while_waiting_is_one_message():
    with LocalServer() as server:
        server.process.kill()
        server.process.wait()
        with pytest.raises(RunError, match="did not start"):
            server.start()


def test_a_run_that_fails_its_checks_leaves_no_server(cli, project, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    before = set(psutil.Process().children())
    assert cli("run", project.config, "--until=nope").status == 2
    assert set(psutil.Process().children()) <= before


def test_stopping_does_not_wait_for_the_next_check_of_automations(tmp_path):
    settings = {"PREFECT_HOME": str(tmp_path), "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/automations/filter"
        process = subprocess.Popen(
            [sys.executable, "-c", CAUGHT_IN_A_PASS, str(listener.fileno())],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            bufsize=0,
        )
    try:
        process.stdin.write(b"\n")
        for _ in range(20):  # the first pass begins some moments after the first answer
            httpx.post(url, timeout=120).raise_for_status()
        process.communicate(timeout=60)
        assert process.returncode == 0
    finally:
        process.kill()
