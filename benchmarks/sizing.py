"""Prints the tables of docs/sizing.md: what each full-scale config asks of GPUs and disk.

    python -m benchmarks.sizing PHOTOS CAPTIONS.jsonl

Bytes are measured by storing the photos, and operations by counting them in a real training step.
Each line of the file holds a VLM's detailed `caption`. The GPU's rates are assumptions.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from itertools import accumulate, cycle
from pathlib import Path
from random import Random

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from infra.catalog import open_run
from infra.clip_models import find_model
from infra.config_file import load_config
from infra.store import Store
from models.batch import collate
from models.preparation import prepare_model
from models.text_sampling import ImageTexts
from models.tokenizer import tokenize
from models.trainer import Trainer
from schemas.config.pipeline import PipelineConfig
from schemas.config.train import TrainConfig
from tasks.runner import run_stage, start_run
from tasks.split.sentences import split_caption

_CONFIGS = Path(__file__).parents[1] / "configs"
_RECIPES = ("dreamlip", "holistic", "structxlip", "prism")
_IMAGES = {"cc3m": 3_000_000, "cc12m": 12_000_000, "30m": 30_000_000}
_IMAGE_TOKENS = {"internvl2-8b": 7 * 256, "sharegpt4v-7b": 576}
_COUNTED_BATCH = 8
_ONE_SENTENCE = 0


@dataclass(frozen=True)
class PerImage:
    requests: int
    read_tokens: int
    written_tokens: float
    stored_bytes: float
    operations: float
    """Of one visit in training, forward and backward."""


def stand_in(caption: str, max_tokens: int) -> str:
    """The whole sentences that fit, and at least the first."""
    sentences = split_caption(caption, truncated=False)
    ends = accumulate(len(tokenize(sentence)) for sentence in sentences)
    return " ".join(sentences[: max(1, sum(end <= max_tokens for end in ends))])


def measure(config: PipelineConfig, photos: list[Path], captions: list[str]) -> PerImage:
    """Stores the photos with a stand-in for each view, and for the caption that came with them."""
    assert config.caption
    vlm, texts = config.caption, cycle(captions)
    limits = [_ONE_SENTENCE if view == "short" else vlm.max_tokens for view in vlm.prompts]
    views = [[stand_in(next(texts), limit) for limit in [_ONE_SENTENCE, *limits]] for _ in photos]
    with tempfile.TemporaryDirectory(prefix="prismclip-") as folder:
        manifest, store = Path(folder, "photos.jsonl"), Path(folder, "store")
        rows = ({"image": str(p), "captions": v} for p, v in zip(photos, views, strict=True))
        manifest.write_text("\n".join(map(json.dumps, rows)))
        dataset = _assemble(manifest, Store.at(str(store)), config)
        size = sum(file.stat().st_size for file in store.rglob("*.parquet"))
    written = sum(len(tokenize(text)) for _, *generated in views for text in generated)
    return PerImage(
        requests=len(limits),
        read_tokens=_IMAGE_TOKENS[vlm.model],
        written_tokens=written / len(photos),
        stored_bytes=size / len(photos),
        operations=count_operations(config.train, dataset),
    )


def _assemble(manifest: Path, store: Store, config: PipelineConfig) -> list[ImageTexts]:
    keys = {"data": str(manifest), "caption": None, "edges": config.edges}
    run = start_run(store, PipelineConfig.model_validate(keys), until="assemble")
    for stage in run.stages:
        run_stage(store, run, stage)
    with open_run(store, run) as db:
        rows = db.rows("from dataset order by image_id limit ?", _COUNTED_BATCH)
        return [ImageTexts(captions=row["captions"], structure=row["structure"]) for row in rows]


def count_operations(config: TrainConfig, dataset: list[ImageTexts]) -> float:
    """Per image. The weights are random and the pixels black, which changes no count."""
    start, rng = find_model(config.model, pretrained=None), Random(0)
    model = prepare_model(start, config, slots=len(dataset[0]["captions"]))
    trainer, context = Trainer(model, config, bf16=True), model.context_length
    side, reads = start.preprocess["size"], trainer.objective.reads
    pixels = torch.zeros(len(dataset), side, side, 3, dtype=torch.uint8)
    edges = pixels[..., :1] if "edges" in reads else None
    samples = [trainer.objective.draw(texts, rng, context) for texts in dataset]
    # Plain attention, and bf16 above: the counter does not know the CPU's own faster kernels.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        trainer.backward(collate(samples, pixels, edges, context))
    return counter.get_total_flops() / len(samples)


def _total(name: str, images: int, each: PerImage, rates: argparse.Namespace) -> str:
    train = load_config(_CONFIGS / f"{name}.yaml").train
    steps = train.total_steps(images // train.batch_size)
    captioning = each.read_tokens / rates.read_rate + each.written_tokens / rates.write_rate
    training = steps * train.batch_size * each.operations / (rates.teraflops * 1e12)
    return (
        f"| `{name}` | {images * each.requests / 1e6:.0f} M | {_hours(images * captioning)} "
        f"| {steps:,} | {_hours(training)} | {images * each.stored_bytes / 1e12:.1f} TB |"
    )


def _hours(seconds: float) -> str:
    """Two digits, which is more than the assumptions deserve."""
    return f"{float(f'{seconds / 3600:.2g}'):,g}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Size the full-scale configs.")
    parser.add_argument("photos", type=Path, help="a folder of JPEGs, of which 500 are read")
    parser.add_argument("captions", type=Path)
    parser.add_argument("--teraflops", type=float, default=200, help="of one GPU, in training")
    parser.add_argument("--read-rate", type=float, default=12_000, help="VLM tokens a second")
    parser.add_argument("--write-rate", type=float, default=4000, help="VLM tokens a second")
    arguments = parser.parse_args()
    photos = sorted(arguments.photos.absolute().rglob("*.jpg"))[:500]
    captions = [json.loads(line)["caption"] for line in arguments.captions.read_text().splitlines()]

    print("| Recipe | Requests | Tokens written | Stored | GFLOP per visit |\n|" + "---|" * 5)
    totals = []
    for recipe in _RECIPES:
        each = measure(load_config(_CONFIGS / f"{recipe}-cc3m.yaml"), photos, captions)
        print(
            f"| `{recipe}` | {each.requests} | {each.written_tokens:.0f} "
            f"| {each.stored_bytes / 1e3:.0f} kB | {each.operations / 1e9:.0f} |",
            flush=True,
        )
        totals += [
            _total(f"{recipe}-{s}", images, each, arguments) for s, images in _IMAGES.items()
        ]
    print("\n| Config | Requests | Captioning, GPU hours | Steps | Training, GPU hours | Store |")
    print("|" + "---|" * 6, *totals, sep="\n")


if __name__ == "__main__":
    main()
