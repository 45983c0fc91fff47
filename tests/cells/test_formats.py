"""Every layout of the same counts gives the same output."""

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numcodecs import Delta, GZip, Zstd
from scipy import sparse
from zarr.codecs import BloscCodec, BytesCodec

from nightbench.cells import matrices
from nightbench.cells.readers import (
    count_rows,
    hdf5,
    matrix_folder,
    prepare_counts,
    zarr_store,
)
from nightbench.errors import InputError
from tests.support.cells import (
    annotated,
    assert_matches,
    assert_meets_answer,
    dense_recipe,
    random_counts,
    read_output,
    run,
    write_10x_folder,
    write_10x_h5,
    write_h5ad,
    write_zarr,
)

csr, csc = sparse.csr_matrix, sparse.csc_matrix


def with_index_type(counts, dtype):
    matrix = csr(counts)
    matrix.indices, matrix.indptr = matrix.indices.astype(dtype), matrix.indptr.astype(dtype)
    return matrix


LAYOUTS = {
    "csr": lambda path, x: write_zarr(path, csr(x), chunks=(700,)),
    "csc": lambda path, x: write_zarr(path, csc(x), chunks=(700,)),
    "dense": lambda path, x: write_zarr(path, x, chunks=(50, 64)),
    "dense by columns": lambda path, x: write_zarr(path, x, chunks=(120, 7)),
    "dense in F order": lambda path, x: write_zarr(path, x, chunks=(50, 64), order="F"),
    "chunks shorter than a row": lambda path, x: write_zarr(path, csr(x), chunks=(61,)),
    "32-bit indices": lambda path, x: write_zarr(path, with_index_type(x, np.int32)),
    "64-bit indices": lambda path, x: write_zarr(path, with_index_type(x, np.int64)),
    "16-bit counts": lambda path, x: write_zarr(path, csr(x.astype(np.uint16))),
    "big-endian": lambda path, x: write_zarr(path, x.astype(">f4")),
    "uncompressed": lambda path, x: write_zarr(path, csr(x), compressors=None),
    "gzip": lambda path, x: write_zarr(path, csr(x), chunks=(2000,), compressors=GZip()),
    "zstd": lambda path, x: write_zarr(path, csr(x), compressors=Zstd()),
    "filtered": lambda path, x: write_zarr(path, x, filters=[Delta(x.dtype)]),
    "nested keys": lambda path, x: write_zarr(
        path, x, chunks=(50, 64), chunk_key_encoding={"name": "v2", "separator": "/"}
    ),
    "format 3 csr": lambda path, x: write_zarr(path, csr(x), 3, chunks=(700,)),
    "format 3 csc": lambda path, x: write_zarr(path, csc(x), 3, compressors=BloscCodec()),
    "format 3 dense": lambda path, x: write_zarr(path, x, 3, chunks=(50, 64)),
    "format 3 big-endian": lambda path, x: write_zarr(
        path, x, 3, serializer=BytesCodec(endian="big")
    ),
    "format 3 shards": lambda path, x: write_zarr(path, csr(x), 3, chunks=(1000,), shards=(3000,)),
    "h5ad csr": lambda path, x: write_h5ad(path, csr(x)),
    "h5ad csc": lambda path, x: write_h5ad(path, csc(x)),
    "h5ad dense": lambda path, x: write_h5ad(path, x.astype(np.float32)),
    "10x h5": lambda path, x: write_10x_h5(path, {"GRCh38": x}),
    "10x folder": write_10x_folder,
    "10x folder, gzipped": lambda path, x: write_10x_folder(path, x, gzipped=True),
    "10x folder from GEO": lambda path, x: write_10x_folder(path, x, prefix="GSM1_"),
    "10x matrix file": lambda path, x: write_10x_folder(path, x) / "matrix.mtx",
    "10x folder of a genome": lambda path, x: write_10x_folder(path / "hg19", x).parent,
}
COMMON_LAYOUTS = ["csr", "csc", "dense", "format 3 csr", "h5ad csr", "10x h5", "10x folder"]


