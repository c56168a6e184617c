"""Buckets with more files than one listing holds, and with Ray's workers and several ranks."""

import time

import pytest

from infra.blobs import read_blob, write_blobs
from infra.filesystem import side_by_side
from infra.hashing import Hashed, hash_bytes
from infra.objects.bucket import bucket as connection
from infra.store import Store
from tests import layouts
from tests.project import artifacts, write_scenes

pytestmark = [pytest.mark.s3, pytest.mark.acceptance]


def test_an_unchanged_folder_of_thousands_costs_a_few_requests(bucket, requests):
    store = Store.at(f"{bucket}/store")
    put = connection(store.root.bucket).put
    list(side_by_side(store.root, lambda n: put(f"set/{n}.png", b"%d" % n), range(2500)))
    first = layouts.scanned(store, f"{bucket}/set")
    requests.clear()
    assert layouts.scanned(store, f"{bucket}/set") == first
    assert (len(first.images), len(requests) < 50) == (2500, True)
    print(f"\n{len(requests)} requests, with a listing of three pages counted as one")


def test_a_ranged_read_costs_the_client_little(bucket):
    store = Store.at(bucket)
    _, refs = write_blobs(store, (Hashed.of(n.to_bytes(4) * 5000) for n in range(2000)))
    started = time.process_time()
    found = side_by_side(store.root, lambda ref: read_blob(store, ref), refs.values())
    assert list(map(hash_bytes, found)) == list(refs)
    print(f"\n{(time.process_time() - started) / 2:.2f} ms of CPU for each blob of 20 kB")


@pytest.mark.ray
@pytest.mark.gloo
def test_ray_and_two_training_nodes_work_from_a_bucket(s3, bucket, cli, project):
    from tests.ray_cluster import two_ray_nodes

    write_scenes(project.data, range(140))
    local = artifacts(project.run("caption=null", until="assemble"))
    settings = "caption=null", f"data.path={s3.upload(project.data, f'{bucket}/data')}"
    with two_ray_nodes() as address:
        settings += f"cluster.ray={address}", "cluster.train_nodes=2"
        options = [f"--set={setting}" for setting in settings]
        stages = cli("run", project.config, *options, f"--store={bucket}/store", "--json").json
    assert {name: stages["stages"][name]["artifact"] for name in local} == local
    assert stages["stages"]["train"]["computed"] == 3
    assert cli("artifacts", "verify", f"--store={bucket}/store").status == 0
