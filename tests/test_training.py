import math
from collections import Counter
from itertools import islice
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from infra.clip_models import find_model
from infra.table_files import write_rows
from models.batch import Batch
from models.clip import Clip
from models.losses import MISSING
from models.text_sampling import MAX_SLOTS_PER_VIEW, every_caption, one_caption, some_subcaptions
from models.trainer import Trainer, learning_rate_at
from schemas.config import TrainConfig
from schemas.errors import RunError
from tasks.train import order
from tasks.train.loader import random_crop_box
from tests.project import artifacts

CONFIG = TrainConfig()


def caption(view, *sentences, ordinal=0):
    return {"view": view, "ordinal": ordinal, "sentences": [[token] for token in sentences]}


def test_every_sentence_is_drawn_equally_often_and_never_twice():
    captions, rng = [caption("long", *range(10)), caption("short", 9, 10, 11)], Random(0)
    draws = [list(some_subcaptions(captions, rng, CONFIG).values()) for _ in range(3000)]
    assert {len(set(drawn)) for drawn in draws} == {8}
    counts = Counter(sentence for drawn in draws for sentence in drawn)
    assert counts == pytest.approx({(token,): 2000 for token in range(12)}, rel=0.05)


def test_a_small_pool_is_not_repeated():
    assert len(some_subcaptions([caption("long", 1, 2, 3)], Random(0), CONFIG)) == 3


def test_clip_draws_whole_original_captions_when_there_are_any():
    def drawn(captions):
        draws = (one_caption(captions, Random(seed), CONFIG) for seed in range(30))
        return {tuple(text) for draw in draws for text in draw.values()}

    generated = [caption("long", 1, 2), caption("short", 3)]
    originals = [caption("original", 4, 5), caption("original", 6, ordinal=1)]
    assert drawn(generated + originals) == {(4, 5), (6,)}
    assert drawn(generated) == {(1, 2), (3,)}


def test_a_missing_view_is_masked_and_shifts_nothing():
    images = [[caption("a", 1), caption("b", 2)], [caption("b", 3)]]
    texts = [every_caption(captions, Random(0), CONFIG) for captions in images]
    assert Batch.collate(torch.zeros(2), texts, 77).text_ids.tolist() == [[0, 1], [MISSING, 2]]


def test_an_image_with_very_many_captions_uses_them_in_turn():
    captions = [caption("original", n, ordinal=n) for n in range(40)]
    draws = [every_caption(captions, Random(seed), CONFIG) for seed in range(30)]
    assert len({slot for draw in draws for slot in draw}) == MAX_SLOTS_PER_VIEW
    assert len({text[0] for draw in draws for text in draw.values()}) == 40


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 1000))
def test_a_crop_lies_inside_and_keeps_nearly_all_it_can(width, height, seed):
    left, top, right, bottom = random_crop_box((width, height), Random(seed))
    assert 0 <= left < right <= width
    assert 0 <= top < bottom <= height
    assert 0.749 < (right - left) / (bottom - top) < 1.334
    assert (right - left) * (bottom - top) > 0.899 * min(width, height) ** 2


def test_each_epoch_visits_every_row_once_in_an_order_of_its_own(store, monkeypatch):
    monkeypatch.setattr(order, "GROUPS_PER_WINDOW", 2)
    ids = [f"{n:05d}" for n in range(5000)]
    path = store.path(write_rows(store, "dataset", ({"image_id": i} for i in ids)).file)

    def visited(seed, epoch):
        return [row["image_id"] for row in order.shuffled_rows(path, ["image_id"], seed, epoch)]

    assert sorted(visited(0, 0)) == ids
    assert visited(0, 0) == visited(0, 0)
    for other in (visited(0, 1), visited(1, 0), ids):
        assert len(set(islice(other, 64)) & set(islice(visited(0, 0), 64))) < 16


