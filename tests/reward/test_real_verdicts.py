import json
import subprocess
import sys

import pytest

from nightbench.cores import usable_cores
from nightbench.reward import Scorer
from tests.support.running import nightbench


@pytest.fixture(scope="module")
def verdicts(real_data):
    lines = (real_data / "sql/verdicts.jsonl").read_text().splitlines()
    assert len(lines) == 6222
    return [json.loads(line) for line in lines]


def assert_agreement(real_data, verdicts, mode, **options):
    folder = real_data / "sql/database"
    with Scorer(mode, **options) as scorer:
        scores = scorer.score(
            (line["pred"], folder / line["db_id"] / f"{line['db_id']}.sqlite", line["gold"])
            for line in verdicts
        )
    assert [score.status == "match" for score in scores] == [line[mode] for line in verdicts]
    assert [score.empty_gold for score in scores] == [line["gold_empty"] for line in verdicts]
    assert {score.status for score in scores} == {"match", "mismatch", "error"}


@pytest.mark.parametrize(
    ("mode", "workers", "cache"),
    [("spider", 1, False), ("spider", 2, True), ("bird", 2, False), ("strict", 1, True)],
)
def test_every_verdict(real_data, verdicts, mode, workers, cache):
    assert_agreement(real_data, verdicts, mode, workers=workers, cache=cache)


def test_every_verdict_while_all_cores_are_busy(real_data, verdicts):
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(2 * usable_cores())]
    try:
        assert_agreement(real_data, verdicts, "bird", workers=2)
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def test_the_command_on_spiders_files(real_data, verdicts, tmp_path):
    sql = real_data / "sql"
    done = nightbench(
        *("reward", "score", "--gold", sql / "gold.txt", "--pred", sql / "predict.txt"),
        *("--databases", sql / "database", "-o", tmp_path / "scores.jsonl"),
    )
    assert "4,292 of 6,222" in done.stdout
    scores = map(json.loads, (tmp_path / "scores.jsonl").read_text().splitlines())
    assert [(score["index"], score["db_id"], score["reward"] == 1) for score in scores] == [
        (line["index"], line["db_id"], line["spider"]) for line in verdicts
    ]
