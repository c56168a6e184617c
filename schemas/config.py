"""What a `prismclip.yaml` may hold. docs/config.md describes every key."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from schemas.prompts import DEFAULT_PROMPTS, ORIGINAL_VIEW


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    base = info.context["base"] if info.context else Path.cwd()
    # Not resolve(): a link such as `latest` keeps the name that the user gave it.
    return Path(os.path.normpath(base / path.expanduser()))


def _name_or_local_path(value: str, info: ValidationInfo) -> str:
    path = _beside_config(Path(value), info)
    return str(path) if value.startswith((".", "/", "~")) or path.exists() else value


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _shorthand_for(key: str) -> BeforeValidator:
    """Lets a plain string stand for a mapping with that one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
NameOrPath = Annotated[Text, AfterValidator(_name_or_local_path)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_a_truth_value)]
Count = Annotated[Whole, Field(ge=1)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_a_truth_value)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class LabelledSet(Section):
    """A folder of images with classes or masks."""

    path: Annotated[Path, AfterValidator(_beside_config)]
    split: Text | None = None
    limit: Count | None = None

    @field_validator("path", mode="before")
    @classmethod
    def _is_local(cls, path: Any) -> Any:
        if path == "" or "://" in str(path):
            raise ValueError("must be the path of a local folder")
        return path


class CaptionedSet(LabelledSet):
    """A folder of images that may have captions."""

    format: Literal["folder", "flickr8k", "coco"] | None = None


class Prompt(Section):
    text: Text
    model: NameOrPath | None = None
    max_tokens: Count | None = None

    @field_validator("text")
    @classmethod
    def _has_no_placeholder(cls, text: str) -> str:
        if "<image>" in text:
            raise ValueError("leave out <image>: the image is always put before the prompt")
        return text


class CaptionConfig(Section):
    model: NameOrPath = "HuggingFaceTB/SmolVLM-256M-Instruct"
    engine: Literal["auto", "transformers"] = "auto"
    endpoints: list[Text] = []
    max_tokens: Count = 128
    batch_size: Count = 8
    prompts: dict[Text, Annotated[Prompt, _shorthand_for("text")]] = Field(
        default={view: Prompt(text=text) for view, text in DEFAULT_PROMPTS.items()}, min_length=1
    )

    @field_validator("endpoints")
    @classmethod
    def _engine_has_endpoints(cls, endpoints: list[str]) -> list[str]:
        if endpoints:
            raise ValueError("the transformers engine runs in-process and takes no endpoints")
        return endpoints

    @field_validator("prompts")
    @classmethod
    def _leaves_original_free(cls, prompts: dict[str, Prompt]) -> dict[str, Prompt]:
        if ORIGINAL_VIEW in prompts:
            raise ValueError(f"`{ORIGINAL_VIEW}` names the captions that came with the data")
        return prompts


class EdgesConfig(Section):
    low_threshold: NonNegative = 100.0
    high_threshold: NonNegative = 200.0

    @model_validator(mode="after")
    def _thresholds_are_ordered(self) -> Self:
        if self.low_threshold > self.high_threshold:
            raise ValueError("low_threshold is above high_threshold")
        return self


class GroupingConfig(Section):
    threshold: Annotated[NonNegative, Field(le=1)] = 0.5
    negatives: Literal["same-image", "other-images"] = "same-image"


class BranchesConfig(Section):
    encoder: Literal["cls", "mlp"] | None = None
    count: Annotated[Count, Field(le=32)] | None = None
    matching: Literal["hungarian", "greedy", "fixed"] = "hungarian"
    per_image: bool = False


class StructureConfig(Section):
    edge_colour_loss: Literal["contrastive", "cosine"] = "contrastive"
    appearance_words: list[Text] = []


class TermWeights(Section):
    """None leaves a term at its recipe's weight, and 0 switches it off."""

    contrastive: NonNegative | None = None
    matching: NonNegative | None = None
    diversity: NonNegative | None = None
    grouping: NonNegative | None = None
    edge_text: NonNegative | None = None
    local: NonNegative | None = None
    edge_colour: NonNegative | None = None


