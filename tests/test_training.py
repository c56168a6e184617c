import io
import threading
from contextlib import suppress
from itertools import count, islice
from random import Random
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from infra.hashing import Hashed
from infra.images import UnreadableImageError, decode, encode_for_store
from infra.parallel import chunked
from infra.table_files import write_rows
from models.method import RECIPES
from models.shares import Share
from models.trainer import Trainer, learning_rate_at
from schemas.config.train import TrainConfig
from schemas.errors import InputError
from tasks.train import batch_maker, loader, order
from tasks.train.batch_maker import BatchMaker
from tasks.train.crops import random_crop_box, random_crops
from tasks.train.schedule import Schedule
from tests.project import artifacts, computed, write_scenes

ON_TRAINING_DATA = "eval.retrieval=[data]", "leak_check=false"


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 1000))
def test_a_crop_lies_inside_and_keeps_nearly_all_it_can(width, height, seed):
    left, top, right, bottom = random_crop_box((width, height), Random(seed))
    assert 0 <= left < right <= width
    assert 0 <= top < bottom <= height
    assert 0.749 < (right - left) / (bottom - top) < 1.334
    assert (right - left) * (bottom - top) > 0.899 * min(width, height) ** 2


def assert_is_pillows_crop(stored, seed, *, grey=False, tolerance=2):
    image = decode(stored)
    crop = image.resize(
        (64, 64), Image.Resampling.BICUBIC, random_crop_box(image.size, Random(seed))
    )
    found = random_crops([stored] * 2, 64, [seed + 1, seed], grey=grey)[1].numpy()
    assert np.abs(found - np.asarray(crop, int)).max() <= tolerance


@given(
    st.integers(4, 400), st.integers(4, 400), st.integers(0, 1000), st.sampled_from(["L", "RGB"])
)
def test_a_crop_is_pillows_up_to_rounding(width, height, seed, mode):
    noise = np.random.default_rng(seed).integers(96, 160, (height, width, 3), dtype=np.uint8)
    Image.fromarray(noise).convert(mode).save(jpeg := io.BytesIO(), "JPEG")
    assert_is_pillows_crop(jpeg.getvalue(), seed, grey=mode == "L")


def test_every_kind_of_stored_picture_is_cropped_as_pillow_would(real_data):
    stored = []
    for file in sorted(path for path in (real_data / "awkward").rglob("*") if path.is_file()):
        with suppress(UnreadableImageError):
            stored.append(encode_for_store(Hashed.of(file.read_bytes())))
    assert len(stored) > 20
    for picture in (picture for both in stored for picture in (both.image, both.rendition)):
        assert_is_pillows_crop(
            picture.data, 0, tolerance=32
        )  # overshoot is clipped in another order


def test_each_epoch_visits_every_row_once_in_an_order_of_its_own(store, monkeypatch):
    monkeypatch.setattr(order, "GROUPS_PER_WINDOW", 2)
    ids = [f"{n:05d}" for n in range(5000)]
    path = store.path(write_rows(store, "dataset", ({"image_id": i} for i in ids)).file)

    def visited(seed, epoch, skip=0):
        tables = order.shuffled_rows(path, ["image_id"], 4000, seed, epoch, lambda at: at >= skip)
        return pa.concat_tables(tables)["image_id"].to_pylist()

    assert sorted(visited(0, 0)) == ids[:4000]
    assert order.rows_after(path, ["image_id"], 4000)["image_id"].to_pylist() == ids[4000:]
    for skip in (1, 2048, 3000):
        assert visited(0, 1, skip) == visited(0, 1)[skip:]
    assert visited(0, 0) == visited(0, 0)
    for other in (visited(0, 1), visited(1, 0), ids):
        assert len(set(islice(other, 64)) & set(islice(visited(0, 0), 64))) < 16


@given(
    st.integers(2, 60), st.integers(2, 20), st.integers(1, 20), st.integers(0, 9), st.integers(0, 9)
)
def test_the_ranks_take_equal_steps_and_divide_each_batch(images, size, ranks, done, left):
    schedule = Schedule.of(TrainConfig(batch_size=size, validation_images=0), images)
    size, steps = schedule.batch_size, range(done, done + left)
    ranks, batches = min(ranks, size), [[] for _ in steps]
    for rank in range(ranks):
        share = Share.of(size, rank, ranks).places(size)
        visits = [
            (epoch, place)
            for epoch in schedule.epochs(steps)
            for place in np.flatnonzero(schedule.is_visited(epoch, steps, share, np.arange(images)))
        ]
        for batch, own in zip(batches, chunked(visits, len(share)), strict=True):
            batch += own
    for step, batch in zip(steps, batches, strict=True):
        epoch, number = divmod(step, schedule.steps_per_epoch)
        assert batch == [(epoch, number * size + place) for place in range(size)]


