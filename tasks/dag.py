"""Every stage, declared once. Runs, flows and the command line all read this."""

from schemas.config import PipelineConfig
from schemas.errors import InputError
from tasks import caption, edges, ingest
from tasks.assemble import stage as assemble
from tasks.evaluate import VERSION as EVALUATE_VERSION
from tasks.evaluate import stage as evaluate
from tasks.split import stage as split
from tasks.stage import Stage
from tasks.train import stage as train

_DECLARED = (
    Stage(
        name="ingest",
        inputs=(),
        section="data",
        version=1,
        prepare=ingest.prepare,
        check=ingest.check,
        preview="select source, width, height from images",
    ),
    Stage(
        name="caption",
        inputs=("ingest",),
        section="caption",
        version=caption.VERSION,
        prepare=caption.prepare,
        check=caption.check,
        preview="""select source, view, text from captions join (from images limit 5)
            using (image_id) order by image_id, view, ordinal""",
    ),
    Stage(
        name="split",
        inputs=("ingest", "caption"),
        section=None,
        version=1,
        prepare=split.prepare,
        preview="""select view, count(distinct (image_id, ordinal)) as captions,
            count(*) as subcaptions from subcaptions group by view order by view""",
    ),
    Stage(
        name="edges",
        inputs=("ingest",),
        section="edges",
        version=edges.VERSION,
        prepare=edges.prepare,
    ),
    Stage(
        name="assemble",
        inputs=("ingest", "split", "edges"),
        section=None,
        version=1,
        prepare=assemble.prepare,
        check=assemble.check,
    ),
    Stage(
        name="train",
        inputs=("assemble",),
        section="train",
        version=1,
        prepare=train.prepare,
        check=train.check,
        preview="""select max(step) as step, round(avg(loss), 4) as loss,
            round(arg_max(validation_loss, step)::double, 4) as validation_loss
            from (select *, ntile(20) over (order by step) as part from training)
            group by part order by step""",
    ),
    Stage(
        name="evaluate",
        inputs=("ingest", "assemble", "train"),
        section="eval",
        version=EVALUATE_VERSION,
        prepare=evaluate.prepare,
        check=evaluate.check,
        preview="""select dataset, protocol, metric, model, round(value, 4) as value,
            round(low, 4) as low, round(high, 4) as high from metrics order by all""",
    ),
)

STAGES = {stage.name: stage for stage in _DECLARED}
"""In an order in which every stage follows its inputs."""


def enabled_stage(config: PipelineConfig, name: str) -> Stage:
    if name not in STAGES:
        raise InputError(f"`{name}` is not a stage: choose from {', '.join(STAGES)}")
    if not STAGES[name].is_enabled(config):
        raise InputError(f"the stage {name} is turned off by `{STAGES[name].section}: null`")
    return STAGES[name]


def stages_up_to(config: PipelineConfig, last: str | None) -> list[Stage]:
    """`last` and all that it depends on, or every enabled stage."""
    needed = {enabled_stage(config, last).name} if last else set(STAGES)
    for stage in reversed(STAGES.values()):
        if stage.name in needed:
            needed.update(stage.inputs)
    return [stage for stage in STAGES.values() if stage.name in needed and stage.is_enabled(config)]
