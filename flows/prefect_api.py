"""Gives the command line's flows a Prefect API to report to, with no set-up.

Task records reach a server as events, some time after the task has ended. Prefect's own
temporary server stops without waiting for them, and such tasks stay "Running" in the UI for
ever. Ours is stopped only when they have been saved.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.runtime import task_run
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from flows.local_server import LocalServer
from schemas.errors import RunError

_SAVE_SECONDS = 30

_started_tasks: set[UUID] = set()


def note_task_started() -> None:
    """Every task calls this, so that `prefect_api` knows which records to wait for."""
    _started_tasks.add(UUID(task_run.id))


def is_deployed() -> bool:
    """Whether a worker runs this flow. `prefect.runtime` would ask the server."""
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


@contextmanager
def prefect_api(standby: LocalServer | None = None) -> Iterator[None]:
    """Flows called inside report to the configured server, or else to a local one."""
    if get_current_settings().api.url:
        if standby:
            standby.stop()
        _require_answer()
        yield
        return
    _started_tasks.clear()
    server = standby or LocalServer()
    with server, temporary_settings({PREFECT_API_URL: f"{server.url}/api"}):
        server.start()
        try:
            yield
        finally:
            EventsWorker.drain_all(timeout=_SAVE_SECONDS)
            APILogWorker.drain_all(timeout=_SAVE_SECONDS)
            _wait_for_task_records()


def _require_answer() -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            # Without the address, which may hold a password.
            raise RunError(
                f"the Prefect server that PREFECT_API_URL names does not answer "
                f"({type(error).__name__}): start it, or unset that to run without one"
            )


def _wait_for_task_records() -> None:
    ours = TaskRunFilter(id=TaskRunFilterId(any_=list(_started_tasks)))
    deadline = time.monotonic() + _SAVE_SECONDS
    with get_client(sync_client=True) as client:
        while _started_tasks and time.monotonic() < deadline:
            saved = client.read_task_runs(task_run_filter=ours)
            if sum(bool(t.state and t.state.is_final()) for t in saved) == len(_started_tasks):
                return
            time.sleep(0.1)
