"""Starts a Prefect server on loopback, on Prefect's own database."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from filelock import FileLock
from prefect.settings import get_current_settings

from schemas.errors import InputError, RunError

_HOST = "127.0.0.1"
_START_SECONDS = 180  # the first start builds the database, perhaps on a busy machine
_STOP_SECONDS = 20


@dataclass(frozen=True)
class LocalServer:
    url: str
    process: subprocess.Popen[bytes]


@contextmanager
def local_server(port: int = 0, *, with_ui: bool = False) -> Iterator[LocalServer]:
    """Port 0 takes any free one."""
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {port}: choose another with --port") from error
    port = listener.getsockname()[1]
    url = f"http://{_HOST}:{port}"
    environment = os.environ | {
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        # By default any web page that the user opens may read and write the API.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url,
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR",
    }
    # -P keeps the working folder, which may hold a user's own modules, off the import path.
    command = [sys.executable, "-P", "-m", "flows.server_process", str(listener.fileno())]
    starting = FileLock(home / "prismclip-server.lock")  # two must not build the database at once
    with tempfile.TemporaryFile() as output, starting:
        with listener:
            process = subprocess.Popen(
                [*command, "ui" if with_ui else "api"],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C stops the run, and the server records that
            )
        try:
            is_up = _answers(port)
            starting.release()
            if not is_up:
                output.seek(0)
                last_words = output.read().decode(errors="replace").strip()[-1000:]
                raise RunError(f"the Prefect server in {home} did not start: {last_words}")
            yield LocalServer(url, process)
        finally:
            try:
                process.communicate(timeout=_STOP_SECONDS)  # closes its standard input
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _answers(port: int) -> bool:
    """The socket listens already, so this waits until the server is up or has died."""
    connection = HTTPConnection(_HOST, port, timeout=_START_SECONDS)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
