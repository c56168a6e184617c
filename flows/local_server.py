"""Starts a Prefect server on loopback, on Prefect's own database."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

from schemas.errors import InputError, RunError

_HOST = "127.0.0.1"
_START_SECONDS = 180  # the first start builds the database, perhaps on a busy machine
_STOP_SECONDS = 20
_SETTINGS = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR",
}


class LocalServer:
    """A context manager. Its process imports Prefect at once, and then waits for `start`.

    So a command can do its own imports and checks meanwhile, and drop the server if they fail.
    """

    def __init__(self, port: int = 0, *, with_ui: bool = False) -> None:
        """Port 0 takes any free one."""
        try:
            listener = socket.create_server((_HOST, port))
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on port {port}: choose another with --port") from error
        self._port = listener.getsockname()[1]
        self.url = f"http://{_HOST}:{self._port}"
        # By default any web page that the user opens may read and write the API.
        environment = os.environ | _SETTINGS | {"PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.url}
        if with_ui:
            environment["PREFECT_SERVER_UI_STATIC_DIRECTORY"] = str(_prefect_home() / "ui")
        # -P keeps the working folder, which may hold a user's own modules, off the import path.
        command = [sys.executable, "-P", "-m", "flows.server_process", str(listener.fileno())]
        self._output, self._has_started = tempfile.TemporaryFile(), False  # noqa: SIM115
        with listener:
            self.process = subprocess.Popen(
                [*command, "ui" if with_ui else "api"],
                bufsize=0,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C stops the run, and the server records that
            )

    def start(self) -> None:
        from filelock import FileLock

        assert self.process.stdin
        (home := _prefect_home()).mkdir(parents=True, exist_ok=True)
        with FileLock(home / "prismclip-server.lock"):  # two must not build the database at once
            self._has_started = True
            with suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")
            if _answers(self._port):
                return
        self._output.seek(0)
        last_words = self._output.read().decode(errors="replace").strip()[-1000:]
        raise RunError(f"the Prefect server in {home} did not start: {last_words}")

    def stop(self) -> None:
        """One that was never started has not touched the database, and is killed at once."""
        if self._has_started:
            self._has_started = False
            with suppress(subprocess.TimeoutExpired):
                self.process.communicate(timeout=_STOP_SECONDS)  # closes its standard input
        with self.process:  # waits for its end
            self.process.kill()
        self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


@contextmanager
def local_server(port: int = 0, *, with_ui: bool = False) -> Iterator[LocalServer]:
    """One that has started."""
    with LocalServer(port, with_ui=with_ui) as server:
        server.start()
        yield server


def _prefect_home() -> Path:
    from prefect.settings import get_current_settings

    return get_current_settings().home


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
