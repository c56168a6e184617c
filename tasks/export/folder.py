"""Writes the export folder, and proves that it computes what the evaluated model does."""

import json
import shutil
import tempfile
from pathlib import Path

import open_clip
import torch

from infra.catalog import open_run
from infra.store import Store
from models.clip import Clip, seeded, unit
from models.programs import export_programs
from schemas.errors import InputError, RunError
from schemas.model_spec import BRANCHED_FILES
from schemas.records import Run
from tasks.evaluate.embedding import embed_texts
from tasks.export.card import model_card
from tasks.train.trained import model_of_run

_TOLERANCE = 1e-4
_PROBE_TEXTS = ["a dog", "Two red boats lie on a beach, under a cloudy sky.", "far too long " * 99]


def export_run(store: Store, run: Run, folder: Path) -> None:
    """The folder appears whole and checked, or not at all."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder")
    spec, results = model_of_run(store, run), store.results(run)
    stored = results["train"].record.model
    assert stored
    with open_run(store, run) as db:
        metrics = list(db.rows("from metrics"))
    model = Clip(spec).eval().requires_grad_(False)

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        for name in stored.files:
            shutil.copyfile(store.path(f"{stored.folder}/{name}"), draft / name)
        if spec.branches:
            config = draft / BRANCHED_FILES.config
            selected = json.loads(config.read_text()) | {"selection": spec.selection}
            config.write_text(json.dumps(selected, indent=2))
            for name, program in export_programs(model).items():
                torch.export.save(program, draft / f"{name}.pt2")
        (draft / "README.md").write_text(model_card(run, results, spec, metrics), encoding="utf-8")
        _require_same_embeddings(draft, model)
        draft.replace(folder)


@torch.no_grad()
def _require_same_embeddings(folder: Path, model: Clip) -> None:
    """Loads the folder as its card tells users to."""
    side = model.spec.preprocess["size"]
    with seeded(0):
        pixels = torch.randint(256, (3, side, side, 3), dtype=torch.uint8)
    if model.spec.branches:
        tokens = open_clip.tokenize(_PROBE_TEXTS, context_length=model.context_length)
        images = torch.export.load(folder / "image_encoder.pt2").module()(model.normalise(pixels))
        texts = torch.export.load(folder / "text_encoder.pt2").module()(tokens)
    else:
        stock = open_clip.create_model(f"local-dir:{folder}").eval()
        images = unit(stock.encode_image(model.normalise(pixels)))
        texts = unit(
            stock.encode_text(open_clip.get_tokenizer(f"local-dir:{folder}")(_PROBE_TEXTS))
        )

    pairs = (images, model.embed_images(pixels)), (texts, embed_texts(model, _PROBE_TEXTS))
    difference = torch.cat([a.flatten() - b.flatten() for a, b in pairs]).abs().max()
    if not difference <= _TOLERANCE:
        raise RunError(f"the export differs from the evaluated model by {difference:.1e}")
