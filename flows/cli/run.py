"""`prismclip run`"""

import os
from argparse import Namespace
from contextlib import nullcontext
from typing import Any

from flows.cli.loading import load_module
from flows.cli.output import command_line, print_json, print_metrics, print_table
from flows.local_server import LocalServer
from infra.catalog import open_run
from infra.config_file import load_config
from infra.store import Store, store_root
from schemas.config.pipeline import PipelineConfig
from schemas.errors import RunError
from schemas.records import Run
from tasks.report.run import report_name
from tasks.runner import start_run


def main(arguments: Namespace) -> None:
    store = Store.at(arguments.store)
    config = load_config(arguments.config, arguments.overrides)
    choices = {"until": arguments.until, "only": arguments.only, "force": arguments.force}
    carry_out(store, config, as_json=arguments.json, **choices)


def carry_out(store: Store, config: PipelineConfig, *, as_json: bool, **choices: Any) -> None:
    """`choices` are those of `start_run`."""
    # A profile may name a server too, but reading one takes most of Prefect's imports.
    with nullcontext() if os.environ.get("PREFECT_API_URL") else LocalServer() as standby:
        run = start_run(store, config, **choices)
        # Imported here, so that a bad config is reported without waiting for Prefect.
        load_module("flows.pipeline")
        from prefect.exceptions import Abort

        from flows.pipeline import started_run
        from flows.prefect_api import prefect_api

        with prefect_api(standby):
            try:
                started_run(str(store.root), run.id)
            except Abort as error:
                raise RunError(str(error)) from error
    _report(store, run, as_json=as_json)


def _report(store: Store, run: Run, *, as_json: bool) -> None:
    results, report = store.results(run), store.root / report_name(run)
    with open_run(store, run) as db:
        metrics = list(db.rows("from metrics"))
    stages = {
        name: {
            "artifact": result.record.artifact,
            **result.counts.model_dump(),
            "seconds": round(result.seconds, 3),
        }
        for name, result in results.items()
    }
    if as_json:
        print_json({"run": run.id, "stages": stages, "metrics": metrics, "report": str(report)})
        return

    rows = [
        [name, s["computed"], s["reused"], s["rejected"], f"{s['seconds']:.1f}", s["artifact"][:12]]
        for name, s in stages.items()
    ]
    columns = ["stage", "computed", "reused", "rejected", "seconds", "artifact"]
    print_table(columns, rows, title=f"run {run.id}")
    print_metrics(metrics)
    print()
    elsewhere = [] if store.root == store_root(None) else ["--store", str(store.root)]
    if "train" in results:
        print(f"Export the model: {command_line('export', run.id, 'my-model', *elsewhere)}")
    if any(result.counts.rejected for result in results.values()):
        print(f"See the rejects: {command_line('sql', 'from rejects', *elsewhere)}")
    print(f"Read the report: {report}")
    print(f"Open the UI: {command_line('ui')}")
