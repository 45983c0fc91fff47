"""A comparison in a terminal, as Markdown and as JSON."""

import math

from markdown_it import MarkdownIt

from nightbench.explanations import Cost, Explanation
from nightbench.model import Commit, Comparison, Interval, Result, Series, VersionChange
from nightbench.render.comparison import comparison_document, comparison_json, headline, trailer_for
from nightbench.render.markdown import to_markdown
from nightbench.render.terminal import show_document
from tests.history.nights import timed


def result(name, ratio, verdict, metric="wall_time", unit="s", **fields):
    log = math.log(ratio)
    return Result(
        benchmark=name,
        series=Series.of(timed(1, f"custom.{name}", metric=metric, unit=unit)),
        verdict=verdict,
        base=[0.01] * 4,
        head=[0.01 * ratio] * 4,
        change=Interval(log, log - 0.01, log + 0.01),
        **fields,
    )


def gate(*results):
    return Comparison(
        base=Commit("a" * 40, "Start"),
        head=Commit("b" * 40, "Thank @octocat <b>"),
        base_name="main",
        head_name="this change",
        accept_with="any",
        results=list(results),
    )


CAUSE = Explanation(changed=[Cost(function="read", file="io.py", line=3, share=0.9)])
MIXED = gate(
    result("steady", 1, "no difference shown"),
    result("dump", 0.25, "faster"),
    result("parse", 1.5, "slower", explanation=CAUSE),
)


def test_a_comment_opens_with_what_changed_and_folds_the_rest():
    markdown = to_markdown(comparison_document(MIXED, flame_graph="https://example.org/run (1)"))
    shown, _, folded = (
        MarkdownIt("gfm-like", {"linkify": False}).render(markdown).partition("<details>")
    )
    assert (
        "The gate failed: parse is slower (+50%) in read (io.py:3); dump is faster (-75%)." in shown
    )
    assert [name in shown for name in ("<th>main</th>", "<th>this change</th>")] == [True, True]
    assert shown.count("<th>") == 5
    assert 'href="https://example.org/run%20%281%29"' in shown
    assert "Nightbench-Accept: parse: WHY" in shown
    assert ("steady" in shown, "steady" in folded, "<b>" in folded) == (False, True, False)


def test_a_gain_is_in_the_headline():
    assert (
        headline(gate(result("dump", 0.25, "faster"))) == "The gate passed: dump is faster (-75%)."
    )


def test_a_slower_package_is_named():
    bump = VersionChange(name="jsonschema", before="3.2.0", after="4.0.1")
    said = headline(gate(result("check", 2.5, "slower", packages=[bump])))
    assert said == "The gate failed: check is slower (+150%) with jsonschema 3.2.0 → 4.0.1."


def test_a_terminal_ends_with_the_verdict_and_its_tables_fit(capsys):
    long = result("suite." + "VeryLongName" * 12, 1, "no difference shown")
    show_document(comparison_document(gate(*MIXED.results, long)))
    lines = capsys.readouterr().out.splitlines()
    assert lines[-1] == headline(MIXED)
    assert max(map(len, lines)) <= 100


def test_the_json_keeps_its_released_words():
    answer = comparison_json(gate(result("noisy", 1.2, "inconclusive")))
    (found,) = answer["results"]
    assert (answer["verdict"], answer["passed"]) == ("inconclusive", False)
    assert (found["verdict"], found["conclusive"]) == ("no difference shown", False)
    assert (found["a"], found["b"]) == (0.01, 0.012)


def test_the_suggested_trailer_accepts_no_loss_of_quality():
    latency, accuracy = (
        result("q", 20, "slower", "latency"),
        result("q", 1, "faster", "accuracy", ""),
    )
    assert trailer_for(latency, gate(latency, accuracy)) == "Nightbench-Accept: q:latency: WHY"


def test_a_secret_reaches_no_format(monkeypatch, capsys):
    monkeypatch.setenv("API_TOKEN", "hunter2-hunter2")
    failed = Result(
        benchmark="x", series=Series.named("x"), verdict="failed", message="hunter2-hunter2"
    )
    document = comparison_document(gate(failed))
    show_document(document)
    said = [capsys.readouterr().out, to_markdown(document), str(comparison_json(gate(failed)))]
    assert ["hunter2" in text for text in said] == [False] * 3
