"""The report's first screen as Markdown."""

from nightbench.formats import markdown
from nightbench.render.report.cards import Card
from nightbench.render.report.overview import Overview
from nightbench.render.report.phrases import moment, revision

MAX_FINDINGS = 100
_LONGEST_COMMAND = 300


def render_summary(overview: Overview) -> str:
    blocks = [f"## {markdown.escape(overview.headline)}"]
    if run := overview.run:
        parts = filter(None, [f"Last run {moment(run.time)}", revision(run)])
        blocks.append(markdown.escape(" · ".join(parts)))
    rows = [
        [
            card.kind,
            card.title + " (sample data)" * card.sample,
            card.size,
            card.explanation,
            _next_step(card),
        ]
        for card in overview.cards[:MAX_FINDINGS]
    ]
    if rows:
        blocks.append(markdown.table(["status", "what", "change", "detail", "next"], rows))
    if left_out := len(overview.cards) - len(rows):
        blocks.append(f"The report lists {left_out:,} more.")
    notes = [*overview.notes, *(f"Warning: {warning}" for warning in overview.warnings)]
    return "\n\n".join([*blocks, *map(markdown.escape, notes)]) + "\n"


def _next_step(card: Card) -> str:
    commands = [each for each in card.commands.values() if len(each) <= _LONGEST_COMMAND]
    return " · ".join([card.advice, *commands])
