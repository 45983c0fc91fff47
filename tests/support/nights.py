"""A team's repository and its nights, in this process and without Dagster."""

import os
import uuid
from datetime import UTC, datetime

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.steps import outcome_of
from nightbench.compare.bisect import bisect
from nightbench.compare.comparison import Options, compare
from nightbench.compare.night.investigation import Night, has_work, investigate
from nightbench.compare.night.queue import Scope
from nightbench.compare.series import Comparer
from nightbench.history.provenance import describe_run
from nightbench.history.records import Entry
from nightbench.history.review.assessment import assess
from nightbench.history.rules import rules_of
from nightbench.history.store.history import History
from nightbench.model import OWN_WORKLOAD, Measurement
from nightbench.revisions.checkouts import Checkouts
from nightbench.revisions.repository import Repository
from nightbench.runs import NIGHTLY_JOB
from nightbench.settings.loading import load_settings
from nightbench.steps import Failure
from tests.support.fake_runner import FakeRunner

# Without noise, so that a test of the search says exactly what it must find.
COUNTED = """
[benchmarks.demo]
budget_s = 0.001
command = '''
sum=0
for file in costs/*; do
    read -r cost < $file
    if [ "$cost" = broken ]; then exit 1; fi
    sum=$((sum + cost * ${MACHINE:-1}))
done
printf "%s\\n" name,metric,value,lower_is_better work,steps,$sum,true > {results}
'''
"""


class CountingRunner(FakeRunner):
    """Gives what the command of ``COUNTED`` would, without starting it."""

    def _measure(self, benchmark, number, factor):
        folder = benchmark.revision.path(benchmark.folder.resolve() / "costs")
        costs = [file.read_text().strip() for file in folder.glob("*")]
        if "broken" in costs:
            return Measured(failures=[Failure(benchmark=benchmark.series_name, message="broken")])
        total = sum(map(int, costs)) * int(os.environ.get("MACHINE", "1"))
        fields = {"metric": "steps", "unit": "", "lower_is_better": True, "samples": [total]}
        name = f"{benchmark.series_name}.work"
        return Measured([Measurement(benchmark=name, parameters=benchmark.parameters, **fields)])


class Team:
    def __init__(self, repository, home):
        self.runner = None
        """Compares revisions. None is the real one."""
        self.repository, self.home = repository, home
        self.root, self.git, self.commit = repository.root, repository.git, repository.commit

    def settings(self, text):
        self.repository.write({"nightbench.toml": text})

    def cost(self, name, value, subject=None):
        return self.commit(subject or f"Set {name} to {value}", {f"costs/{name}": f"{value}\n"})

    def harmless(self, number=1):
        return [self.commit("Reword", {"README": uuid.uuid4().hex}) for _ in range(number)]

    def measure(self):
        settings = load_settings()
        run = describe_run(uuid.uuid4().hex, NIGHTLY_JOB, {}, settings.history, settings.folder)
        with History(self.home) as history:
            for benchmark in declared_benchmarks(settings):
                entry = Entry(
                    id=uuid.uuid4().hex,
                    run_id=run.id,
                    time=datetime.now(UTC),
                    name=benchmark.asset_name,
                    workload=OWN_WORKLOAD,
                    outcome=outcome_of(benchmark, Measured.join(measure_parameter_sets(benchmark))),
                )
                history.record(run, entry)
            history.conclude(run)
        return run

    def night(self):
        """Measures and investigates, as the nightly job does."""
        settings, run = load_settings(), self.measure()
        scope = Scope(run.testbed, run.id)
        if not has_work(settings, self.home, scope):
            return Night()
        return investigate(settings, self.home, scope, self.runner)

    def review(self):
        with History(self.home) as history:
            return assess(history, rules_of(load_settings()))

    def causes(self):
        """Returns the causes of the open regressions."""
        return [cause for cause, _ in self.review().causes]

    def states(self):
        """Returns the state and the slow commit of every regression."""
        return [
            (regression.state, regression.cause.commit and regression.cause.commit.id)
            for assessment in self.review().assessments
            for regression in assessment.regressions
        ]

    def blamed(self):
        """Returns each slow commit, or other kind of cause, with its largest size in percent."""
        return {
            cause.commit.id if cause.commit else cause.kind: round(100 * regressions[0].change)
            for cause, regressions in self.review().causes
        }

    def bisect(self, base, head):
        settings, repository = load_settings(), Repository.around(self.root)
        commits = repository.commit(base), repository.commit(head)
        arguments = (declared_benchmarks(settings), rules_of(settings), Options(), self.runner)
        with Checkouts(repository) as checkouts:
            comparison = compare(checkouts, *commits, *arguments)
            return bisect(Comparer(checkouts, *arguments), comparison)
