"""Whole training steps (forward, backward and AdamW) against open_clip's stock towers.

Both sides get the same weights, pixels, texts, losses, optimiser and precision. The weights are
random, which changes no timing. It needs only PyTorch, open_clip, SciPy and pydantic.
"""

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from random import Random
from typing import TypeVar

import open_clip
import torch

from benchmarks.harness import Row, Setting, Turn, in_turns, require
from benchmarks.step_costs import gigaflop, peak_gigaflops, refusing_to_synchronise, saved_megabytes
from benchmarks.stock_towers import StockTrainer, TrimmedTrainer
from benchmarks.subcaptions import SUBCAPTIONS, sentence_pools, slot_pools
from infra.devices import best_device, prefers_bf16, release_memory
from models.batch import Batch, collate
from models.preparation import prepare_model
from models.text_sampling import Sample, numbered
from models.tokenizer import tokenize
from models.trainer import Trainer
from schemas.config.train import BranchesConfig, TrainConfig
from schemas.model_spec import ModelSpec

Kind = TypeVar("Kind", bound=Trainer)

DEVICE = best_device()
BF16 = prefers_bf16(DEVICE)
_SIDE, _RATE, _MEMORY_BATCH = 224, 1e-5, 32


@dataclass(frozen=True)
class Case:
    label: str
    model: str
    config: TrainConfig
    draw: str
    texts: int
    pools: Callable[[Setting], list[list[str]]] = sentence_pools

    def trainer(self, kind: type[Kind], device: torch.device = DEVICE) -> Kind:
        """With QuickGELU, as under the default weights."""
        architecture = open_clip.get_model_config(self.model) | {"quick_gelu": True}
        colours = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD}
        spec = ModelSpec(name="", architecture=architecture, preprocess=colours, weights=None)
        with device if device.type == "meta" else nullcontext():
            model = prepare_model(spec, self.config, self.texts)
        return kind(model.to(device), self.config, bf16=BF16 and device == DEVICE)

    def batch(self, pools: list[list[str]], size: int, seed: int) -> Batch:
        rng, samples = Random(seed), []
        for pool in rng.sample(pools, size):
            texts = numbered(map(tokenize, rng.sample(pool, self.texts)))
            samples.append(Sample({self.draw: texts}))
        pixels = torch.randint(256, (size, _SIDE, _SIDE, 3), dtype=torch.uint8)
        return collate(samples, pixels, None, context_length=77)


_DREAMLIP = TrainConfig(recipe="dreamlip"), "subcaptions", SUBCAPTIONS
_HOLISTIC = TrainConfig(recipe="holistic", branches=BranchesConfig(encoder="mlp")), "slots", 5
FIRST = Case("`dreamlip`, K = 8, ViT-B/32", "ViT-B-32", *_DREAMLIP)
FINE = Case("`dreamlip`, K = 8, ViT-B/16", "ViT-B-16", *_DREAMLIP)
BRANCHED = Case("`holistic` with `mlp`, H = 5 sentences, ViT-B/32", "ViT-B-32", *_HOLISTIC)
WHOLE = Case("`holistic` with `mlp`, H = 5 captions, ViT-B/32", "ViT-B-32", *_HOLISTIC, slot_pools)

_COMPARISONS = [
    (FIRST, StockTrainer, "Stock open_clip towers", 3.0),
    (FIRST, TrimmedTrainer, "The same, text trimmed to the batch's longest", None),
    (FINE, StockTrainer, "Stock open_clip towers", 1.8),
    (BRANCHED, StockTrainer, "Stock towers, five full streams in three blocks", 2.0),
    (WHOLE, StockTrainer, "The same", None),
]


def measure(setting: Setting) -> Iterator[Row]:
    size, turns = setting.sized(small=(2, 1), usual=(8, 3), full=(32, 5))
    if DEVICE.type == "cuda":
        size, turns = setting.sized(small=(32, 3), usual=(256, 20), full=(256, 100))
    for case, kind, peer, target in _COMPARISONS:
        pools = case.pools(setting)
        batches = [case.batch(pools, size, seed) for seed in range(turns)]
        warm_ups = batches[:3] if DEVICE.type == "cuda" else [case.batch(pools, 2, turns)]
        timed = _time(case, kind, warm_ups, batches)
        release_memory()
        work = f"{case.label}, batch {size}, {'bf16' if BF16 else 'fp32'}"
        yield Row(f"Training step, {work}", peer, target, timed)
        counted = _count(case, kind, batches[0])
        yield Row("Its matrix products", "The same", None, [counted], "GFLOP")
        if target:
            at_peak = counted.ours / peak_gigaflops(DEVICE, bf16=BF16)
            ours = statistics.median(turn.ours for turn in timed)
            yield Row("Its utilisation", "Our products at peak rate", None, [Turn(at_peak, ours)])
    size = size if setting.size == "small" else _MEMORY_BATCH
    yield _memory(FIRST.batch(FIRST.pools(setting), size, 0))


def _time(
    case: Case, kind: type[StockTrainer], warm_ups: list[Batch], batches: list[Batch]
) -> list[Turn]:
    stock, ours = case.trainer(kind), case.trainer(Trainer)

    def prepared(batch: Batch) -> Batch:
        stock.prepare(batch)
        return batch

    def our_step(batch: Batch) -> float:
        with refusing_to_synchronise(DEVICE) if ours.optimizer.state else nullcontext():
            loss = ours.step(batch, _RATE)["loss"]
        return loss.item()

    return in_turns(
        map(prepared, warm_ups + batches),
        peer=lambda batch: stock.step(batch, _RATE)["loss"].item(),
        ours=our_step,
        check=_check_losses,
        warm_ups=len(warm_ups),
    )


def _count(case: Case, kind: type[StockTrainer], batch: Batch) -> Turn:
    meta = torch.device("meta")
    stock = case.trainer(kind, meta)
    stock.prepare(batch)
    return Turn(gigaflop(stock, batch), gigaflop(case.trainer(Trainer, meta), batch))


def _memory(batch: Batch) -> Row:
    stock = FIRST.trainer(StockTrainer)
    stock.prepare(batch)
    theirs, their_loss = saved_megabytes(stock, batch)
    ours, our_loss = saved_megabytes(Trainer(stock.model, stock.config, bf16=BF16), batch)
    _check_losses(their_loss, our_loss)
    work = f"Activation memory, {FIRST.label}, batch {len(batch.parts[0].pixels)}"
    return Row(work, "Stock open_clip towers", 2, [Turn(theirs, ours)], "MB")


def _check_losses(theirs: float, ours: float) -> None:
    """Each side keeps its own weights from step to step, so this checks the gradients too."""
    agree = math.isclose(theirs, ours, rel_tol=0.05 if BF16 else 2e-3)
    require(agree, f"a loss of {theirs:.4f} and one of {ours:.4f}")
