"""The templates and the style that all pages share, and the layout of their flame graphs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
from markupsafe import Markup

from nightbench.explanations import Frame

_STYLE_SHEETS = ["page.css", "history.css", "evidence.css"]
_SHADES = 4
_LEAST_CHANGE = 0.01


def new_environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("nightbench.render.report"),
        bytecode_cache=_compiled_templates(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["boxes"] = lay_out
    templates.globals["style"] = Markup("".join(map(read_file, _STYLE_SHEETS)))
    return templates


def read_file(name: str) -> str:
    return (resources.files("nightbench.render.report") / "templates" / name).read_text("utf-8")


def _compiled_templates() -> jinja2.BytecodeCache | None:
    """Compiling takes longer than all the rest of a small report."""
    try:
        return jinja2.FileSystemBytecodeCache(pattern="nightbench-%s.cache")
    except (OSError, RuntimeError):  # There is no temporary folder that only this user can write.
        return None


@dataclass(frozen=True)
class Box:
    frame: Frame
    left: float
    width: float
    """Both in percent."""
    shade: str

    @property
    def change(self) -> str:
        frame = self.frame
        return f"{frame.b / frame.a - 1:+.0%}" if frame.a else "new"


def lay_out(frames: Sequence[Frame]) -> list[Box]:
    """Return boxes as wide as their cost in the slower revision, coloured by what they added."""
    whole = sum(frame.b for frame in frames if frame.depth == 0) or 1.0
    largest = max([_LEAST_CHANGE, *(abs(frame.b - frame.a) for frame in frames)])
    free: dict[int, float] = defaultdict(float)
    boxes = []
    for frame in frames:
        left, width = free[frame.depth], 100 * frame.b / whole
        free[frame.depth], free[frame.depth + 1] = left + width, left
        level = round(_SHADES * (frame.b - frame.a) / largest)
        shade = f"more-{level}" if level > 0 else "less" if level else "same"
        boxes.append(Box(frame, round(left, 3), round(width, 3), shade))
    return boxes
