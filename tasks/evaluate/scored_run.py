"""Scores the two models of a run, and writes the stage's tables."""

from collections.abc import Iterable
from functools import partial

from infra.blobs import write_blobs
from infra.devices import release_memory
from infra.hashing import Hashed
from infra.store import Store
from infra.table_files import Row, write_rows
from schemas.records import StoredTable
from tasks.evaluate import report
from tasks.evaluate.benchmark import Benchmark
from tasks.evaluate.branch_views import branch_views
from tasks.evaluate.caveats import caveats
from tasks.evaluate.pictures.grounding import grounding_pictures
from tasks.evaluate.pictures.results import result_pictures
from tasks.evaluate.scoring import Scorer
from tasks.stage import Job, Output
from tasks.train.stage import starting_model
from tasks.train.trained import trained_model


def score_run(job: Job, benchmarks: list[Benchmark]) -> Output:
    new_scorer = partial(Scorer, job.store, workers=job.config.workers, force=job.force)
    spec = trained_model(job.store, job.inputs["train"], job.config.eval.branches)
    baseline = new_scorer("baseline", starting_model(job.config.train)).score(benchmarks)
    release_memory()
    scorer = new_scorer("trained", spec)
    trained = scorer.score(benchmarks)
    scored = baseline + trained

    pictures = [
        row for pair in zip(baseline, trained, strict=True) for row in result_pictures(*pair)
    ]
    with job.catalog() as db:
        views = branch_views(db, scorer)
        pictures += grounding_pictures(db, scorer)
        warnings = [*report.cut_captions(scored), *caveats(db, benchmarks)]
    rows: dict[str, Iterable[Row]] = {
        **{name: report.rows(scored, name) for name in report.SCORE_TABLES},
        "branch_views": views,
        "rejects": (
            {"stage": "evaluate", "source": source, "reason": reason}
            for source, reason in report.left_out(scored)
        ),
    }
    tables = {name: write_rows(job.store, name, found) for name, found in rows.items()}
    tables["pictures"] = _write_pictures(job.store, pictures)
    computed = sum(pair.was_computed for pair in scored)
    details = {"sets": [benchmark.describe() for benchmark in benchmarks]}
    return Output(tables, computed, len(scored) - computed, details=details, warnings=warnings)


def _write_pictures(store: Store, pictures: list[Row]) -> StoredTable:
    blobs = [Hashed.of(row["picture"]) for row in pictures]
    _, refs = write_blobs(store, blobs)
    pointing = (row | {"picture": refs[b.digest]} for row, b in zip(pictures, blobs, strict=True))
    return write_rows(store, "pictures", pointing)
