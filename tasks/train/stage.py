"""The train stage's request. PyTorch is imported late: earlier stages should not wait for it."""

from functools import partial

from infra.store import Store
from schemas.config import PipelineConfig, TrainConfig
from schemas.model_spec import ModelSpec
from tasks.stage import Work, blaming


def starting_model(config: TrainConfig) -> ModelSpec:
    from infra.clip_models import find_model

    with blaming("train.pretrained"):
        return find_model(config.model, config.pretrained, config.seed)


def check(config: PipelineConfig) -> None:
    from infra.clip_models import find_model
    from models.clip import require_patch_features
    from models.recipes import needs_patches

    # The architecture first, so that a model which will be refused is not downloaded.
    with blaming("train.model"):
        architecture = find_model(config.train.model, pretrained=None)
        if needs_patches(config.train):
            require_patch_features(architecture, f"the {config.train.recipe} recipe")
        if config.eval.segmentation:
            require_patch_features(architecture, "segmentation")
    starting_model(config.train)


def prepare(config: PipelineConfig, store: Store) -> Work:
    from infra.clip_models import model_identity
    from tasks.train.loop import train

    spec = starting_model(config.train)
    settings = config.train.model_dump(exclude={"model", "pretrained"})
    settings["learning_rate"] = config.train.peak_learning_rate
    settings["start"] = model_identity(store, spec)
    return Work(settings, partial(train, spec))
