"""A chart as a file, whose name decides the format."""

from pathlib import Path

from nightbench.errors import InputError
from nightbench.figures import Chart
from nightbench.formats.atomic import write_bytes


def check_chart_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError("this is no name for a chart", path=path, remedy="End it in .png or .svg.")


def save_chart(chart: Chart, path: Path) -> None:
    from nightbench.render.charts.drawing import draw_chart  # matplotlib is slow to load.

    write_bytes(path, draw_chart(chart, "svg" if path.suffix.lower() == ".svg" else "png"))
