"""Training data and evaluation sets in a bucket read as they do on a disk."""

import pickle
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infra import filesystem as fs
from infra.config_file import load_config
from infra.sources.reading import read_image, readers_in_order
from schemas.config.evaluation import EvalConfig
from schemas.errors import InputError, OutageError, RunError
from schemas.locations import ObjectUrl, located
from tasks.evaluate.sets import load_sets
from tests import layouts
from tests.project import IMAGES, artifacts, write_masked_scenes, write_scenes

pytestmark = pytest.mark.s3


def summary(found):
    return {i: (entry.source, entry.captions) for i, entry in found.images.items()}, found.problems


@pytest.mark.parametrize("write", layouts.WRITERS)
def test_every_layout_reads_as_on_a_disk(s3, bucket, store, tmp_path, write):
    path = write(tmp_path / "up/set")
    local = layouts.scanned(store, path)
    pixels = {image_id: read_image(entry) for image_id, entry in local.images.items()}
    s3.upload(tmp_path / "up", bucket)
    shutil.rmtree(tmp_path / "up")

    remote = layouts.scanned(store, f"{bucket}/{path.relative_to(tmp_path / 'up')}")
    assert (layouts.captions_of(remote), remote.problems) == (layouts.CAPTIONS, [])
    for image_id, entry in local.images.items():  # a manifest may hold this disk's whole paths
        assert entry.source.removeprefix(f"{tmp_path}/up/set/") == remote.images[image_id].source
    images = pickle.loads(pickle.dumps(remote.images))
    assert {image_id: read_image(entry) for image_id, entry in images.items()} == pixels
    assert {image_id: read().data for image_id, read in readers_in_order(images.items())} == pixels


def test_odd_names_and_bad_files_read_as_on_a_disk(s3, bucket, store, tmp_path):
    names = ["a b+c.png", "100%20 #1?.png", " é/[x]{1}*.PNG", "a&<b>=.png", ".hidden/x.png"]
    for number, name in enumerate(names):
        layouts.put(tmp_path / "set" / name, layouts.photo(f"{number}.png"))
    layouts.put(tmp_path / "set/empty.png", b"")
    layouts.put(tmp_path / "set/empty.txt", b"\xff")
    rows = [(name, "text") for name in (*names, "A B+C.png", "gone.png", " é")]
    layouts.put_csv(tmp_path / "set/list.csv", [("image", "caption"), *rows])
    s3.upload(tmp_path / "set", f"{bucket}/my set")
    s3.put(f"{bucket}/my set/made in a console/", b"")
    for name, keys in [("list.csv", {}), ("", {"format": "folder"})]:
        local = layouts.scanned(store, tmp_path / "set" / name, **keys)
        assert summary(layouts.scanned(store, f"{bucket}/my set/{name}", **keys)) == summary(local)
        assert local.problems

    s3.put(f"{bucket}/my set/a\tb.png", b"x")
    with pytest.raises(InputError, match=r"my set/a\\tb.png' has .* rename it"):
        layouts.scanned(store, f"{bucket}/my set")


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_a_manifest_can_name_its_images_by_url(s3, bucket, store, tmp_path, place):
    layouts.put_photos(tmp_path / "photos")
    s3.upload(tmp_path / "photos", f"{bucket}/photos")
    rows = [(f"{bucket}/photos/{name}", text) for name, text in layouts.PAIRS]
    table = layouts.put_csv(tmp_path / "a/b/list.csv", [("image", "caption"), *rows])
    if place == "bucket":
        table = s3.upload(table.parent, f"{bucket}/lists") + "/list.csv"
    assert layouts.captions_of(layouts.scanned(store, table)) == layouts.CAPTIONS


def test_ingest_reads_only_what_has_changed(s3, bucket, project, requests):
    write_scenes(project.data, range(IMAGES, 60))
    (project.folder / "remove.txt").write_text("7.png")
    s3.put(f"{bucket}/remove.txt", b"7.png")
    remote = f"data.path={s3.upload(project.data, f'{bucket}/data')}", f"remove={bucket}/remove.txt"
    first = project.run(*remote, until="ingest")
    assert first["ingest"].counts.computed == 59
    assert artifacts(first) == artifacts(project.run("remove=remove.txt", until="ingest"))

    requests.clear()
    project.run(*remote, until="ingest")
    assert not [key for key in requests if key.endswith((".png", "0.txt"))]
    assert len(requests) < 60

    other = write_scenes(project.folder / "other", [99]) / "99.png"
    s3.put(f"{bucket}/data/3.png", other.read_bytes())
    assert project.run(*remote, until="ingest")["ingest"].counts.computed == 1


