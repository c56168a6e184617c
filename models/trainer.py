"""One optimisation step, the same for every recipe."""

import math
from typing import Any

import torch
from torch import Tensor

from models.batch import Batch
from models.clip import Clip
from models.recipes import Features, active_terms, needs_patches
from schemas.config import TrainConfig

_MAX_WARMUP_STEPS = 2000
_MAX_SCALE = 100


def learning_rate_at(step: int, total_steps: int, peak: float) -> float:
    """Steps count from 0. Linear warm-up over a tenth of the run at most, then a half cosine."""
    warmup = min(_MAX_WARMUP_STEPS, total_steps // 10)
    if step < warmup:
        return peak * (step + 1) / warmup
    return peak * (1 + math.cos(math.pi * (step - warmup) / (total_steps - warmup))) / 2


class Trainer:
    def __init__(self, model: Clip, config: TrainConfig, *, bf16: bool) -> None:
        self.model = model.train()
        self.config = config
        self.bf16 = bf16
        # Gains, biases, the class token and the scale are not decayed.
        matrices = [parameter for parameter in model.parameters() if parameter.ndim >= 2]
        others = [parameter for parameter in model.parameters() if parameter.ndim < 2]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0}]
        self.optimizer = torch.optim.AdamW(
            groups,
            betas=(0.9, 0.98),
            eps=1e-6,
            weight_decay=config.weight_decay,
            fused=True,
        )

    def step(self, batch: Batch, learning_rate: float) -> dict[str, Tensor]:
        """Returns `loss`, `scale` and each unweighted term, still on the device."""
        with torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bf16):
            features = self.encode(batch.to(self.model.device))
        terms = {term: term.loss(features, self.config) for term in active_terms(self.config)}
        loss = torch.stack(
            [term.weight(self.config) * value for term, value in terms.items()]
        ).sum()
        loss.backward()

        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        with torch.no_grad():
            self.model.stock.logit_scale.clamp_(0, math.log(_MAX_SCALE))
        values = {"loss": loss, "scale": features.scale} | {t.name: v for t, v in terms.items()}
        return {name: value.detach() for name, value in values.items()}

    def encode(self, batch: Batch) -> Features:
        patches = None
        if needs_patches(self.config):
            images, patches = self.model.encode_images_and_patches(batch.pixels)
        else:
            images = self.model.encode_images(batch.pixels)
        # A missing text reads row 0, which the losses mask.
        rows = batch.text_ids.clamp(min=0)
        texts = self.model.encode_texts(batch.texts).index_select(0, rows.flatten())
        return Features(
            images, patches, texts.unflatten(0, rows.shape), batch.text_ids, self.model.scale
        )
