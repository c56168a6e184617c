"""An export's model card: how to load it, how it scored and where it came from."""

import json
import re

from infra.table_files import Row
from schemas.model_spec import BRANCHED_FILES, ModelSpec
from schemas.records import Run, StageResult

_STOCK_USAGE = """\
import open_clip

model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
images = model.eval().encode_image(preprocess(image)[None], normalize=True)
texts = model.encode_text(tokenizer(["a dog"]), normalize=True)
"""

_BRANCHED_USAGE = """\
import open_clip  # only for its image transform and its tokenizer
import torch

preprocess = open_clip.image_transform(
    {size},
    is_train=False,
    mean={mean},
    std={std},
    interpolation="{interpolation}",
    resize_mode="{resize_mode}",
)
tokens = open_clip.tokenize(["a dog"], context_length={context_length})
images = torch.export.load(f"{{folder}}/image_encoder.pt2").module()(preprocess(image)[None])
texts = torch.export.load(f"{{folder}}/text_encoder.pt2").module()(tokens)
"""


def model_card(
    run: Run, results: dict[str, StageResult], spec: ModelSpec, metrics: list[Row]
) -> str:
    train = results["train"].record
    lineage = {
        stage: result.record.model_dump(include={"artifact", "inputs", "settings", "details"})
        for stage, result in results.items()
    }
    sections = [
        f"# {_escaped(run.config['name'])}",
        f"A CLIP model trained with the `{train.settings['recipe']}` recipe by prismclip "
        f"{train.code_version}, in the run `{run.id}`.",
        "## Use",
        _usage(spec),
        "## Scores",
        _scores(metrics),
        *(f"Warning: {_escaped(text)}." for r in results.values() for text in r.record.warnings),
        "## Lineage",
        f"```json\n{json.dumps(lineage, indent=2, ensure_ascii=False)}\n```",
    ]
    return "\n\n".join(sections) + "\n"


def _usage(spec: ModelSpec) -> str:
    intro = "`folder` is this folder, and `image` is an upright RGB Pillow image."
    if not spec.branches:
        return f"{intro}\n\n```python\n{_STOCK_USAGE}scores = images @ texts.T\n```"
    if spec.selection == "best":
        meaning, scores = (
            "holds every branch, and the best one counts",
            "(images @ texts.T).amax(1)",
        )
    else:
        which = "all" if spec.selection == "mean" else str(list(spec.selection))
        meaning = f"is the mean of its branches ({which}). Do not normalise it again"
        scores = "images @ texts.T"
    context_length = spec.architecture["text_cfg"].get("context_length", 77)
    code = _BRANCHED_USAGE.format(**spec.preprocess, context_length=context_length)
    return (
        f"The image encoder has {spec.branches.count} `{spec.branches.encoder}` branches, which "
        f"open_clip cannot hold, so both encoders are `torch.export` programs. {intro}\n\n"
        f"```python\n{code}scores = {scores}\n```\n\n"
        f"An image's embedding {meaning}. `{BRANCHED_FILES.weights}` holds the same weights, for "
        "`prismclip eval` and for further training."
    )


def _scores(metrics: list[Row]) -> str:
    if not metrics:
        return "The run did not evaluate this model."
    lines = [
        "| Data | Images | Protocol | Metric | Model | Value | 95% interval |",
        "|---" * 7 + "|",
    ]
    for row in sorted(metrics, key=lambda row: (row["task"], row["dataset"], row["metric"])):
        cells = (
            "{images} | {protocol} | `{metric}` | {model} | {value:.3f} | {low:.3f} to {high:.3f}"
        )
        lines.append(f"| {_escaped(row['dataset'])} | {cells.format(**row)} |")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Markdown shows it as it is."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$]", r"\\\g<0>", " ".join(text.split()))
