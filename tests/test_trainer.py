"""The training step: every way of executing it gives the gradients of the plain one."""

import math
from random import Random

import pytest
import torch

from infra.clip_models import find_model
from models import patch_losses
from models.batch import collate
from models.preparation import prepare_model
from models.recipes import RECIPES
from models.shares import WHOLE
from models.trainer import Trainer
from schemas.config.train import TrainConfig

VIEWS = ["long", "original", "short"]
RARE_VIEWS = {0: ["rare"], 6: ["mood"]}


def debug_config(recipe="prism", **settings):
    return TrainConfig(recipe=recipe, model="debug", subcaptions=4, **settings)


def make_trainer(config, *, bf16=False, share=WHOLE):
    model = prepare_model(find_model("debug", pretrained=None), config, slots=len(VIEWS))
    return Trainer(model, config, bf16=bf16, share=share)


def make_batch(trainer, images=7):
    """With missing and rare views, short pools and repeated texts."""
    rng, generator, reads = Random(0), torch.Generator().manual_seed(0), trainer.objective.reads

    def sentences():
        return [rng.choices(range(3), k=rng.randint(1, 4)) for _ in range(rng.randint(1, 3))]

    samples = []
    for number in range(images):
        views = rng.sample(VIEWS, rng.randint(1, 3)) + RARE_VIEWS.get(number, [])
        captions = [{"view": view, "ordinal": 0, "sentences": sentences()} for view in views]
        texts = {"captions": captions, "structure": sentences()}
        samples.append(trainer.objective.draw(texts, rng, 77))
    places = list(trainer.share.places(images))
    pixels = torch.randint(256, (images, 64, 64, 4), generator=generator).byte()[places]
    own, edges = [samples[at] for at in places], pixels[..., 3:] if "edges" in reads else None
    slots = [(view, 0) for view in VIEWS]
    return collate(own, pixels[..., :3], edges, 77, slots, trainer.config.micro_batch_size)


def gradients(config, share=WHOLE, images=7):
    trainer = make_trainer(config, share=share)
    values = trainer.backward(make_batch(trainer, images))
    named = trainer.model.named_parameters()
    return values | {name: p.grad for name, p in named if p.grad is not None}


VARIANTS = [{"recipe": recipe} for recipe in RECIPES] + [
    {"branches": {"encoder": "mlp", "count": 2, "per_image": True, "matching": "greedy"}},
    {"tuning": "adapters", "grouping": {"negatives": "other-images"}, "max_span": 3},
    {"recipe": "clip", "weights": {"local": 1}},
    {"recipe": "dreamlip", "grouping": {"negatives": "same-image"}},
    {"recipe": "structxlip", "structure": {"edge_colour_loss": "cosine"}},
    {"recipe": "holistic", "branches": {"matching": "fixed", "count": 4}},
]


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
@pytest.mark.parametrize(
    "execution",
    [{"micro_batch_size": 2}, {"micro_batch_size": 4, "activation_checkpointing": True}],
    ids=["micro", "micro-checkpointed"],
)
def test_micro_batches_give_the_whole_batchs_gradients(settings, execution, monkeypatch):
    monkeypatch.setattr(patch_losses, "GROUP_SIZE", 3)  # groups cut across the micro-batches
    whole = gradients(debug_config(**settings))
    assert whole["stock.logit_scale"].abs() > 1e-3
    parts = gradients(debug_config(**settings, **execution))
    torch.testing.assert_close(parts, whole, atol=1e-4, rtol=1e-4)


def test_micro_batches_and_checkpointing_keep_fewer_activations():
    def saved_bytes(**execution):
        trainer, sizes = make_trainer(debug_config(**execution)), []
        part = make_batch(trainer).parts[0]
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), print):
            trainer.encode(part)
        return sum(sizes)

    assert saved_bytes(micro_batch_size=2) < 0.6 * saved_bytes()
    assert saved_bytes(activation_checkpointing=True) < 0.5 * saved_bytes()


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_a_step_never_waits_for_the_device(settings):
    """Meta tensors have no values, so reading one on the host raises."""
    config = debug_config(**settings, micro_batch_size=4)
    trainer = make_trainer(config)
    trainer.model.to("meta")
    assert trainer.backward(make_batch(trainer))["loss"].is_meta


@pytest.mark.parametrize("encoder", ["cls", "mlp"])
def test_bf16_stays_close_to_fp32(encoder):
    config = debug_config(branches={"encoder": encoder, "matching": "fixed"}, micro_batch_size=4)
    trainers = [make_trainer(config, bf16=bf16) for bf16 in (False, True)]
    fp32, bf16 = (trainer.step(make_batch(trainer), 1e-3)["loss"] for trainer in trainers)
    assert fp32 != bf16
    torch.testing.assert_close(bf16, fp32, rtol=0.03, atol=0)


def test_the_scale_is_capped_and_only_matrices_decay():
    trainer = make_trainer(debug_config(branches={"encoder": "mlp"}))
    trainer.model.stock.logit_scale.data.fill_(9)
    trainer.step(make_batch(trainer), 1e-3)
    assert trainer.model.stock.logit_scale.item() == pytest.approx(math.log(100))

    decayed = set(trainer.optimizer.param_groups[0]["params"])
    names = {name for name, p in trainer.model.named_parameters() if p in decayed}
    assert "branches.layers.0.weight" in names
    assert not [name for name in names if "bias" in name or "ln_" in name or "scale" in name]


def test_holistic_with_one_branch_is_one_to_multi():
    holistic = gradients(debug_config(recipe="holistic", branches={"count": 1}))
    plain = gradients(debug_config(recipe="one-to-multi"))
    for name in ("loss", "stock.visual.proj", "stock.text_projection"):
        torch.testing.assert_close(holistic[name], plain[name], atol=1e-5, rtol=1e-4)