def test_a_slow_store_is_read_many_images_at_a_time(project, monkeypatch):
    eight_at_once, read = threading.Barrier(8, timeout=20), batch_maker.read_blob
    calls = count()

    def waiting_read(store, ref):
        if next(calls) < 8:
            eight_at_once.wait()
        return read(store, ref)

    def as_if_remote(maker, visits):
        maker._store = SimpleNamespace(is_remote=True, backend=project.store.backend)
        return make(maker, visits)

    make = BatchMaker.__call__
    monkeypatch.setattr(batch_maker, "read_blob", waiting_read)
    monkeypatch.setattr(BatchMaker, "__call__", as_if_remote)
    results = project.run("caption=null", "workers=1", "train.batch_size=8", until="train")
    assert results["train"].counts.computed == 3


@pytest.mark.integration
def test_a_gpus_loader_processes_make_the_batches_that_threads_do(project, monkeypatch, tmp_path):
    settings = "caption=null", "train.steps=9", "workers=2"
    by_threads = project.run(*settings, until="train")["train"]
    (tmp_path / "models.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loader, "needs_processes", lambda device: True)
    monkeypatch.setattr(BatchMaker, "__call__", None)  # here, but not in another process
    by_processes = project.run(*settings, until="train", force=["train"])["train"]
    assert by_processes.counts.computed == 9
    assert by_processes.record.artifact == by_threads.record.artifact


@given(st.lists(st.integers(0, 9), max_size=5), st.integers(1, 7))
def test_batches_run_on_from_one_window_into_the_next(windows, size):
    numbers = count()
    tables = [pa.table({"n": pa.array(islice(numbers, rows), pa.int64())}) for rows in windows]
    batches = [batch["n"].to_pylist() for batch in loader._cut(tables, size)]
    assert batches == list(chunked(range(sum(windows)), size))


def test_the_rate_warms_up_and_then_falls_without_reaching_zero():
    rates = [learning_rate_at(step, 100, 1.0) for step in range(100)]
    assert rates[:10] == pytest.approx([(step + 1) / 10 for step in range(10)])
    assert rates[10:] == sorted(rates[10:], reverse=True)
    assert 0 < rates[-1] < 0.001
    assert learning_rate_at(0, 1, 1.0) == 1.0


def test_the_default_rate_follows_from_the_weights():
    assert TrainConfig().peak_learning_rate == 1e-5
    assert TrainConfig(pretrained=None).peak_learning_rate == 5e-4


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_overfits_a_small_set(project, recipe):
    for path in project.data.glob("*.txt"):
        path.write_text(f"{path.read_text()}\nThis is picture {path.stem}.")
    steps = 400 if recipe == "clip" else 200  # clip sees half of the captions per step
    training = f"recipe: {recipe}, steps: {steps}, batch_size: 64"
    results = project.run(
        "caption=null",
        f"train={{model: debug, pretrained: null, {training}}}",
        *ON_TRAINING_DATA,
    )
    scores = dict(
        project.sql("select model, value from metrics where metric = 'image_to_text_r@1'")
    )
    assert scores["baseline"] < 0.3
    assert scores["trained"] > 0.9
    assert project.sql("select min(step), max(step), count(*) from training") == [(1, steps, steps)]
    assert results["train"].record.details["batch_size"] == 12  # all that there is
    assert (
        "12 of the 12 images of data are in the training" in results["evaluate"].record.warnings[-1]
    )


def test_the_loss_is_the_weighted_sum_of_the_logged_terms(project):
    project.run("train.weights={grouping: 0.25, diversity: 0, local: 2}", until="train")
    weights = {"contrastive": 1, "matching": 1, "grouping": 0.25}
    weights |= {"edge_text": 0.5, "local": 2, "edge_colour": 0.05}
    for loss, terms in project.sql("select loss, terms from training"):
        values = {term["name"]: term["value"] for term in terms}
        assert values.keys() == weights.keys()
        assert loss == pytest.approx(sum(weights[name] * values[name] for name in weights))


def test_branches_default_to_the_slots_that_images_usually_fill(project):
    write_scenes(project.data, range(12, 40))
    (project.data / "0.txt").write_text("One caption.\nAnd a rare second.")
    details = project.run(*ON_TRAINING_DATA, until="train")["train"].record.details
    assert [view for view, _ in details["slots"]] == ["long", "mood", "original", "short"]
    assert details["branches"] == 4


def test_validation_is_periodic_and_on_images_that_are_not_trained_on(project, monkeypatch):
    visits, draw = [], BatchMaker._draw
    monkeypatch.setattr(BatchMaker, "_draw", lambda b, *v: visits.append(v) or draw(b, *v))
    settings = "train.steps=5", "train.validate_every=2", "train.validation_images=3"
    project.run("caption=null", *settings, until="train")
    validated = "select step from training where validation_loss > 0 and validation_recall >= 0"
    assert project.sql(validated) == [(2,), (4,), (5,)]
    last = {i for (i,) in project.sql("select image_id from dataset order by all desc limit 3")}
    assert [epoch for epoch, row in visits if row["image_id"] in last] == [0] * 9


def test_an_edge_map_gets_the_crop_of_its_photo(project, monkeypatch):
    for path in project.data.glob("*.png"):
        Image.open(path).resize((900, 300)).save(path)
    batches, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda t, b, r: batches.append(b) or step(t, b, r))
    project.run("caption=null", "edges={low_threshold: 10, high_threshold: 30}", until="train")
    for part in (part for batch in batches for part in batch.parts):
        pixels = part.pixels.permute(0, 3, 1, 2).float()
        contrast = F.max_pool2d(pixels, 3, 1, 1) + F.max_pool2d(-pixels, 3, 1, 1)
        lines = part.edges[..., 0] > 40
        assert lines.sum() > 100
        assert (contrast.amax(dim=1)[lines] > 10).float().mean() > 0.99


