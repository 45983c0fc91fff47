"""A team's experiment that misbehaves on request, and a team's own view of result files."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import empty_pb2, unknown_fields

from nightbench.trials import read_trial_file
from tests.support.running import NIGHTBENCH, nightbench
from tests.support.services import wait_for

SIZES = 12
FAULTY_SIZE = 9
"""With four shards, this is the last of the three trials of shard 2."""
STUDY = f"""
import logging, os, random, signal, time
from pathlib import Path
from nightbench.trials import Experiment

def measure(seed, size):
    with open("calls", "a") as calls:
        calls.write(f"{{size}}\\n")
    if size == {FAULTY_SIZE}:
        misbehave()
    return {{"loss": random.Random(seed).random() * size, "even": size % 2 == 0}}

def misbehave():
    logging.info("at the hard part")
    if Path("raise").exists():
        raise ArithmeticError("no convergence")
    if Path("crash").exists() or Path("crash-once").exists():
        Path("crash-once").unlink(missing_ok=True)
        print("the last words")
        os.kill(os.getpid(), signal.SIGKILL)
    if Path("hold").exists():
        Path("hold").unlink()
        job_id = os.path.expandvars("${{SLURM_ARRAY_JOB_ID}}_${{SLURM_ARRAY_TASK_ID}}")
        Path("holder.new").write_text(f"{{os.getpid()}} {{job_id}}")
        Path("holder.new").rename("holder")
        while not Path("release").exists():
            time.sleep(0.1)

sweep = Experiment(measure, {{"size": range({SIZES})}}, repetitions=1)
"""
_TIMINGS = ("prover_time_s", "verifier_time_s", "total_time_s")


@dataclass(frozen=True)
class Study:
    folder: Path

    @classmethod
    def create(cls, folder, fault=None, settings=""):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "study.py").write_text(STUDY)
        (folder / "nightbench.toml").write_text(settings)
        if fault:
            (folder / fault).touch()
        return cls(folder)

    @property
    def result(self):
        return self.folder / "results/study_sweep_1.pb"

    @contextmanager
    def started(self, *arguments, command=(*NIGHTBENCH, "trials", "run", "study:sweep"), env=None):
        with (self.folder / "output").open("w") as output:
            process = subprocess.Popen(
                [*command, *map(str, arguments)],
                cwd=self.folder,
                env=env,
                stdout=output,
                stderr=output,
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def run(self, *arguments, expect=0):
        """Run the command in this process, and return all that it printed."""
        done = nightbench(
            "trials", "run", "study:sweep", *arguments, expect=expect, cwd=self.folder
        )
        return done.stdout + done.stderr

    def run_process(self, *arguments, expect=0, **options):
        with self.started(*arguments, **options) as process:
            return self.wait(process, expect)

    def wait(self, process, expect=0):
        assert process.wait(300) == expect, self.output()
        return self.output()

    def output(self):
        return (self.folder / "output").read_text()

    def holder(self):
        """Wait for the trial that blocks, and return its process id and SLURM job id."""
        wait_for((self.folder / "holder").exists, "the trial that blocks")
        pid, job_id = (self.folder / "holder").read_text().split()
        return int(pid), job_id

    def release(self):
        (self.folder / "release").touch()

    def calls(self):
        return sorted(map(int, (self.folder / "calls").read_text().split()))

    def assert_complete(self, repeats, result=None):
        """Every trial is there once, and only the faulty one was started again."""
        trials = list(read_trial_file(result or self.result).trials())
        assert [trial.cell["size"] for trial in trials] == [str(size) for size in range(SIZES)]
        assert all("loss" in trial.metrics for trial in trials)
        assert self.calls() == sorted([*range(SIZES), *[FAULTY_SIZE] * repeats])


def without_timings(path):
    trials = list(read_trial_file(path).trials())
    for trial in trials:
        for name in _TIMINGS:
            trial.ClearField(name)
    return trials


def fields_of(content):
    """A message's fields as (number, value), read by protobuf itself and with no schema."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(content))
    return [(field.field_number, field.data) for field in fields]


def trials_in(path):
    return [value for number, value in fields_of(path.read_bytes()) if number == 3]


def delimited(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def write_like_a_team(path, metadata, parameters, trials):
    """``metadata`` is stored bytes. A later field replaces an earlier, which sets num_trials."""
    counted = metadata + varint(5 << 3) + varint(len(trials))
    records = [delimited(1, counted), delimited(2, parameters)]
    path.write_bytes(b"".join([*records, *(delimited(3, trial) for trial in trials)]))
    return path


def split_like_a_team(source, folder, count):
    fields = dict(fields_of(source.read_bytes()))
    trials = trials_in(source)
    return [
        write_like_a_team(
            folder / f"{source.stem}_shard{index + 1}of{count}.pb",
            fields[1],
            fields[2],
            trials[index::count],
        )
        for index in range(count)
    ]
