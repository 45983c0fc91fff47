import random
import re

import pytest
from rich.cells import cell_len

from nightbench.figures import Table
from nightbench.render.terminal import show_beside, show_table


def printed(capsys, columns, rows):
    show_table(Table(title="", columns=columns, rows=rows))
    return capsys.readouterr().out.rstrip().splitlines()


def test_a_table_that_fits_has_one_line_for_each_row(capsys):
    lines = printed(capsys, ["name", "count"], [["a", 1200], ["bb", 3]])
    assert lines == ["name   count", "─" * 12, "a      1,200", "bb         3"]


def test_a_long_name_stays_whole_on_a_line_of_its_own(capsys):
    name = "sleep 1 && " * 8 + "true"
    rows = [[name, "1 s", "lab", "size=1, " * 9 + "n=2"], ["short", "2 s", "lab", ""]]
    assert printed(capsys, ["name", "latest", "testbed", "parameters"], rows) == [
        "testbed: lab",
        "name   latest  parameters",
        "─" * 90,
        name,
        f"       1 s     {rows[0][3]}",
        "short  2 s",
    ]


@pytest.mark.parametrize("seed", range(60))
def test_any_table_fits_and_loses_nothing(capsys, seed):
    generator = random.Random(seed)

    def text():
        letters = generator.choice(["ab.:/", "ab cd,", "基准a"])
        return "".join(generator.choices(letters, k=generator.choice([0, 3, 12, 45, 97, 230])))

    makers = generator.choices([text, lambda: generator.randrange(999)], k=1 + seed % 20)
    rows = [[make() for make in makers] for _ in range(seed % 4)]
    lines = printed(capsys, [f"the heading {text()[:seed]}" for _ in makers], rows)
    assert max(map(cell_len, lines)) <= 100
    output = "\n".join(lines)
    for cell in (str(cell) for row in rows for cell in row):
        assert re.sub(r"\s", "", cell) in re.sub(r"\s", "", output)
        assert all(word in output for word in cell.split() if cell_len(word) <= 100)


def test_text_beside_a_label_wraps_and_keeps_a_path_whole(capsys):
    show_beside("ok   ", "word " * 30)
    show_beside("problem   ", f"{'/folder' * 14} is missing")
    assert capsys.readouterr().out.splitlines() == [
        "ok  " + " word" * 19,
        "    " + " word" * 11,
        "problem",
        "  " + "/folder" * 14,
        "  is missing",
    ]
