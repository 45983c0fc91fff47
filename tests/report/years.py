"""A generated history of more than two years, whose steps are known."""

import math
import random
from datetime import timedelta

from nightbench.history.records import IMPORT_JOB, Ratios
from nightbench.history.store.history import History
from nightbench.steps import Outcome
from tests.report.nights import LAST_NIGHT, commit_of, record, run_of, time_of, timing

FIRST = LAST_NIGHT - 899
PAUSE = range(-700, -500)
"""Nothing ran on these nights."""
NIGHTS = [night for night in range(FIRST, LAST_NIGHT + 1) if night not in PAUSE]
PARSE_SLOWER, PARSE_FASTER = -300, -100
SORT_SLOWER, SORT_FASTER = -800, -400
TOKENIZE_SLOWER, RENDER_FASTER = 30, 52
SPIKE = -200
ELSEWHERE = "https://example.org/other/project"


def true_parse_time(night):
    return 0.002 * (1.1 if night >= PARSE_SLOWER else 1) * (0.7 if night >= PARSE_FASTER else 1)


def load_on(night):
    """The machine is busy for 25 nights in 100, and then ``custom.parse`` takes longer."""
    return 1.6 + 0.3 * math.sin(night) if 10 <= night % 100 < 35 else 1


def record_years(home):
    noise = random.Random(1)

    def about(value, spread=0.01):
        return value * noise.lognormvariate(0, spread)

    with History(home) as history, history.transaction():
        for night in NIGHTS:
            sort = (1.88 if night >= SORT_SLOWER else 1) * (0.5 if night >= SORT_FASTER else 1)
            render = 600 if night == SPIKE else 0.24 if night >= RENDER_FASTER else 0.3
            measured = [
                timing("custom.parse", about(true_parse_time(night) * load_on(night), 0.02)),
                timing("custom.sort", about(0.001 * sort), parameters={"size": 100}),
                timing("custom.sort", about(0.004 * sort), parameters={"size": 300}),
                timing("custom.tokenize", about(0.508 if night >= TOKENIZE_SLOWER else 0.41)),
                timing("custom.render", about(render)),
            ]
            if night > LAST_NIGHT - 5:
                measured.append(timing("custom.fetch", [2e-3, 19e-3, 1e-3, 30e-3, 5e-3][night % 5]))
            numbers = {"wall_time [s]": 0.0119, "peak_memory [B]": 17_043_456}
            outcome = Outcome(measurements=measured, numbers=numbers)
            record(history, run_of(night), {"custom_all": outcome})
        parse = next(series for series in history.series() if series.name == "custom.parse")
        for night in NIGHTS[1:]:
            ratio = about(true_parse_time(night) / true_parse_time(FIRST), 0.003)
            runs = {"run_id": f"night-{night}", "reference_run_id": f"night-{FIRST}"}
            changes = {parse.key: (math.log(ratio), 0.015)}
            history.merge(Ratios(id=f"r{night}", time=time_of(night), changes=changes, **runs))
        for night in range(20):
            earlier = time_of(night) - timedelta(hours=1)
            arm = run_of(night, id=f"arm-{night}", testbed="arm", time=earlier, job="custom")
            record(history, arm, {"custom_arm": [timing("custom.tokenize", about(0.82))]})
            imported = {"job": IMPORT_JOB, "dagster_run_id": None, "repository": ELSEWHERE}
            run = run_of(
                night, id=f"import-{night}", commit=commit_of(f"other {night}"), **imported
            )
            record(history, run, {"imported_merge": [timing("merge", 2 if night < 10 else 1.2)]})
