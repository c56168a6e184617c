"""A store in a bucket: its files, its copies on this machine, its requests and its errors."""

import os
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from flows.retries import is_passing
from infra.blobs import read_blob, write_blobs
from infra.catalog import open_catalog
from infra.hashing import Hashed, hash_bytes
from infra.objects import copies
from infra.result_log import ResultLog
from infra.store import Store
from infra.table_files import write_rows
from infra.upkeep.verify import repair, verify
from schemas.errors import DamageError, OutageError
from schemas.tables.data import PIXELS_RESULT
from tests.project import IMAGES, artifacts, computed, run_command
from tests.s3_server import KEYS

pytestmark = pytest.mark.s3


@pytest.fixture
def store(bucket):
    return Store.at(f"{bucket}/my store+1/")


@pytest.fixture
def other_machine(monkeypatch, tmp_path_factory):
    return lambda: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("machine")))


def held_out(store, *ids):
    return write_rows(store, "held_out", [{"image_id": i} for i in ids])


def test_blobs_are_read_by_range_from_many_threads(store, requests):
    blobs = [random.Random(n).randbytes(1000 + n) for n in range(200)]
    _, refs = write_blobs(store, map(Hashed.of, blobs))
    requests.clear()
    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(lambda ref: read_blob(store, ref), refs.values())) == blobs
    assert len(requests) == len(blobs)
    assert not list(store.backend.disk.glob("blobs/*"))


def test_a_large_file_goes_up_and_down_in_parts(s3, store, other_machine):
    data = random.Random(0).randbytes(34 << 20)
    store.write(name := f"tables/large/{hash_bytes(data)}.parquet", data)
    other_machine()
    assert store.path(name).read_bytes() == data
    etag = s3.client.head_object(Bucket=store.root.bucket, Key=(store.root / name).key)["ETag"]
    assert etag.endswith('-3"')


def test_a_log_costs_no_request_per_file_once_a_machine_has_it(s3, store, requests, other_machine):
    def log():
        return ResultLog(store, "pixels", {}, PIXELS_RESULT)

    writer = log()
    for n in range(20):
        writer.append(
            {"image_id": str(n), "image": Hashed.of(bytes([n])), "rendition": Hashed.of(b"r")}
        )
        writer.flush()
    s3.delete(store.root / store.files_in("blobs")[0])
    other_machine()
    for downloads in (19, 0):
        requests.clear()
        assert log().rows().count_rows() == 19
        assert len([key for key in requests if key.endswith(".parquet")]) == downloads
        assert len(requests) <= downloads + 7


def test_a_query_downloads_only_the_tables_that_it_names(store, other_machine):
    tables = {"held_out": held_out(store, "a"), "images": write_rows(store, "images", [{}])}
    other_machine()
    with open_catalog(store, [SimpleNamespace(tables=tables)]) as db:
        assert db.value("from HELD_OUT") == "a"
        assert [path.name for path in store.backend.disk.glob("tables/*")] == ["held_out"]
        assert db.value("select count(*) from rejects") == 0


def test_damage_is_blamed_on_the_copy_or_on_the_bucket(s3, store, other_machine):
    name = held_out(store, "a").file
    sound = store.path(name).read_bytes()
    store.path(name).write_bytes(b"damaged here")
    assert store.path(name).read_bytes() == sound

    s3.put(store.root / name, b"damaged there")
    [problem] = verify(store).problems  # whatever copy this machine has
    other_machine()
    with pytest.raises(DamageError, match=f"{name} is damaged"):
        store.path(name)
    repair(store, [problem])
    with pytest.raises(DamageError, match=f"{name} is missing"):
        store.path(name)


def test_verify_does_not_take_an_outage_for_damage(store, monkeypatch):
    held_out(store, "a")

    def unreachable(*arguments):
        raise OutageError("cannot reach it")

    monkeypatch.setattr("infra.objects.bucket.Bucket.download", unreachable)
    with pytest.raises(OutageError) as caught:
        verify(store)
    assert is_passing(caught.value)


def test_copies_are_trimmed_except_those_in_use(store, monkeypatch):
    idle, used = (store.path(held_out(store, key).file) for key in "ab")
    os.utime(idle, (hour_ago := idle.stat().st_mtime - 3600, hour_ago))
    copies.copies().trim()
    assert idle.exists()
    monkeypatch.setattr(copies, "_SHARE_OF_DISK", 0)
    copies.copies().trim()
    assert (idle.exists(), used.exists()) == (False, True)
    assert store.path(f"tables/held_out/{idle.name}") == idle
    assert idle.exists()


