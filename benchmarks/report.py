"""Times how the report of a large history opens in Chromium: ``python -m benchmarks.report``."""

import argparse
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.targets import Target, show_targets
from nightbench.figures import Table
from nightbench.history.records import Ratios
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render.report.page import report_page, write_report
from nightbench.render.terminal import show_table
from nightbench.settings.tables import ReportSettings
from tests.report.nights import LAST_NIGHT, record, run_of, time_of, timing
from tests.support.browser import open_browser, open_tab

STEPS = [1.3, 0.7, 1.2, 0.8]
OPENINGS = 3
MARGIN = 0.02


def record_history(home: Path, series: int, nights: int) -> None:
    """Every series has four steps at nights of its own, and a side-by-side ratio for each night."""
    generator = np.random.default_rng(0)
    levels = np.ones((nights, series))
    for number, step in enumerate(STEPS):
        starts = (number + generator.uniform(0.1, 0.9, series)) * nights / len(STEPS)
        levels *= np.where(np.arange(nights)[:, None] > starts, step, 1)
    values = levels * generator.lognormal(0, 0.03, levels.shape)
    logs = np.log(levels) + generator.normal(0, MARGIN / 4, levels.shape)
    runs = [run_of(LAST_NIGHT + 1 - nights + night) for night in range(nights)]
    with History(home) as history, history.transaction():
        for run, row in zip(runs, values.tolist(), strict=True):
            measured = [timing(f"custom.b{number}", value) for number, value in enumerate(row)]
            record(history, run, {"custom_suite": measured})
        keys = {found.name: found.key for found in history.series()}
        for run, row in zip(runs[1:], logs[1:].tolist(), strict=True):
            changes = {keys[f"custom.b{number}"]: (log, MARGIN) for number, log in enumerate(row)}
            ids = {"id": run.id, "run_id": run.id, "reference_run_id": runs[0].id}
            history.merge(Ratios(time=time_of(0), changes=changes, **ids))


def open_once(browser, home: Path) -> dict[str, float]:
    """The page is open once it has loaded, listed its changes and been painted."""
    with open_tab(browser) as tab:
        page, started = tab.page, time.perf_counter()
        page.goto(report_page(home).as_uri())
        page.wait_for_function("() => document.querySelector('#worse li')")
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        opened = time.perf_counter()
        page.evaluate("[...document.querySelectorAll('.series')].at(-1).open = true")
        page.wait_for_function("() => document.querySelector('.series:last-child .plot svg')")
        drawn = time.perf_counter()
        page.evaluate("""() => {
            const form = document.getElementById("filters");
            form.elements.filter.value = "b1";
            form.dispatchEvent(new Event("input"));
            return new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
        }""")
        filtered = time.perf_counter()
        points = page.evaluate("""() => {
            const line = document.querySelector(".series:last-child .line.behind");
            return line.getAttribute("d").split(/[M ]/).filter(Boolean).length / 2;
        }""")
        assert not tab.errors, tab.errors
    return {
        "seconds to open": opened - started,
        "seconds to draw a chart": drawn - opened,
        "seconds to filter": filtered - drawn,
        "runs on that chart": points,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--home", type=Path, help="Keep the history here, and use it again.")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        home = (options.home or Path(folder)).absolute()
        if not report_page(home).exists():
            record_history(home, options.series, options.nights)
        started = time.process_time()
        write_report(home, Rules(), ReportSettings())
        figures = {"CPU seconds to write": time.process_time() - started}
        figures["MB"] = report_page(home).stat().st_size / 1e6
        with open_browser() as browser:
            openings = [open_once(browser, home) for _ in range(OPENINGS)]
    figures |= {name: statistics.median(one[name] for one in openings) for name in openings[0]}
    title = f"{options.series:,} series of {options.nights:,} nights"
    show_table(Table(title=title, columns=["figure", "value"], rows=[*map(list, figures.items())]))
    show_targets(
        [
            Target("seconds to open the page", figures["seconds to open"], at_most=2),
            Target("runs on a chart", figures["runs on that chart"], at_least=options.nights),
        ]
    )


if __name__ == "__main__":
    main()
