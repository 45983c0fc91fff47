"""A team's repository and its nights, in this process and without Dagster."""

import uuid
from datetime import UTC, datetime

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.steps import outcome_of
from nightbench.compare.night import nights
from nightbench.compare.night.agenda import Night
from nightbench.compare.night.investigating import investigate
from nightbench.comparison.comparing import compare_commits
from nightbench.comparison.planning import plan_contests
from nightbench.history.provenance import describe_run
from nightbench.history.records import Entry
from nightbench.history.review.assessment import assess
from nightbench.history.rules import rules_of
from nightbench.history.store.history import History
from nightbench.model import OWN_WORKLOAD
from nightbench.revisions.repository import Repository
from nightbench.runs import NIGHTLY_JOB
from nightbench.settings.loading import load_settings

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


class Team:
    def __init__(self, repository, home):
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
        scope = nights.scope_of(settings, run.testbed, run_id=run.id)
        has_work, _ = nights.look_ahead(settings, self.home, scope)
        return investigate(settings, self.home, scope) if has_work else Night()

    def review(self):
        with History(self.home) as history:
            return assess(history, rules_of(load_settings()))

    def findings(self):
        return self.review().findings

    def every_finding(self):
        with History(self.home) as history:
            return history.findings()

    def blamed(self):
        """Each open finding's commit, with the size of its largest effect in whole percent."""
        return {
            each.commit.id if each.commit else each.cause: round(100 * each.effects[0].change)
            for each in self.findings()
        }

    def compare(self, first, second, explain=None, **options):
        repository = Repository.around(self.root)
        commits = repository.commit(first), repository.commit(second)
        contests = plan_contests(load_settings(), **options)
        return repository, compare_commits(repository, *commits, contests, explain=explain)
