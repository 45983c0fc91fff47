"""A chart as a file, whose name decides the format."""

from pathlib import Path

from nightbench.errors import InputError
from nightbench.figures import Chart
from nightbench.formats.atomic import write_bytes
from nightbench.render.charts.svg import draw_png, draw_svg


def check_chart_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(
            "a chart cannot be saved in this format", path=path, remedy="End it in .png or .svg."
        )


def save_chart(chart: Chart, path: Path) -> None:
    write_bytes(
        path, draw_svg(chart).encode() if path.suffix.lower() == ".svg" else draw_png(chart)
    )
