import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from infra.blobs import blob_file, read_blob, write_blobs
from infra.hashing import Hashed, hash_bytes
from infra.parallel import parallel_map
from infra.row_digest import RowDigest
from infra.store import Store
from infra.table_files import write_rows
from schemas.errors import InputError, RunError
from schemas.tables import TABLES

DATASET = TABLES["dataset"].schema

words = st.text("ab", max_size=2)
refs = st.fixed_dictionaries(
    {"file": st.just("f"), "start": st.just(0), "size": st.integers(0, 1), "digest": words}
)
sentences = st.lists(st.lists(st.integers(0, 1), max_size=2), max_size=2)
captions = st.fixed_dictionaries({"view": words, "ordinal": st.just(0), "sentences": sentences})
row = st.fixed_dictionaries(
    {
        "image_id": st.none() | words,
        "edge_map": st.none() | refs,
        "captions": st.lists(captions, max_size=2),
    }
)
rows = st.lists(row, min_size=1, max_size=6)


def stored_files(store):
    return [path for path in store.root.rglob("*") if path.is_file() and path.name != "gate"]


def digest(rows, batch_size=100, schema=DATASET):
    result = RowDigest(schema)
    for batch in pa.Table.from_pylist(rows, schema).to_batches(batch_size):
        result.update(batch)
    return result.hexdigest()


@given(rows, st.integers(1, 4))
def test_a_digest_ignores_batching(rows, batch_size):
    assert digest(rows, batch_size) == digest(rows)


@given(rows, row)
def test_a_digest_changes_exactly_when_a_row_does(rows, other):
    assert (digest([*rows[:-1], other]) == digest(rows)) == (other == rows[-1])


def test_a_digest_keeps_values_apart():
    assert digest([{"image_id": "ab"}, {"image_id": "c"}]) != digest(
        [{"image_id": "a"}, {"image_id": "bc"}]
    )


def test_a_digest_ignores_names_and_locations_but_not_pixels():
    def image(source, file, start, pixels):
        ref = {"file": file, "start": start, "size": 1, "digest": pixels}
        rows = [{"image_id": "i", "source": source, "image": ref}]
        return digest(rows, schema=TABLES["images"].schema)

    assert image("a.jpg", "x", 0, "p") == image("b.jpg", "y", 9, "p") != image("a.jpg", "x", 0, "q")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.binary(min_size=1, max_size=40), min_size=1, max_size=20))
def test_blobs_read_back_by_byte_range(store, blobs):
    _, refs = write_blobs(store, map(Hashed.of, blobs))
    assert [read_blob(store, refs[hash_bytes(blob)]) for blob in blobs] == blobs


def test_a_blob_file_of_many_pages_is_ordinary_parquet(store):
    blobs = [bytes([n % 251, n // 251]) * 2000 for n in range(3000)]
    file_hash, refs = write_blobs(store, map(Hashed.of, blobs))
    assert [read_blob(store, refs[hash_bytes(blob)]) for blob in blobs] == blobs
    found = duckdb.read_parquet(str(store.path(blob_file(file_hash)))).fetchall()
    assert [data for (data,) in found] == blobs


def test_row_groups_have_the_declared_size(store):
    table = write_rows(store, "dataset", ({"image_id": str(n)} for n in range(9000)))
    metadata = pq.read_metadata(store.path(table.file))
    sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
    assert sizes == [1024] * 8 + [808]


def test_a_failed_write_leaves_nothing_behind(store):
    def failing():
        yield {"image_id": "a"}
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        write_rows(store, "held_out", failing())
    assert [path.name for path in stored_files(store)] == ["format.json"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text('{"version": 2, "more": true}')
    with pytest.raises(InputError, match="format 2"):
        Store(tmp_path)


def test_the_store_holds_only_declared_formats_and_no_data_path(project):
    results = project.run()
    suffixes = {path.suffix for path in stored_files(project.store)}
    assert suffixes == {".json", ".parquet", ".safetensors"}
    assert len({path.stat().st_mode for path in project.store.root.rglob("*.*")}) == 1
    for result in results.values():
        assert str(project.folder.parent) not in result.record.model_dump_json()
        for name, table in result.record.tables.items():
            assert pq.read_schema(project.store.path(table.file)).names == TABLES[name].schema.names


def test_a_damaged_table_is_named_and_heals_once_deleted(project):
    results = project.run(until="split")
    path = project.store.path(results["split"].record.tables["subcaptions"].file)
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    with pytest.raises(RunError, match=f"{path.name} is damaged"):
        project.run()
    path.unlink()
    assert project.run()["split"].record.artifact == results["split"].record.artifact


def test_parallel_map_keeps_order_and_reads_little_ahead():
    source = iter(range(10_000))
    results = parallel_map(lambda n: n * n, source, workers=3)
    assert [next(results) for _ in range(50)] == [n * n for n in range(50)]
    assert next(source) < 200
