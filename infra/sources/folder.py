"""Images at any depth. `NAME.txt` beside an image holds its captions, one per line."""

from collections.abc import Iterator
from pathlib import Path

from infra.sources.layout import (
    Entry,
    Layout,
    is_image,
    source_name,
    split_folder,
    subfolder_splits,
    walk,
)
from infra.text_files import read_lines
from schemas.errors import InputError


def _entries(root: Path, split: str | None) -> Iterator[Entry]:
    for folder, names in walk(split_folder(root, split)):
        texts = {name[:-4]: name for name in names if name.lower().endswith(".txt")}
        stems = {name.rpartition(".")[0] for name in names if is_image(name)}
        # IMG_1.JPG takes img_1.txt, unless there is an img_1.jpg whose caption that is.
        unclaimed = {stem.lower(): name for stem, name in texts.items() if stem not in stems}
        for name in filter(is_image, names):
            path, stem = folder / name, name.rpartition(".")[0]
            text = texts.get(stem) or unclaimed.get(stem.lower()) or unclaimed.get(name.lower())
            try:
                captions, problem = tuple(read_lines(folder / text)) if text else (), None
            except InputError:
                captions, problem = (), "its caption file cannot be read as UTF-8 text"
            yield Entry(source_name(root, path), path, captions, problem)


FOLDER = Layout(recognises=Path.is_dir, splits=subfolder_splits, entries=_entries)