@pytest.fixture
def small_batches(monkeypatch):
    """Makes a small matrix take many blocks and batches, as a large one does."""
    monkeypatch.setattr(matrices, "_BLOCK_ENTRIES", 500)
    monkeypatch.setattr("nightbench.cells.readers.counts.BATCH_ENTRIES", 900)
    monkeypatch.setattr(hdf5, "BATCH_ENTRIES", 900)
    monkeypatch.setattr(matrix_folder, "_BATCH_CHARACTERS", 5000)
    monkeypatch.setattr(zarr_store, "_MAX_BAND_VALUES", 10_000)


@pytest.mark.parametrize(
    "layout",
    [
        name if name in COMMON_LAYOUTS else pytest.param(name, marks=pytest.mark.slow)
        for name in LAYOUTS
    ],
)
def test_each_layout_gives_the_same_output(layout, tmp_path, counts, reference, small_batches):
    path = LAYOUTS[layout](tmp_path / "counts [1]", counts)
    _, output = run(path, chunk_rows=32)
    assert_matches(output, reference)
    assert output.obs_names.tolist() == [f"cell{cell}" for cell in range(len(counts))]
    assert output.var_names.tolist() == [f"gene{gene}" for gene in reference.columns]


def test_a_converted_store_holds_the_same_counts(tmp_path, counts, small_batches):
    prepare_counts(write_h5ad(tmp_path / "in.h5ad", csc(counts)), "converted.zarr")
    np.testing.assert_array_equal(read_output("converted.zarr").X.toarray(), counts)
    assert count_rows("converted.zarr") == len(counts)


