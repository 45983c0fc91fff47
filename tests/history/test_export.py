import csv
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.history.exchange import read_archive
from tests.history.nights import add_everything, command, contents

FIXTURES = Path(__file__).parent / "fixtures"
ENDINGS = ["csv", "jsonl", "parquet"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_export_and_import_round_trip(home, tmp_path, ending):
    add_everything(home)
    assert command("export", "-o", f"all.{ending}", "--json")["measurements"] == 11
    command("import", f"all.{ending}", home=tmp_path)
    assert contents(tmp_path) == contents(home)
    assert "nothing new" in command("import", f"all.{ending}")


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_empty_history_round_trips(ending):
    command("export", "-o", f"all.{ending}")
    assert "nothing new" in command("import", f"all.{ending}")


def test_text_in_a_csv_cannot_become_a_formula(home):
    add_everything(home)
    command("export", "-o", "all.csv")
    with Path("all.csv").open(newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert "'=cmd|' /C calc'!A0" in cells
    assert {cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))} == {"-1.5"}


def test_version_1_still_imports_in_any_order_of_rows(home, tmp_path):
    lines = (FIXTURES / "export-v1.jsonl").read_text().splitlines()
    Path("sorted.jsonl").write_text("\n".join(reversed(lines)))
    (added,) = command("import", "sorted.jsonl", "--json")
    assert (added["runs"], added["measurements"], added["decisions"]) == (12, 11, 3)
    assert command("list", "custom.sort", "--json")[0]["baseline"] == 2.0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(r"\"version\":1", r"\"version\":99"), "newer Nightbench"),
        (lambda text: text.replace('"value": 1.01', '"value": 7'), "line 2.*value was changed"),
        (lambda text: text.partition("\n")[2], "rows of this export are missing"),
    ],
)
def test_a_newer_or_edited_export_is_refused(home, change, message):
    Path("x.jsonl").write_text(change((FIXTURES / "export-v1.jsonl").read_text()))
    with pytest.raises(InputError, match=message):
        command("import", "x.jsonl")
    assert contents(home) == []


def test_an_unknown_ending_is_refused():
    with pytest.raises(InputError, match=r"\.csv, \.jsonl or \.parquet"):
        command("export", "-o", "all.xlsx")


@pytest.mark.slow
@given(st.integers(0, 20_000), st.integers(0, 30), st.text("0a,:[]{}", max_size=4))
def test_a_damaged_export_is_read_whole_or_refused(tmp_path, start, length, noise):
    text = (FIXTURES / "export-v1.jsonl").read_text()
    (tmp_path / "x").write_text(text[:start] + noise + text[start + length :])
    with suppress(InputError):
        archive = read_archive(tmp_path / "x")
        assert all(entry.load().run_id in archive.runs for entry in archive.entries)
