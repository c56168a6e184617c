from random import Random

import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models.batch import collate
from models.losses import MISSING
from models.text_sampling import Sample, draw_chunks, structure_text
from models.tokenizer import tokenize
from schemas.config.train import TrainConfig
from tasks.assemble.structure import StructureFilter

FILTER = StructureFilter()


@pytest.mark.parametrize(
    ("caption", "structure"),
    [
        ("A brown dog runs down a wooden ramp.", "A dog runs down a ramp."),
        ("A black and white dog under a light blue sky.", "A dog under a sky."),
        ("A red, white, and blue flag on the left.", "A flag on the left."),
        ("An orange cat and a red apple.", "A cat and an apple."),
        ("A sky blue car next to a stainless steel fence.", "A car next to a fence."),
        ("A tall, furry animal with a blue-green collar.", "A tall animal with a collar."),
        ("A fluffy, small dog sits.", "A small dog sits."),
        ("The car on the right is red.", "The car on the right."),
        ("The gate is made of metal and has a lock.", "The gate has a lock."),
        ("A man in black is running.", "A man is running."),
        ("A table made of wood stands by a cream-colored wall.", "A table stands by a wall."),
        ("Red boats lie on a beach .", "boats lie on a beach ."),
        (
            "A glass table with a glass of water and an orange.",
            "A table with a glass of water and an orange.",
        ),
        ("A bored tank driver reads in dark light.", "A bored tank driver reads in dark light."),
        ("A red car.", "A red car."),  # too little would be left
    ],
)
def test_appearance_terms_go_and_the_rest_is_tidy(caption, structure):
    assert FILTER.sentences([caption]) == [structure]


def test_users_extend_the_lexicon(project):
    (project.data / "0.txt").write_text("Short.\nA Duck Egg vase on a red shelf.")
    words = "train.structure.appearance_words=[duck egg]"
    project.run(
        "caption=null", "eval.retrieval=[data]", "leak_check=false", words, until="assemble"
    )
    [(chunks,)] = project.sql(
        "select structure from dataset join images using (image_id) where source = '0.png'"
    )
    assert chunks == [tokenize("A vase on a shelf.")]


@given(
    st.lists(
        st.sampled_from(["a", "red", "dog", "and", "glass", ",", "is", "with", "."]), min_size=1
    )
)
def test_chunks_are_short_and_join_to_the_structure_text(words):
    caption = [" ".join([*words, "x"])]
    chunks = FILTER.chunks(caption)
    assert " ".join(chunks).split() == " ".join(FILTER.sentences(caption)).split()
    assert all(1 <= len(chunk.split()) <= 6 for chunk in chunks)


def test_a_chunk_decodes_to_its_own_words():
    captions = [
        ["A red kite, and a shiny metal pole."],
        ["A kite flies over a green hill.", "Far " * 90],
    ]
    samples = []
    for caption in captions:
        chunks = FILTER.chunks(caption)
        texts = {"structure": list(map(tokenize, chunks))}
        drawn = {"one": {("drawn", 0): tokenize(caption[0])}}
        drawn["structure"] = structure_text(texts, Random(0), TrainConfig())
        samples.append(Sample(drawn, draw_chunks(texts, Random(0), 20)))

    batch = collate(samples, torch.zeros(len(samples)), None, 20)
    [part], decode = batch.parts, open_clip.get_tokenizer("ViT-B-32").decode
    found = [
        {
            decode(part.texts.tokens[part.texts.span_nodes[part.texts.span_ids == row]]).strip()
            for row in rows[ids != MISSING]
        }
        for rows, ids in zip(part.rows["chunks"], batch.text_ids["chunks"], strict=True)
    ]
    assert found[0] == {"a kite ,", "and a pole ."}
    assert found[1] == {"a kite flies over a hill .", "far " * 5 + "far", "far " * 4 + "far"}