@pytest.mark.slow
def test_unsorted_and_repeated_entries_are_summed(counts, reference):
    generator = np.random.default_rng(0)
    halves = sparse.hstack([csr(counts // 2), csr(counts - counts // 2)], format="csr")
    for start, stop in zip(halves.indptr, halves.indptr[1:], strict=False):
        order = start + generator.permutation(stop - start)
        halves.indices[start:stop], halves.data[start:stop] = (
            halves.indices[order],
            halves.data[order],
        )
    matrix = csr((halves.data, halves.indices % counts.shape[1], halves.indptr), counts.shape)
    assert matrix.nnz > np.count_nonzero(counts)
    assert_matches(run(write_zarr("in.zarr", matrix))[1], reference)


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_annotations_of_every_kind_reach_the_output(counts, reference, zarr_format):
    data = annotated(csr(counts))
    for frame in (data.obs, data.var):
        numbers = np.arange(len(frame))
        frame["text"] = [f"naïve {number}" for number in numbers]
        frame["category"] = pd.Categorical.from_codes(numbers % 3 - 1, ["T", "B"], ordered=True)
        frame["flag"], frame["share"] = numbers % 2 == 0, numbers / 7
        frame["nullable"] = pd.array([None, *numbers[1:]], "Int64")
        frame["nullable text"] = pd.array([None, *frame["text"][1:]], "string")
        frame.index.name = "name"
    _, output = run(write_zarr("in.zarr", data, zarr_format))
    pd.testing.assert_frame_equal(output.obs, data.obs)
    pd.testing.assert_frame_equal(output.var.iloc[:, :-4], data.var.iloc[reference.columns])
    assert list(output.var)[-4:] == ["input_column", "dispersions_norm", "mean", "std"]


@pytest.mark.parametrize("container", ["zarr", "h5ad"])
def test_the_layout_of_2018_is_read(counts, reference, container):
    cells, genes = counts.shape
    arrays = {
        "X": counts.astype(np.float32),
        "obs": np.array(
            [(f"c{n}", n % 2) for n in range(cells)], [("index", "S9"), ("batch", "i1")]
        ),
        "var": np.array([(f"g{n}",) for n in range(genes)], [("index", "S9")]),
        "uns/batch_categories": np.array([b"first", b"second"]),
    }
    if container == "zarr":
        root = zarr.open_group("old", zarr_format=2)
        for name, values in arrays.items():
            root.create_array(name, data=values)
    else:
        with h5py.File("old", "w") as file:
            file.update(arrays)
    _, output = run("old")
    assert_matches(output, reference)
    assert output.obs["batch"].head(2).to_dict() == {"c0": "first", "c1": "second"}


def test_a_real_matrix_folder_meets_the_answer_of_its_h5_twin(real_data):
    folder = real_data / "cells/10x_data/3.0.0/filtered_feature_bc_matrix"
    assert_meets_answer(run(folder, n_top_genes=50)[1], real_data, "v3_h5")


def test_gene_ids_that_look_like_numbers_stay_text(real_data):
    prepare_counts(real_data / "cells/10x_data/int-ids", "converted.zarr")
    assert read_output("converted.zarr").var["gene_ids"].iloc[0] == "574405"


def test_two_real_genomes_are_named_and_either_can_be_chosen(real_data):
    path = real_data / "cells/10x_data/1.2.0/multiple_genomes.h5"
    with pytest.raises(
        InputError, match=r"several genomes .* another_genome, hg19_chr21.*--genome"
    ):
        run(path)
    prepare_counts(path, "converted.zarr", genome="another_genome")
    assert read_output("converted.zarr").var_names[0] == "gene_0"


@pytest.mark.parametrize("layout", ["h5", "folders"])
def test_one_of_two_genomes_is_chosen(tmp_path, counts, reference, layout):
    path, genomes = tmp_path / "two", {"human": random_counts(seed=5), "mouse": counts}
    if layout == "h5":
        write_10x_h5(path, genomes)
    else:
        for name, matrix in genomes.items():
            write_10x_folder(path / name, matrix)
    assert_matches(run(path, genome="mouse")[1], reference)
    with pytest.raises(InputError, match=r"no genome 'rat' .* human, mouse"):
        run(path, genome="rat")


@pytest.mark.slow
def test_a_genome_is_chosen_from_a_joint_matrix(counts):
    data = annotated(csr(counts))
    data.var["genome"] = ["human"] * 100 + ["mouse"] * 50
    _, output = run(write_zarr("in.zarr", data), genome="human")
    assert_matches(output, dense_recipe(counts[:, :100], 20))


def test_antibodies_are_left_out(tmp_path, counts):
    types = ["GENE\xa0EXPRESSION"] + ["Gene Expression"] * 139 + ["Antibody Capture"] * 10
    result, output = run(write_10x_folder(tmp_path / "in", counts, feature_types=types))
    assert_matches(output, dense_recipe(counts[:, :140], 20))
    assert result.warnings == ["10 features are not Gene Expression, and were left out."]


@pytest.mark.parametrize(
    ("types", "genes", "warning"),
    [
        (["Gene Expression"] * 90 + [None] * 50 + ["Peaks"] * 10, 140, "10 features are not"),
        (["GEX"] * 140 + ["ADT"] * 10, 140, "10 features are not"),
        (["RNA"] * 140 + ["protein"] * 10, 150, "several types, such as RNA and protein"),
    ],
)
def test_feature_types_that_cell_ranger_did_not_write(counts, types, genes, warning):
    data = annotated(csr(counts))
    data.var["feature_types"] = pd.Categorical(types)
    result, output = run(write_zarr("in.zarr", data))
    assert_matches(output, dense_recipe(counts[:, :genes], 20))
    assert [warning in message for message in result.warnings] == [True]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_matrix_folder_that_windows_saved_reads_the_same(tmp_path, counts, reference, encoding):
    folder = write_10x_folder(tmp_path / "in", counts)
    for file in list(folder.iterdir()):
        file.write_text(file.read_text() + "\n", encoding, newline="\r\n")
        file.rename(file.with_name(file.name.upper()))
    _, output = run(folder)
    assert_matches(output, reference)
    assert output.obs_names[0] == "cell0"


@pytest.mark.parametrize("separator", [";", ","])
def test_features_that_a_spreadsheet_saved_keep_their_names(tmp_path, counts, reference, separator):
    features = write_10x_folder(tmp_path / "in", counts) / "features.tsv"
    features.write_text(features.read_text().replace("\t", separator))
    _, output = run(features.parent)
    assert output.var_names.tolist() == [f"gene{gene}" for gene in reference.columns]
