"""What each stage shows in the Prefect UI.

Prefect renders HTML in markdown and fetches its images. So markdown holds only ids and numbers,
and whatever a user or a model wrote goes into table artifacts, whose cells are plain text.
"""

import json
import re

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from infra.catalog import open_run
from infra.store import Store
from infra.table_files import Row
from schemas.records import Run, StageResult
from tasks.stage import Stage

_MAX_ROWS = 60
_BEFORE_AND_AFTER = """
    select dataset, metric, round(before.value, 3) as baseline, round(after.value, 3) as trained,
        round(after.value - before.value, 3) as change
    from metrics as before join metrics as after using (task, dataset, metric)
    where before.model = 'baseline' and after.model = 'trained'
    order by task, dataset, regexp_replace(metric, '\\d+$', ''), length(metric), metric
"""


def publish_overview(store: Store, run: Run) -> None:
    """For the run's own page: its stages, its scores and its config."""
    stages = [
        {"stage": name, **result.counts.model_dump(), "seconds": round(result.seconds, 1)}
        for name, result in store.results(run).items()
    ]
    with open_run(store, run) as db:
        scores = list(db.rows(_BEFORE_AND_AFTER))
    config = [{"key": key, "value": json.dumps(value)} for key, value in run.config.items()]
    _publish_tables(_key(run, "run"), {"stages": stages, "scores": scores, "config": config})


def publish_summary(store: Store, run: Run, stage: Stage) -> None:
    result, key = store.results(run)[stage.name], _key(run, stage.name)
    create_markdown_artifact(_markdown(run, result), key=key)

    with open_run(store, run) as db:
        preview = f"from ({stage.preview}) limit {_MAX_ROWS}"
        rejects = f"select source, reason from rejects where stage = ? limit {_MAX_ROWS}"
        tables = {
            "preview": list(db.rows(preview)) if stage.preview else [],
            "rejects": list(db.rows(rejects, stage.name)) if result.counts.rejected else [],
            "warnings": [{"warning": warning} for warning in result.record.warnings],
        }
    _publish_tables(key, tables)


def _key(run: Run, subject: str) -> str:
    """It depends only on the config's name, so each artifact has a timeline over runs."""
    return "-".join(re.findall("[a-z0-9]+", f"{run.config['name']} {subject}".lower()))


def _publish_tables(key: str, tables: dict[str, list[Row]]) -> None:
    for name, rows in tables.items():
        if rows:
            create_table_artifact(rows, key=f"{key}-{name}")


def _markdown(run: Run, result: StageResult) -> str:
    record, counts = result.record, result.counts
    facts = {
        "Run": f"`{run.id}`",
        "Artifact": f"`{record.artifact}`",
        "Made": f"{record.created:%Y-%m-%d %H:%M:%S} UTC",
        "Computed": f"{counts.computed:,}",
        "Reused": f"{counts.reused:,}",
        "Rejected": f"{counts.rejected:,}",
        "Seconds": f"{result.seconds:.1f}",
        **{f"Input `{name}`": f"`{artifact}`" for name, artifact in record.inputs.items()},
        **{f"Rows in `{name}`": f"{table.rows:,}" for name, table in record.tables.items()},
    }
    rows = "".join(f"| {name} | {value} |\n" for name, value in facts.items())
    return f"| Stage | {record.stage} |\n|---|---|\n{rows}"
