"""Reads rollouts from Spider's files, BIRD's files and tables."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from nightbench.errors import InputError
from nightbench.formats.json_files import parse_json
from nightbench.formats.messages import count
from nightbench.formats.rows import Row
from nightbench.formats.tables import read_table
from nightbench.formats.text import read_lines
from nightbench.reward.columns import USUAL_NAMES, Location, find_columns, structured
from nightbench.reward.extraction import completion_text
from nightbench.reward.rollouts import ColumnNames

MAX_JSON_CHARACTERS = 2**28
"""The size limit of BIRD's predictions file, which is read into memory."""

_UNNAMED = ColumnNames()
_TABLE_SUFFIXES = {".csv", ".jsonl", ".ndjson", ".parquet"}
_BIRD_SEPARATOR = "----- bird -----"
_BIRD_BEGINS = re.compile(r"""\s*(?:\{\s*"\d+"\s*:|\[\s*"(?:[^"\\]|\\.)*"\s*,)""")
_RECORDS_BEGIN = re.compile(r'\s*(?:\[\s*)?\{[^{}]*"(?:db_id|pred|prediction)"\s*:')
_SNIFF_LINES, _SNIFF_CHARACTERS = 10, 10_000


class Record(NamedTuple):
    """A rollout as it is read from a file, with the database's id in place of its path."""

    prediction: str
    db_id: str
    gold: str


WideRecord = tuple[Record, Mapping[str, Any]]
"""A record, and the other columns of its row."""


def read_records(
    gold: Path | None, predictions: Path | None, table: Path | None, names: ColumnNames = _UNNAMED
) -> Iterator[Record]:
    """Stream the rollouts of one table, or of a gold file and a predictions file."""
    return (record for record, _ in read_wide_records(gold, predictions, table, names, False))


def read_wide_records(
    gold: Path | None,
    predictions: Path | None,
    table: Path | None,
    names: ColumnNames,
    keep_others: bool,
) -> Iterator[WideRecord]:
    if table and not gold and not predictions:
        records = _table_records(table, names, keep_others)
    elif any(names):
        raise InputError("only a table has columns", remedy="Give it as the rollouts.")
    elif gold and predictions and not table:
        records = zip(_paired_records(gold, predictions), repeat({}))
    else:
        raise InputError(
            "the rollouts need one source",
            remedy="Name either a gold file and a predictions file, or one table of rollouts.",
        )
    first = next(records, None)
    if first is None:
        raise InputError("there are no rollouts", path=table or gold, remedy="Check the file.")
    return chain([first], records)


def _table_records(path: Path, names: ColumnNames, keep_others: bool) -> Iterator[WideRecord]:
    locations = find_columns(path, names)
    if locations is None:
        return
    # Later records of a JSON file may use another of the usual names than the first.
    headings = {
        location[0]: USUAL_NAMES[role] if len(location) == 1 and not name else ()
        for (role, location), name in zip(locations.items(), names, strict=True)
    }
    for row in read_table(path, headings, required=headings, keep_other_columns=keep_others):
        gold, db_id = _text(row, locations["gold"]), _text(row, locations["database"])
        for prediction in _predictions(row, locations["pred"]):
            yield Record(prediction, db_id, gold), row.others


def _cell(row: Row, location: Location) -> Any:
    cell = row.raw(location[0])
    for key in location[1:]:
        inner = structured(cell)
        cell = inner.get(key) if isinstance(inner, Mapping) else None
    return cell


def _text(row: Row, location: Location) -> str:
    cell = _cell(row, location)
    if isinstance(cell, list | dict | bytes):
        raise row.error(f"{'.'.join(location)} is not text", "Put text there.")
    if cell is None or not (text := str(cell).strip()):
        raise row.error(f"{'.'.join(location)} is empty", "Fill it in, or remove the row.")
    return text


def _predictions(row: Row, location: Location) -> list[str]:
    """Return the row's prediction, or each of them if it has a list of texts."""
    cell = structured(_cell(row, location))
    if isinstance(cell, list) and cell and all(isinstance(item, str) for item in cell):
        return cell
    if isinstance(cell, dict) and not cell.keys() & {"role", "content"}:
        return [json.dumps(cell, default=str, skipkeys=True)]
    try:
        return [completion_text(str(cell) if isinstance(cell, int | float) else cell).strip()]
    except InputError:
        name = ".".join(location)
        raise row.error(f"{name} is not text", "Put text or chat messages there.") from None


