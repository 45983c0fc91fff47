"""The page that shows where a comparison's added time went."""

from collections.abc import Sequence
from pathlib import Path

from nightbench.explanations import Explanation
from nightbench.formats.atomic import write_text


def write_explained(explained: Sequence[tuple[str, Explanation]], folder: Path) -> Path | None:
    """None if nothing was profiled. An earlier page is removed then, so as not to mislead."""
    page = folder / "explanation.html"
    if not explained:
        page.unlink(missing_ok=True)
        return None
    from nightbench.render.report.templating import new_environment  # Slow to import.

    template = new_environment().get_template("explanations.html")
    write_text(page, template.render(explained=explained))
    return page