class TrainConfig(Section):
    recipe: Literal["clip", "one-to-multi", "dreamlip", "holistic", "structxlip", "prism"] = "prism"
    model: NameOrPath = "ViT-B-32"
    pretrained: NameOrPath | None = "openai"
    steps: Count | None = None
    epochs: Count | None = None
    batch_size: Annotated[Count, Field(ge=2)] = 32
    seed: Annotated[Whole, Field(lt=2**63)] = 0
    views: Annotated[list[Text], Field(min_length=1)] | None = None
    learning_rate: Annotated[NonNegative, Field(gt=0)] | None = None
    weight_decay: NonNegative = 0.2
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    tuning: Literal["full", "adapters"] = "full"
    adapter_rank: Count = 16
    long_text: bool = False
    validation_images: Annotated[Whole, Field(le=10_000)] | None = None
    validate_every: Count = 200

    weights: TermWeights = TermWeights()
    subcaptions: Count = 8
    max_span: Annotated[Count, Field(le=3)] = 1
    grouping: GroupingConfig = GroupingConfig()
    branches: BranchesConfig = BranchesConfig()
    structure: StructureConfig = StructureConfig()

    micro_batch_size: Count | None = None
    activation_checkpointing: bool = False
    compile: bool = False
    checkpoint_minutes: NonNegative = 10.0

    EXECUTION_KEYS: ClassVar[set[str]] = {
        "micro_batch_size",
        "activation_checkpointing",
        "compile",
        "checkpoint_minutes",
    }
    """They change how a step is computed but not what, so a run can resume with other values."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both")
        if self.validation_images == 1:
            raise ValueError("validation_images must be 0, or at least 2")
        weights = self.pretrained or "openai"
        if (
            Path(self.model).is_absolute()
            and weights != "openai"
            and not Path(weights).is_absolute()
        ):
            raise ValueError("a model folder brings its own weights: remove `pretrained`")
        if self.tuning == "adapters" and not self.pretrained:
            raise ValueError("`tuning: adapters` needs pretrained weights")
        return self

    @property
    def peak_learning_rate(self) -> float:
        return self.learning_rate or (1e-5 if self.pretrained else 5e-4)

    def total_steps(self, steps_per_epoch: int) -> int:
        return self.steps or steps_per_epoch * (self.epochs or (2 if self.pretrained else 32))


BranchSelection = Literal["mean", "best"] | tuple[int, ...]
"""The mean of all branches, the best one for each pair, or the mean of those listed."""


class EvalConfig(Section):
    branches: BranchSelection = "mean"
    retrieval: list[Annotated[CaptionedSet, _shorthand_for("path")]] = []
    classification: list[Annotated[LabelledSet, _shorthand_for("path")]] = []
    segmentation: list[Annotated[LabelledSet, _shorthand_for("path")]] = []

    @field_validator("branches", mode="before")
    @classmethod
    def _names_branches(cls, value: Any) -> Any:
        numbers = value if isinstance(value, list | tuple) else [value]
        if numbers and all(type(number) is int and number >= 0 for number in numbers):
            return sorted(set(numbers))
        if value not in ("mean", "best"):
            raise ValueError("should be mean, best or a list of branch numbers, counted from 0")
        return value

    @property
    def is_empty(self) -> bool:
        return not (self.retrieval or self.classification or self.segmentation)


class PipelineConfig(Section):
    name: Annotated[Text, Field(max_length=100)] = "prismclip"
    data: Annotated[CaptionedSet, _shorthand_for("path")]
    caption: CaptionConfig | None = CaptionConfig()
    edges: EdgesConfig | None = EdgesConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    workers: Count | None = None

    @model_validator(mode="after")
    def _trains_on_known_views(self) -> Self:
        known = [ORIGINAL_VIEW, *(self.caption.prompts if self.caption else ())]
        for view in self.train.views or ():
            if view not in known:
                raise ValueError(f"train.views: `{view}` is not one of {', '.join(known)}")
        return self
