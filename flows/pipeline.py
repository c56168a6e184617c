"""The pipeline as Prefect flows: one flow per run, and inside it one per stage.

Flows and tasks are handed references, never tables, and Prefect caches nothing: the store alone
decides what is reused.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import State, flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from flows.prefect_api import note_task_started
from flows.summaries import publish_overview, publish_summary
from infra.config_file import load_config
from infra.progress import log
from infra.store import Store
from tasks.dag import STAGES
from tasks.runner import run_stage, start_run


@flow(name="prismclip", persist_result=False)
def pipeline(
    config: str,
    overrides: Sequence[str] = (),
    store: str | None = None,
    until: str | None = None,
    only: str | None = None,
    force: Sequence[str] = (),
) -> str:
    """Runs what is missing for a config file, like `prismclip run`. Returns the run's id."""
    opened = Store.at(store)
    loaded = load_config(Path(config), overrides)
    run = start_run(opened, loaded, until=until, only=only, force=force)
    started_run.fn(str(opened.root), run.id)
    return run.id


@flow(name="prismclip", persist_result=False)
def started_run(store: str, run_id: str) -> None:
    """Carries out a run whose config has been checked and recorded."""
    run = Store.at(store).load_run(run_id)
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(UUID(flow_run.id), f"{run.config['name']} {run_id}")
    states: dict[str, State[Any]] = {}
    for name in run.stages:
        upstream = [states[source] for source in STAGES[name].inputs if source in states]
        states[name] = STAGE_FLOWS[name](store, run_id, name, wait_for=upstream, return_state=True)
        states[name].result()  # raises if the stage failed
    summarise_run(store, run_id)


@flow(flow_run_name="{run_id}", persist_result=False)
def _stage_flow(store: str, run_id: str, stage: str) -> str:
    artifact = produce(store, run_id, stage)
    summarise(store, run_id, stage, wait_for=[artifact])
    return artifact


STAGE_FLOWS = {name: _stage_flow.with_options(name=name) for name in STAGES}


@task(task_run_name="produce {stage}", cache_policy=NO_CACHE, persist_result=False)
def produce(store: str, run_id: str, stage: str) -> str:
    """Returns the id of the stage's artifact."""
    note_task_started()
    opened = Store.at(store)
    result = run_stage(opened, opened.load_run(run_id), stage)
    counts = result.counts
    log.info(
        "%s: %d computed, %d reused, %d rejected in %.1f s",
        *(stage, counts.computed, counts.reused, counts.rejected, result.seconds),
    )
    for warning in result.record.warnings:
        log.warning("warning: %s", warning)
    return result.record.artifact


@task(task_run_name="summarise {stage}", cache_policy=NO_CACHE, persist_result=False)
def summarise(store: str, run_id: str, stage: str) -> None:
    note_task_started()
    opened = Store.at(store)
    publish_summary(opened, opened.load_run(run_id), STAGES[stage])


@task(task_run_name="summarise the run", cache_policy=NO_CACHE, persist_result=False)
def summarise_run(store: str, run_id: str) -> None:
    note_task_started()
    opened = Store.at(store)
    publish_overview(opened, opened.load_run(run_id))
