"""Reads the lists of cells and of genes that go with a Matrix Market file.

Cell Ranger writes them without a heading. A list that went through R, pandas or a spreadsheet
often has one, and sometimes row numbers or another order of columns.
"""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import pandas as pd

from nightbench.cells.readers.counts import damaged
from nightbench.errors import InputError
from nightbench.formats.text import read_lines

# R's write.table puts a space between quoted fields.
_SEPARATORS = ("\t", ";", ",", '" "')
_MAX_LINES_ABOVE = 20

_HEADING = re.compile(
    r"(?:(?:gene|feature|symbol|ensembl|hgnc|barcode|cell|name|short|id|index|type|obs|var)s?[\W_]*)+"
    r"|x|V1|Unnamed: 0",
    re.IGNORECASE,
)
_TRAITS = (re.compile(r"\d"), re.compile(r"[ACGT]{8}"), re.compile(r"\D"))
"""What all of a list's names may have in common, and a heading may lack."""

_BARCODE_COLUMN = r"^$|barcodes?$|^cell.?(id|name)?s?$"
_ID_COLUMN = r"ensembl|(^|[\W_]|gene|feature)ids?$"
_SYMBOL_COLUMN = r"symbol|(^|gene.*|feature.?)names?$"
_TYPE_COLUMN = r"^(feature.?)?types?$|^V3$|^2$"


def read_cells(path: Path, expected: int, line_of_matrix: str) -> pd.DataFrame:
    heading, rows = _read_list(path, expected, "cells", line_of_matrix)
    column = _find_column(heading, _BARCODE_COLUMN) or 0
    return pd.DataFrame(index=[fields[column] for fields in rows])


def read_genes(path: Path, expected: int, line_of_matrix: str) -> pd.DataFrame:
    """Return the genes by symbol. Without a heading, the columns are id, symbol and type."""
    heading, rows = _read_list(path, expected, "genes", line_of_matrix)
    width = len(rows[0])
    ids, symbols = _find_column(heading, _ID_COLUMN), _find_column(heading, _SYMBOL_COLUMN)
    types = _find_column(heading, _TYPE_COLUMN) if heading else 2
    # Of the first two columns, one that the heading does not explain is the one that is missing.
    spare = [column for column in range(min(2, width)) if column not in (ids, symbols, types)]
    if ids is None:
        ids = spare.pop(0) if spare and symbols != 0 else symbols or 0
    if symbols is None:
        symbols = spare[0] if spare else ids
    genes = pd.DataFrame(
        {"gene_ids": [fields[ids] for fields in rows]}, index=[fields[symbols] for fields in rows]
    )
    if types is not None and types < width:
        genes["feature_types"] = [fields[types] for fields in rows]
    return genes


def _find_column(heading: list[str], pattern: str) -> int | None:
    found = (at for at, name in enumerate(heading) if re.search(pattern, name, re.IGNORECASE))
    return next(found, None)


def _read_list(
    path: Path, expected: int, what: str, line_of_matrix: str
) -> tuple[list[str], list[list[str]]]:
    """Return the fields of the heading, if there is one, and of each cell or gene."""
    filled = (pair for pair in enumerate(read_lines(path), start=1) if pair[1].strip("\t;, "))
    lines = dict(islice(filled, expected + _MAX_LINES_ABOVE + 1))
    split = _splitter(next(reversed(lines.values()), ""))
    table = [split(line) for line in lines.values()]
    while table and table[0][0].startswith("#") and not _is_heading(table[0]):
        del table[0]
    above, rows = table[:-expected], table[-expected:]
    heading = above[-1] if above else []
    if above:
        # Only a heading may be dropped: dropping a name would shift all the others.
        is_whole = len(lines) <= expected + _MAX_LINES_ABOVE and (
            _is_heading(heading) or _stands_out(heading, rows)
        )
    else:
        is_whole = len(rows) == expected
    # A heading may hide that a name is missing. In capitals it may be a gene, such as IDS.
    if not is_whole or (_is_heading(rows[0]) and not rows[0][0].isupper()):
        names = len(table) - bool(table and _is_heading(table[0]))
        raise InputError(
            f"the matrix has {expected:,} {what}, but this file lists "
            + ("more" if names > expected else f"{names:,}"),
            path=path,
            remedy="Check that the files belong together, and that the matrix has a "
            f"{line_of_matrix} for each of the {what}. Delete any line above the first name.",
        )
    for number, fields in zip(list(lines)[-expected:], rows, strict=True):
        if len(fields) != len(rows[0]):
            raise damaged("this line has other fields than the first", str(path), f"line {number}")
    if heading and len(heading) == len(rows[0]) - 1:  # R gives its row names no heading.
        heading = ["", *heading]
    if heading and heading[0] in ("", "Unnamed: 0") and _has_row_numbers(rows):
        heading, rows = heading[1:], [fields[1:] for fields in rows]
    return heading if len(heading) == len(rows[0]) else [], rows


def _splitter(line: str) -> Callable[[str], list[str]]:
    """Return a function that splits lines like this one into their fields."""
    separator = next((candidate for candidate in _SEPARATORS if candidate in line), "\t")
    return lambda text: [field.strip().strip('"') for field in text.rstrip().split(separator)]


def _is_heading(fields: list[str]) -> bool:
    first = next(filter(None, fields), "")
    return bool(_HEADING.fullmatch(first.lstrip("# ")))


def _stands_out(fields: list[str], rows: list[list[str]]) -> bool:
    """Return whether this line lacks a trait that every line below it has."""
    return not fields[0] or any(
        not trait.search("".join(fields)) and all(trait.search("".join(row)) for row in rows)
        for trait in _TRAITS
    )


def _has_row_numbers(rows: list[list[str]]) -> bool:
    return len(rows[0]) > 1 and all(fields[0].isdecimal() for fields in rows)