def test_a_tar_is_read_in_a_few_requests(s3, bucket, project, requests):
    samples = [{"__key__": str(n), "png": layouts.photo(f"{n}.png"), "txt": "a"} for n in range(50)]
    s3.upload(layouts.put_tar(project.folder / "tars/0.tar", samples).parent, bucket)
    assert project.run(f"data.path={bucket}", until="ingest")["ingest"].counts.computed > 2
    assert requests.count("0.tar") < 8


def test_an_outage_or_a_change_is_never_taken_for_a_bad_image(
    s3, bucket, store, tmp_path, monkeypatch
):
    url = s3.upload(layouts.folder(tmp_path / "set"), f"{bucket}/set")

    def unreachable(*arguments):
        raise OutageError("cannot reach it")

    with monkeypatch.context() as patch:
        patch.setattr("infra.objects.bucket.Bucket.get", unreachable)
        with pytest.raises(OutageError):
            layouts.scanned(store, url)
    found = layouts.scanned(store, url)
    assert (layouts.captions_of(found), found.problems) == (layouts.CAPTIONS, [])

    entry = next(iter(found.images.values()))
    with fs.open_binary(entry.path) as file:
        s3.put(entry.path, b"another")
        for read in (file.read, lambda: read_image(entry)):
            with pytest.raises(RunError, match="changed while prismclip was reading it"):
                read()


def test_evaluation_sets_are_those_of_a_disk(s3, bucket, store, tmp_path):
    sets = tmp_path / "sets"
    layouts.coco(sets / "coco")
    for number, name in enumerate(("red_fox", "owl")):
        write_scenes(sets / "classes/val" / name, [number, number + 5], captions=False)
    write_masked_scenes(sets / "own", range(3))
    voc = write_masked_scenes(sets / "voc/VOCdevkit/VOC2012", range(3, 6))
    (voc / "images").rename(voc / "JPEGImages")
    (voc / "masks").rename(voc / "SegmentationClass")
    layouts.put(voc / "ImageSets/Segmentation/val.txt", "3\n5\n")
    layouts.put(sets / "templates.txt", "a {}")

    def loaded(root):
        config = EvalConfig(
            retrieval=[f"{root}/coco"],
            classification=[{"path": f"{root}/classes", "templates": f"{root}/templates.txt"}],
            segmentation=[f"{root}/own", f"{root}/voc"],
        )
        return [
            (found.dataset, found.content, found.sources, [r() for r in found.readers.values()])
            for found in load_sets(store, config, None)
        ]

    assert loaded(s3.upload(sets, f"{bucket}/sets")) == loaded(sets)


@pytest.mark.parametrize("pattern", ["*", "*/", "**/*.png", "a/[!.]*.txt", "a/b", "*/b/", "no/*"])
def test_a_pattern_finds_what_it_would_on_a_disk(s3, bucket, tmp_path, pattern):
    for name in ("1.png", "a/2.png", "a/2.txt", "a/.3.txt", "a/b/4.png", "c/b"):
        layouts.put(tmp_path / "set" / name, b"x")
    root = ObjectUrl.parse(s3.upload(tmp_path / "set", f"{bucket}/set"))
    local = [path.relative_to(tmp_path).as_posix() for path in fs.glob(tmp_path / "set", pattern)]
    assert [url.key for url in fs.glob(root, pattern)] == local


def test_init_writes_a_config_for_a_bucket(s3, bucket, cli, tmp_path):
    url = s3.upload(layouts.folder(tmp_path / "set"), f"{bucket}/set")
    assert "3 images, 3 with captions" in cli("init", f"{url}/").out
    assert str(load_config(tmp_path / "prismclip.yaml").data.path) == url
    assert f"{bucket}/none does not exist" in cli("init", f"{bucket}/none", "--output=o.yaml").err


@given(st.lists(st.text("a.%? /", max_size=4), max_size=5))
def test_a_url_stays_in_its_bucket_and_survives_as_text(names):
    url = ObjectUrl.parse("s3://bucket")
    for name in names:
        url /= name
    assert (url.bucket, located(str(url)), ObjectUrl.parse(str(url))) == ("bucket", url, url)