def test_a_pickled_store_takes_its_credentials_from_where_it_lands(s3, store, tmp_path):
    store.write("note", b"hello")
    (tmp_path / "store").write_bytes(pickled := pickle.dumps(store))
    assert KEYS["writer"].encode() not in pickled
    (tmp_path / "credentials").write_text(
        f"[team]\naws_access_key_id=reader\naws_secret_access_key={KEYS['reader']}\n"
    )
    program = (
        "import pickle; store = pickle.load(open('store', 'rb'))\n"
        "with store.in_use(), store.steady(): print(store.read('note').decode())"
    )
    profile = {"AWS_PROFILE": "team", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
    no_keys = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    assert (
        run_command(sys.executable, "-c", program, cwd=tmp_path, **profile, **no_keys) == "hello\n"
    )


@pytest.mark.parametrize(
    ("url", "settings", "status", "words"),
    [
        ("s3://no-such-bucket/x", {}, 2, "has no bucket `no-such-bucket`"),
        ("{bucket}", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, 2, "denies access"),
        ("{bucket}", {"AWS_ACCESS_KEY_ID": "hunter2"}, 2, "denies access"),
        ("{bucket}", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, 2, "no credentials"),
        ("{bucket}", {"AWS_SECRET_ACCESS_KEY": ""}, 2, "AWS settings"),
        ("{bucket}", {"AWS_PROFILE": "nobody"}, 2, "(nobody) could not be found"),
        ("{bucket}", {"AWS_ENDPOINT_URL": "http://{closed}"}, 1, "connection was refused"),
        ("{bucket}", {"AWS_ENDPOINT_URL": "http://me:hunter2@{closed}"}, 2, "hold credentials"),
        ("{bucket}", {"AWS_ENDPOINT_URL": "{closed}"}, 2, "https://HOST:PORT"),
        ("s3://me:hunter2/x@bucket/x", {}, 2, "must not hold credentials"),
        ("s3://bucket/x?X-Amz-Signature=hunter2", {}, 2, "must not hold credentials"),
        ("s3://{closed}/bucket", {}, 2, "AWS_ENDPOINT_URL"),
        ("https://me:hunter2@{closed}/x", {}, 2, "a local path or an s3:// URL"),
    ],
)
def test_a_bad_location_gets_one_message_without_a_secret(
    cli, bucket, no_s3, tmp_path, monkeypatch, url, settings, status, words
):
    for name, value in settings.items():
        monkeypatch.setenv(name, value.format(closed=no_s3))
    url = url.format(bucket=bucket, closed=no_s3)
    (tmp_path / "c.yaml").write_text(f"{{data: '{url}/data', caption: null}}")
    for arguments in (["sql", "from images", "--store", url], ["run", "c.yaml"]):
        failed = cli(*arguments)
        assert (failed.status, failed.err.count("\n")) == (status, 1), failed.err
        assert words in failed.err
        assert "hunter2" not in failed.err


def test_stages_give_the_ids_of_a_folder_and_a_new_machine_reuses_them(
    project, store, tmp_path, other_machine
):
    def run():
        return project.run("caption=null", until="assemble")

    project.store = Store(tmp_path / "store")
    local = run()
    project.store = store
    assert artifacts(run()) == artifacts(local)

    other_machine()
    assert set(computed(run()).values()) == {0}
    assert not list(store.backend.disk.glob("tables/*"))
    assert project.sql("select count(*) from edges") == [(IMAGES,)]
    assert verify(store).problems == []


def test_a_record_cannot_lead_a_download_out_of_the_cache(s3, store, tmp_path):
    s3.put(store.root / "../escaped", b"x")
    with pytest.raises(DamageError):
        store.path("models/../../escaped")
    assert not list(tmp_path.rglob("escaped"))


def test_a_url_is_not_made_a_local_folder(cli):
    refused = cli("export", "latest", "s3://me:hunter2@bucket/model")
    assert (refused.status, "hunter2" in refused.err) == (2, False)
    assert "must be a local path, not a URL" in refused.err
