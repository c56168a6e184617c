"""What each stage shows in the Prefect UI.

Prefect renders HTML in markdown and fetches its images. So markdown holds only ids and numbers,
and whatever a user or a model wrote goes into table artifacts, whose cells are plain text.
"""

import re

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from infra.catalog import open_catalog
from infra.store import Store
from schemas.records import Run, StageResult
from tasks.stage import Stage

_MAX_ROWS = 60


def publish_summary(store: Store, run: Run, stage: Stage) -> None:
    """The keys depend only on the config's name, so each artifact has a timeline over runs."""
    results = store.results(run)
    result = results[stage.name]
    key = "-".join(re.findall("[a-z0-9]+", f"{run.config['name']} {stage.name}".lower()))
    create_markdown_artifact(_markdown(run, result), key=key)

    with open_catalog(store, (found.record for found in results.values())) as db:
        preview = f"from ({stage.preview}) limit {_MAX_ROWS}"
        rejects = f"select source, reason from rejects where stage = ? limit {_MAX_ROWS}"
        tables = {
            "preview": list(db.rows(preview)) if stage.preview else [],
            "rejects": list(db.rows(rejects, stage.name)) if result.counts.rejected else [],
            "warnings": [{"warning": warning} for warning in result.record.warnings],
        }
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
