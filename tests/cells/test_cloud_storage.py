"""``gs://`` inputs and outputs, against the Cloud Storage emulator."""

import secrets

import anndata
import pytest
from scipy import sparse
from zarr.codecs import GzipCodec

from nightbench.cells import ProcessEngine, kernels, run_recipe
from nightbench.cells.locations import StoragePath
from nightbench.cells.readers import count_rows
from nightbench.cells.sample import resample
from nightbench.errors import InputError, NightbenchError
from tests.support.cells import (
    InlineEngine,
    assert_matches,
    read_output,
    write_10x_folder,
    write_h5ad,
    write_zarr,
)
from tests.support.dataproc.server import storage_emulator
from tests.support.services import require_service


@pytest.fixture(scope="module")
def endpoint():
    require_service("the emulator of Cloud Storage")
    with storage_emulator("lab") as address:
        yield address


@pytest.fixture
def cloud(endpoint, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
    return StoragePath.of(f"gs://lab/{secrets.token_hex(4)}")


def copy(source, target):
    if source.is_file():
        target.write_bytes(source.read_bytes())
    for name in source.files():
        (target / name.rpartition("/")[0]).make_folder()
        (target / name).write_bytes((source / name).read_bytes())
    return target.url


def run_into(output, counts, **options):
    run_recipe(counts, output.url, **{"engine": InlineEngine(), "n_top_genes": 20, **options})


def download(output):
    return read_output(copy(output, StoragePath.of(secrets.token_hex(4))))


def test_workers_reach_the_bucket_by_the_options_alone(endpoint, store, reference):
    options = {"endpoint_url": endpoint}
    output = StoragePath.of("gs://lab/by-options/out.zarr", options)
    copy(StoragePath.of(store), StoragePath.of("gs://lab/by-options/in.zarr", options))
    with ProcessEngine(1) as engine:
        run_into(output, "gs://lab/by-options/in.zarr", engine=engine, storage_options=options)
    assert_matches(download(output), reference)
    assert output.names() == [".zattrs", ".zgroup", "X", "obs", "var"]


@pytest.mark.parametrize(
    "write",
    [
        lambda path, counts: write_h5ad(path, sparse.csc_matrix(counts)),
        lambda path, counts: write_zarr(
            path, sparse.csr_matrix(counts), 3, chunks=(9000,), compressors=GzipCodec()
        ),
        lambda path, counts: write_10x_folder(path, counts, gzipped=True),
    ],
    ids=["h5ad", "gzipped zarr", "10x folder"],
)
def test_other_formats_are_read_from_a_bucket(cloud, tmp_path, counts, reference, write):
    uploaded = copy(StoragePath.of(write(tmp_path / "in", counts)), cloud / "in")
    run_into(cloud / "out.zarr", uploaded)
    assert_matches(download(cloud / "out.zarr"), reference)


def test_an_earlier_output_is_replaced_and_its_neighbours_stay(cloud, store, reference):
    (cloud / "out.zarr.notes").write_bytes(b"mine")
    run_into(cloud / "out.zarr", store, n_top_genes=5, chunk_rows=30)
    run_into(cloud / "out.zarr", store, chunk_rows=500)
    assert_matches(download(cloud / "out.zarr"), reference)
    assert (cloud / "out.zarr/X").names() == [".zarray", ".zattrs", "0.0"]
    for unrelated in (cloud, cloud / "out.zarr.notes"):
        with pytest.raises(InputError, match="something other than an earlier output"):
            run_into(unrelated, store)


def test_an_h5ad_in_a_bucket(cloud, store, reference):
    run_into(cloud / "out.h5ad", store, log_normalized=True)
    with (cloud / "out.h5ad").local_file() as path:
        output = anndata.read_h5ad(path)
    assert_matches(output, reference)
    assert (output.raw.shape, cloud.names()) == ((120, 150), ["out.h5ad"])


def test_bad_input_costs_no_earlier_output(cloud, store, reference):
    run_into(cloud, store)
    (store / "X/data/1").unlink()
    with pytest.raises(InputError, match="chunk is missing"):
        run_into(cloud, store)
    assert_matches(download(cloud), reference)


def test_a_killed_run_leaves_no_store_and_the_next_succeeds(cloud, store, reference):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nightbench.cells.stores.Draft.finish", lambda draft: None)
        run_into(cloud, store)
    assert ".zgroup" not in cloud.names()
    run_into(cloud, store)
    assert_matches(download(cloud), reference)
    assert cloud.names() == [".zattrs", ".zgroup", "X", "obs", "var"]


def test_a_failed_run_leaves_nothing(cloud, store, monkeypatch):
    monkeypatch.setattr(kernels, "compress_rows", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_into(cloud, store)
    assert not cloud.exists()


def test_a_run_that_another_overtook_fails_and_leaves_no_mixed_store(cloud, store):
    def overtake(done, total):
        if done == total:
            run_into(cloud, store, n_top_genes=5)

    with pytest.raises(NightbenchError, match="another run wrote here"):
        run_into(cloud, store, on_progress=overtake)
    assert not cloud.exists()


def test_a_chunk_missing_from_a_bucket_is_named(cloud, store):
    resample(store, (cloud / "in.zarr").url, 300)
    assert count_rows((cloud / "in.zarr").url) == 300
    (cloud / "in.zarr/X/indices/0").remove()
    with pytest.raises(InputError, match=r"^gs://lab/.*X/indices/0: this chunk is missing"):
        run_into(cloud / "out.zarr", (cloud / "in.zarr").url)
    with pytest.raises(InputError, match="no such file"):
        count_rows((cloud / "absent.zarr").url)