def test_truncation_is_reported_per_view_and_long_text_ends_it(project):
    for path in sorted(project.data.glob("*.txt"))[:3]:
        path.write_text(f"A {path.stem}. {'Long ' * 100}.")
    settings = "caption.prompts={short: Hi.}", *ON_TRAINING_DATA
    project.run(*settings)
    assert project.sql("from truncation") == [("original", 0.25, 3 / 15), ("short", 0, 0)]
    project.run(*settings, "train.long_text=true")
    assert project.sql("select max(captions) from truncation") == [(0,)]


def test_each_branch_can_be_scored_without_training_again(project):
    settings = *ON_TRAINING_DATA, "train.steps=30"
    project.run(*settings)
    scores = {}
    for selection in ("best", "0", "[1, 3]", "[0, 1, 2, 3]"):
        counts = computed(project.run(*settings, f"eval.branches={selection}"))
        assert (counts["train"], counts["evaluate"]) == (0, 1)
        scores[selection] = tuple(project.sql("select value from metrics"))
    assert len(set(scores.values())) > 1
    project.run(*settings)
    assert tuple(project.sql("select value from metrics")) == scores["[0, 1, 2, 3]"]
    with pytest.raises(InputError, match="no branch 4"):
        project.run(*settings, "eval.branches=[4]")


def test_epochs_count_whole_batches(project):
    project.run("train.steps=null", "train.epochs=3", *ON_TRAINING_DATA, "train.batch_size=5")
    assert project.sql("select list(epoch order by step) from training") == [([1, 1, 2, 2, 3, 3],)]


def test_the_trained_model_does_not_depend_on_how_the_store_was_filled(project, tmp_path):
    at_once = artifacts(project.run("caption=null"))
    project.store = type(project.store)(tmp_path / "piecemeal")
    project.run("caption=null", "data.limit=5", until="edges")
    assert artifacts(project.run("caption=null")) == at_once


def test_a_trained_model_can_be_trained_further(project):
    folder = project.store.path(project.run()["train"].record.model.folder)
    trained = project.sql("select metric, value from metrics where model = 'trained'")
    again = project.run(f"train={{model: {folder}, steps: 2}}")
    assert again["evaluate"].counts.reused == 1  # its baseline is the first run's result
    assert project.sql("select metric, value from metrics where model = 'baseline'") == trained


def test_settings_without_effect_are_named_and_retrain_nothing(project, cli):
    project.run("train.recipe=clip", until="train")
    settings = ["recipe=clip", "adapter_rank=4", "branches.count=3"]
    finished = cli("run", project.config, "--json", *(f"--set=train.{s}" for s in settings))
    assert finished.json["stages"]["train"]["computed"] == 0
    assert "train.adapter_rank has no effect" in finished.err
    assert "train.branches has no effect" in finished.err


def test_a_branch_that_will_not_exist_is_refused_before_the_first_step(project):
    with pytest.raises(InputError, match="no branch 7: the model has branches 0 to 3"):
        project.run("eval.branches=[7]")
    assert project.store.names_in("results/training") == []


def test_weights_of_another_model_are_refused_before_any_stage(project):
    stored = project.run("train.recipe=clip", until="train")["train"].record.model
    weights = project.store.path(f"{stored.folder}/{stored.files[1]}")
    with pytest.raises(InputError, match=r"train\.pretrained: .* holds no weights for ViT-S-32"):
        project.run("train.model=ViT-S/32", f"train.pretrained={weights}")
    assert len(project.store.names_in("runs")) == 1
