from collections import Counter
from random import Random

import pytest
import torch

from models.batch import collate
from models.losses import MISSING
from models.text_sampling import (
    MAX_SLOTS_PER_VIEW,
    Sample,
    every_caption,
    longest_caption,
    one_caption,
    some_subcaptions,
)
from schemas.config.train import TrainConfig

CONFIG = TrainConfig()


def caption(view, *sentences, ordinal=0):
    return {"view": view, "ordinal": ordinal, "sentences": [[token] for token in sentences]}


def collate_texts(samples, **options):
    return collate(samples, torch.zeros(len(samples)), None, 77, **options)


def test_every_sentence_is_drawn_equally_often_and_never_twice():
    captions, rng = [caption("long", *range(10)), caption("short", 9, 10, 11)], Random(0)
    draws = [
        list(some_subcaptions({"captions": captions}, rng, CONFIG).values()) for _ in range(3000)
    ]
    assert {len(set(drawn)) for drawn in draws} == {8}
    counts = Counter(sentence for drawn in draws for sentence in drawn)
    assert counts == pytest.approx({(token,): 2000 for token in range(12)}, rel=0.05)


def test_a_small_pool_is_not_repeated():
    assert len(some_subcaptions({"captions": [caption("long", 1, 2, 3)]}, Random(0), CONFIG)) == 3


def test_clip_draws_whole_original_captions_when_there_are_any():
    def drawn(captions):
        draws = (one_caption({"captions": captions}, Random(seed), CONFIG) for seed in range(30))
        return {tuple(text) for draw in draws for text in draw.values()}

    generated = [caption("long", 1, 2), caption("short", 3)]
    originals = [caption("original", 4, 5), caption("original", 6, ordinal=1)]
    assert drawn(generated + originals) == {(4, 5), (6,)}
    assert drawn(generated) == {(1, 2), (3,)}


def test_a_missing_view_is_masked_and_shifts_nothing():
    images = [[caption("a", 1), caption("b", 2)], [caption("b", 3)]]
    texts = [every_caption({"captions": captions}, Random(0), CONFIG) for captions in images]
    samples = [Sample({"slots": drawn}) for drawn in texts]
    assert collate_texts(samples).text_ids["slots"].eq(MISSING).tolist() == [[0, 0], [1, 0]]
    alone = collate_texts(samples[1:], usual_slots=[("a", 0), ("b", 0)])
    assert alone.text_ids["slots"].eq(MISSING).tolist() == [[1, 0]]


def test_an_image_with_very_many_captions_uses_them_in_turn():
    captions = [caption("original", n, ordinal=n) for n in range(40)]
    draws = [every_caption({"captions": captions}, Random(seed), CONFIG) for seed in range(30)]
    assert len({slot for draw in draws for slot in draw}) == MAX_SLOTS_PER_VIEW
    assert len({text[0] for draw in draws for text in draw.values()}) == 40


def test_a_span_is_one_to_three_sentences_of_one_caption():
    texts, config = (
        {"captions": [caption("a", 1, 2, 3, 4), caption("b", 5)]},
        TrainConfig(max_span=3),
    )
    spans = {
        s for seed in range(40) for s in some_subcaptions(texts, Random(seed), config).values()
    }
    assert spans == {(1,), (1, 2), (1, 2, 3), (2,), (2, 3), (2, 3, 4), (3,), (3, 4), (4,), (5,)}


def test_structxlip_takes_the_longest_caption():
    texts = {"captions": [caption("a", 1), caption("b", 2, 3, 4), caption("c", 5, 6)]}
    assert list(longest_caption(texts, Random(0), CONFIG).values()) == [(2, 3, 4)]


def test_identical_texts_share_an_id_across_micro_batches_and_past_the_context():
    texts = [[1] * 80, [2], [1] * 90, [2]]
    samples = [Sample({"one": {("drawn", 0): text}}) for text in texts]
    ids = collate_texts(samples, micro_batch_size=1).text_ids["one"].flatten().tolist()
    assert ids[0] == ids[2] != ids[1] == ids[3]