def _paired_records(gold: Path, predictions: Path) -> Iterator[Record]:
    lines = read_lines(predictions)
    head = list(islice(lines, _SNIFF_LINES))
    beginning = "\n".join(line[:_SNIFF_CHARACTERS] for line in head)
    suffixes = {suffix.lower() for suffix in predictions.suffixes[-2:]}
    if suffixes & _TABLE_SUFFIXES or _RECORDS_BEGIN.match(beginning):
        raise InputError(
            "this is a table, not one prediction a line",
            path=predictions,
            remedy="Give it as the rollouts, with the columns pred, gold and db_id.",
        )
    is_json = ".json" in suffixes or _BIRD_BEGINS.match(beginning)
    read = _bird_records if is_json else _spider_records
    return read(gold, predictions, chain(head, lines))


def _spider_records(gold: Path, predictions: Path, lines: Iterator[str]) -> Iterator[Record]:
    both = zip_longest(read_lines(gold), lines)
    for number, (gold_line, line) in enumerate(both, 1):
        has_gold, has_prediction = (
            bool(gold_line and gold_line.strip()),
            bool(line and line.strip()),
        )
        if (has_gold and line is None) or (has_prediction and gold_line is None):
            longer = number + sum(1 for _ in both)
            counts = (longer, number - 1) if has_gold else (number - 1, longer)
            raise _unequal(gold, predictions, *counts, "line")
        if has_gold:
            sql, db_id = _split_gold(gold_line, gold, number)
            yield Record(line.rstrip().removesuffix(f"\t{db_id}"), db_id, sql)
        elif has_prediction:
            raise InputError(
                f"the line is blank, but {predictions.name} has a prediction there",
                path=gold,
                place=f"line {number}",
                remedy="Give both files the same lines, with one prediction on each.",
            )


def _bird_records(gold: Path, predictions: Path, lines: Iterator[str]) -> Iterator[Record]:
    entries = _bird_entries(predictions, lines)
    golds = [
        _split_gold(line, gold, number)
        for number, line in enumerate(read_lines(gold), 1)
        if line.strip()
    ]
    if len(golds) != len(entries):
        raise _unequal(gold, predictions, len(golds), len(entries), "prediction")
    for index, (sql, db_id) in enumerate(golds):
        place = f'key "{index}"'
        if str(index) not in entries:
            remedy = f"Number the predictions from 0 to {len(golds) - 1}."
            raise InputError("this key is missing", path=predictions, place=place, remedy=remedy)
        entry = entries[str(index)]
        if isinstance(entry, list | dict):
            remedy = "Give each prediction as one string."
            raise InputError("this is not text", path=predictions, place=place, remedy=remedy)
        # A failed generation is often saved as null or 0.
        text = entry if isinstance(entry, str) else ""
        prediction, separator, named = text.rpartition(_BIRD_SEPARATOR)
        if separator and named.strip() != db_id:
            raise InputError(
                f"the prediction is for {named.strip()[:100]!r}, and the gold for {db_id!r}",
                path=predictions,
                place=place,
                remedy="Check that both files hold the same questions in the same order.",
            )
        yield Record((prediction if separator else text).strip(), db_id, sql)


def _bird_entries(path: Path, lines: Iterator[str]) -> dict[str, object]:
    kept, characters = [], 0
    for line in lines:
        characters += len(line) + 1
        if characters > MAX_JSON_CHARACTERS:
            raise InputError(
                f"the file holds more than {MAX_JSON_CHARACTERS:,} characters",
                path=path,
                remedy="Give the rollouts as JSON Lines, which stream.",
            )
        kept.append(line)
    entries = parse_json("\n".join(kept), path)
    if isinstance(entries, list):
        return {str(index): entry for index, entry in enumerate(entries)}
    if not isinstance(entries, dict):
        raise InputError("this is no JSON object", path=path, remedy='Write {"0": "SELECT ..."}.')
    return entries


def _split_gold(line: str, path: Path, number: int) -> tuple[str, str]:
    sql, tab, db_id = line.rstrip().rpartition("\t")
    if not tab:
        raise InputError(
            "there is no tab and database id after the query",
            path=path,
            place=f"line {number}",
            remedy="Write each line as SQL<TAB>db_id, and check that this is the gold file.",
        )
    return _unquoted(sql.strip()), _unquoted(db_id.strip())


def _unquoted(cell: str) -> str:
    """Remove the quotes that a spreadsheet puts around a cell. No query begins with a quote."""
    return cell[1:-1].replace('""', '"') if cell.startswith('"') and cell.endswith('"') else cell


def _unequal(gold: Path, predictions: Path, golds: int, predicted: int, unit: str) -> InputError:
    return InputError(
        f"it has {count(predicted, unit)}, and {gold.name} has {golds:,}",
        path=predictions,
        remedy="Give one prediction for each gold query; a blank one counts.",
    )