def test_the_rate_warms_up_and_then_falls_without_reaching_zero():
    rates = [learning_rate_at(step, 100, 1.0) for step in range(100)]
    assert rates[:10] == pytest.approx([(step + 1) / 10 for step in range(10)])
    assert rates[10:] == sorted(rates[10:], reverse=True)
    assert 0 < rates[-1] < 0.001
    assert learning_rate_at(0, 1, 1.0) == 1.0


def test_the_default_rate_follows_from_the_weights():
    assert TrainConfig().peak_learning_rate == 1e-5
    assert TrainConfig(pretrained=None).peak_learning_rate == 5e-4


def test_bf16_stays_close_to_fp32_and_the_scale_is_capped():
    pixels = torch.randint(256, (4, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte()
    texts = [{("a", 0): [5, n], ("a", 1): [7, n, 9]} for n in range(4)]
    losses = []
    for bf16 in (False, True):
        model = Clip(find_model("debug", pretrained=None))
        trainer = Trainer(model, CONFIG, bf16=bf16)
        losses.append(trainer.step(Batch.collate(pixels, texts, 77), 1e-3)["loss"])
        model.stock.logit_scale.data.fill_(9)
        trainer.step(Batch.collate(pixels, texts, 77), 1e-3)
        assert model.stock.logit_scale.item() == pytest.approx(math.log(100))
    assert losses[1].dtype == torch.float32
    assert losses[0] != losses[1]
    torch.testing.assert_close(*losses, rtol=0.03, atol=0)


@pytest.mark.parametrize("recipe", ["clip", "one-to-multi", "dreamlip"])
def test_every_recipe_overfits_a_small_set(project, recipe):
    for path in project.data.glob("*.txt"):
        path.write_text(f"{path.read_text()}\nThis is picture {path.stem}.")
    training = f"recipe: {recipe}, steps: 400, batch_size: 64"
    results = project.run(
        "caption=null",
        "edges=null",
        f"train={{model: debug, pretrained: null, {training}}}",
        "eval.retrieval=[data]",
    )
    scores = dict(
        project.sql("select model, value from metrics where metric = 'text_to_image_r@1'")
    )
    assert scores["baseline"] < 0.3
    assert scores["trained"] > 0.9
    assert project.sql("select min(step), max(step), count(*) from training") == [(1, 400, 400)]
    assert results["train"].record.details["batch_size"] == 12  # all that there is
    assert "12 of the 12 images of data were trained on" in results["evaluate"].record.warnings[0]


def test_the_loss_is_the_weighted_sum_of_the_logged_terms(project):
    project.run("train.grouping_weight=0.25", until="train")
    for loss, terms in project.sql("select loss, terms from training"):
        values = {term["name"]: term["value"] for term in terms}
        assert loss == pytest.approx(values["contrastive"] + 0.25 * values["grouping"])


def test_epochs_count_whole_batches(project):
    project.run("train.steps=null", "train.epochs=3", "eval.retrieval=[data]", "train.batch_size=5")
    assert project.sql("select list(epoch order by step) from training") == [([1, 1, 2, 2, 3, 3],)]


def test_the_trained_model_does_not_depend_on_how_the_store_was_filled(project, tmp_path):
    at_once = artifacts(project.run("caption=null"))
    project.store = type(project.store)(tmp_path / "piecemeal")
    project.run("caption=null", "data.limit=5", until="edges")
    assert artifacts(project.run("caption=null")) == at_once


def test_a_trained_model_can_be_trained_further(project):
    folder = project.store.path(project.run("caption=null")["train"].record.model.folder)
    trained = project.sql("select metric, value from metrics where model = 'trained'")
    again = project.run("caption=null", f"train={{model: {folder}, steps: 2}}")
    assert again["evaluate"].counts.reused == 1  # its baseline is the first run's result
    assert project.sql("select metric, value from metrics where model = 'baseline'") == trained


def test_divergence_stops_the_run_and_stores_no_model(project):
    with pytest.raises(RunError, match="diverged"):
        project.run("caption=null", "train.learning_rate=1.0e+30")
    assert project.store.names_in("models") == []
