"""Writes the files that a comparison leaves in the home folder: its summary and its profiles."""

import os
from pathlib import Path

from nightbench.formats.atomic import write_json, write_text
from nightbench.model import Comparison
from nightbench.render.comparison import comparison_document, comparison_json
from nightbench.render.markdown import to_markdown


def summary_file(home: Path) -> Path:
    return home / "gate" / "summary.md"


def write_gate_files(comparison: Comparison, home: Path) -> tuple[str, Path | None]:
    """Return the summary's Markdown, and the page of profiles if there is one."""
    page = write_profiles(comparison, home / "gate")
    link = page and (os.environ.get("NIGHTBENCH_ARTIFACT_URL") or str(page))
    markdown = to_markdown(comparison_document(comparison, flame_graph=link))
    write_text(summary_file(home), markdown)
    if comparison.shard:
        name = "shard-{}-of-{}.json".format(*comparison.shard)
        write_json(home / "gate" / name, comparison_json(comparison))
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(step_summary).open("a", encoding="utf-8") as file:
            file.write(f"\n{markdown}")
    return markdown, page


def write_profiles(comparison: Comparison, folder: Path) -> Path | None:
    """Write the edited lines and flame graphs. Without any, remove the page of an earlier run."""
    page = folder / "explanation.html"
    explained = [
        (result.label, result.explanation)
        for result in comparison.results
        if result.explanation and result.explanation.where
    ]
    if not explained:
        page.unlink(missing_ok=True)
        return None
    from nightbench.render.report.templating import new_environment  # Slow to import.

    template = new_environment().get_template("explanations.html")
    write_text(page, template.render(explained=explained))
    return page
