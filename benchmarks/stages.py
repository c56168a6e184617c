"""Runs stages as the flow does, but without Prefect.

python -m benchmarks.stages STORE CONFIG_AS_JSON UNTIL
"""

import json
import sys
from pathlib import Path

import flows  # noqa: F401 (sets the process up as a run does)
from infra.store import Store
from schemas.config.pipeline import PipelineConfig
from schemas.records import Json, Run
from tasks.runner import run_stage, start_run


def run_before(store: Store, config: Json, last: str) -> Run:
    """Starts a run, and does all of it but its last stage."""
    run = start_run(store, PipelineConfig.model_validate(config), until=last)
    for stage in run.stages[:-1]:
        run_stage(store, run, stage)
    return run


def main(root: str, config: str, last: str) -> None:
    store = Store(Path(root))
    run = run_before(store, json.loads(config), last)
    run_stage(store, run, last)
    results = store.results(run).items()
    print(json.dumps({s: {"seconds": r.seconds, **r.counts.model_dump()} for s, r in results}))


if __name__ == "__main__":
    main(*sys.argv[1:])
