import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.reward import exposure, speed
from benchmarks.targets import real_data, show_targets
from nightbench.reward import Rollout
from nightbench.reward.databases import DatabaseFolder
from nightbench.reward.inputs import read_records
from nightbench.runtime.locks import measurement_lock

PARTS = {"speed": speed.measure, "exposure": exposure.measure}


def main() -> None:
    names = sys.argv[1:] or list(PARTS)
    if not PARTS.keys() >= set(names):
        sys.exit(f"The parts are {' and '.join(PARTS)}.")
    data = real_data() / "sql"
    with tempfile.TemporaryDirectory() as scratch, measurement_lock("the reward benchmark"):
        # The peers open databases for writing, so they get copies.
        folder = DatabaseFolder(shutil.copytree(data / "database", Path(scratch) / "databases"))
        records = read_records(data / "gold.txt", data / "predict.txt", None)
        rollouts = [Rollout(text, folder.locate(db_id), gold) for text, db_id, gold in records]
        os.environ["NIGHTBENCH_HOME"] = scratch  # No generated database is cached yet.
        targets = [target for name in names for target in PARTS[name](rollouts)]
    show_targets(targets)


if __name__ == "__main__":
    main()
