"""Lists of cells and genes as R, pandas and spreadsheets save them."""

import pytest

from nightbench.cells.readers.name_lists import read_cells, read_genes
from nightbench.errors import InputError
from tests.support.cells import assert_matches, run, write_10x_folder


def saved(tmp_path, text):
    (tmp_path / "list.tsv").write_text(text.replace("|", "\n"))
    return tmp_path / "list.tsv"


@pytest.mark.parametrize(
    "text",
    [
        "E1\tACTB|E2\tCD4",
        "gene_id\tsymbol|E1\tACTB|E2\tCD4",
        "\ufeffEnsembl ID;Gene Name\r|E1;ACTB\r|E2;CD4\r|;\r|",
        "Genes of sample 3||accession,label|E1,ACTB|E2,CD4",
        "# GRCh38|# 2 genes|E1\tACTB|E2\tCD4",
        "#id\tname\tchromosome|E1\tACTB\t7|E2\tCD4\t12",
        "gene_name\tgene_id|ACTB\tE1|CD4\tE2",
        "\tgene_ids\tn_cells|ACTB\tE1\t5|CD4\tE2\t9",
        "label\taccession_id|ACTB\tE1|CD4\tE2",
        "gene_id\tseqnames\tgene_short_name|E1\t7\tACTB|E2\t12\tCD4",
        "gene_ids|ACTB\tE1|CD4\tE2",
        ",0,1|0,E1,ACTB|1,E2,CD4",
        "0\t1|E1\tACTB|E2\tCD4",
        '"V1" "V2"|"1" "E1" "ACTB"|"2" "E2" "CD4"',
    ],
)
def test_genes(tmp_path, text):
    genes = read_genes(saved(tmp_path, text), 2, "row")
    assert genes.to_dict() == {"gene_ids": {"ACTB": "E1", "CD4": "E2"}}


@pytest.mark.parametrize(
    "text",
    [
        "barcode|A|B",
        "Cell Barcodes|A|B",
        '"x"|"1"\t"A"|"2"\t"B"',
        '"","x"|"1","A"|"2","B"',
        "0|A|B",
        "sample,cell_type,barcode|s1,T,A|s1,T,B",
    ],
)
def test_cells(tmp_path, text):
    names = {"A": "AAACCTGA-1", "B": "TTTGTCAT-1"}
    text = "|".join(
        line[:-3] + line[-3:].translate(str.maketrans(names)) for line in text.split("|")
    )
    assert read_cells(saved(tmp_path, text), 2, "column").index.tolist() == list(names.values())


@pytest.mark.parametrize(
    ("text", "lists"),
    [
        ("E0\tXIST|E1\tACTB|E2\tCD4", "more"),
        ("XIST|ACTB|CD4", "more"),
        ("0|1|2", "more"),
        ("gene_id\tsymbol|E0\tXIST|E1\tACTB|E2\tCD4", "more"),
        ("gene_id\tsymbol|E1\tACTB", "1"),
        ("", "0"),
    ],
)
def test_a_name_too_many_or_too_few_never_shifts_the_others(tmp_path, text, lists):
    with pytest.raises(InputError, match=f"has 2 genes, but this file lists {lists}\\."):
        read_genes(saved(tmp_path, text), 2, "row")


def test_a_folder_whose_lists_have_headings(tmp_path, counts, reference):
    folder = write_10x_folder(tmp_path / "in", counts)
    for name, heading in {"features": "id\tname\tfeature_type\n", "barcodes": "barcode\n"}.items():
        (folder / f"{name}.tsv").write_text(heading + (folder / f"{name}.tsv").read_text())
    output = run(folder)[1]
    assert_matches(output, reference)
    assert output.obs_names[0] == "cell0"
    assert output.var_names.tolist() == [f"gene{column}" for column in reference.columns]
    assert set(output.var["feature_types"]) == {"Gene Expression"}
