"""Split and assemble work on whole columns, a shard at a time. Here they meet plain loops."""

import operator
import os
import tempfile
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infra.parcels import Parcel
from infra.processes import process_map
from infra.table_files import write_rows
from models.tokenizer import tokenize
from schemas.errors import RunError
from schemas.records import Record
from schemas.tables import TABLES
from schemas.tables.columns import Table
from tasks import shards
from tasks.assemble.structure import StructureFilter
from tasks.assemble.texts import tokenised_texts
from tests.project import artifacts

WORDS = ["a", "red", "Sky blue", "car,", "with", "3.5", "café", "&amp;", "it's", " ", "\t", "猫"]
SENTENCE = st.lists(st.sampled_from(WORDS), min_size=1, max_size=8).map(" ".join)
CAPTIONS = st.dictionaries(
    st.tuples(st.sampled_from("abc"), st.sampled_from("xy"), st.integers(0, 2)),
    st.lists(SENTENCE.map("dog {}".format), min_size=1, max_size=3),
    min_size=1,
)
STRUCTURE = StructureFilter()


def plain_texts(rows):
    for _, of_image in groupby(rows, itemgetter("image_id")):
        slots = groupby(of_image, itemgetter("view", "ordinal"))
        written = {slot: [row["text"] for row in sentences] for slot, sentences in slots}
        tokens = {slot: list(map(tokenize, sentences)) for slot, sentences in written.items()}
        longest = max(tokens, key=lambda slot: sum(map(len, tokens[slot])))
        yield {
            "captions": [
                {"view": view, "ordinal": ordinal, "sentences": sentences}
                for (view, ordinal), sentences in tokens.items()
            ],
            "structure": list(map(tokenize, STRUCTURE.chunks(written[longest]))),
        }


@given(CAPTIONS)
def test_columns_are_tokenised_like_rows(captions):
    rows = [
        {"image_id": image, "view": view, "ordinal": ordinal, "position": position, "text": text}
        for (image, view, ordinal), sentences in sorted(captions.items())
        for position, text in enumerate(sentences)
    ]
    table = pa.Table.from_pylist(rows, TABLES["subcaptions"].schema)
    assert tokenised_texts(table, []).to_pylist() == list(plain_texts(rows))


def test_an_image_is_never_cut_in_two(store, monkeypatch):
    monkeypatch.setitem(TABLES, "held_out", Table(TABLES["held_out"].schema, rows_per_group=2))
    stored = write_rows(store, "held_out", ({"image_id": i} for i in "bbbbbdeegg"))
    rows = shards.SortedRows(store, Record.model_construct(tables={"held_out": stored}), "held_out")
    taken = ["".join(rows.up_to(bound)["image_id"].to_pylist()) for bound in "abcfyz"]
    assert taken == ["", "bbbbb", "", "dee", "gg", ""]


def test_shards_in_other_processes_give_the_same_tables(project, monkeypatch):
    whole = project.run("caption=null", until="assemble")
    monkeypatch.setattr(shards, "IMAGES_PER_SHARD", 2)
    monkeypatch.chdir(project.folder)
    (project.folder / "tasks.py").write_text("raise SystemExit('the wrong module')")
    project.run("caption=null", "workers=2", until="split", force=["split"])
    sharded = project.run("caption=null", "workers=1", until="assemble", force=["assemble"])
    assert artifacts(sharded) == artifacts(whole)


def test_results_of_any_size_come_back_whole_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sizes = [3_000_000, 0, 70_000, 5, 1_000_000, 2, 0, 9, 400_000]
    found = list(process_map(np.arange, sizes, workers=2))
    assert all(np.array_equal(a, np.arange(n)) for a, n in zip(found, sizes, strict=True))
    with pytest.raises(ZeroDivisionError):
        list(process_map(partial(operator.truediv, 1), sizes, workers=2))
    assert not list(tmp_path.iterdir())


def test_a_result_that_cannot_be_written_or_read_whole_is_one_message(tmp_path):
    with pytest.raises(RunError, match=r"cannot write .* set TMPDIR"):
        Parcel.of(1, tmp_path / "gone" / "file")
    parcel = Parcel.of(np.arange(1000), tmp_path / "file")
    os.truncate(parcel.file, 4000)
    with pytest.raises(RunError, match="short"):
        parcel.open()


def test_a_dead_process_is_one_message():
    with pytest.raises(RunError, match="a worker process died"):
        list(process_map(os._exit, [1] * 8, workers=2))
