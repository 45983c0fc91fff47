"""SQLite, for the reward workload."""

from dagster_nightbench.resources.section import Resource
from nightbench.reward.steps import SQLite
from nightbench.settings.section import Section


class SQLiteResource(Resource, SQLite):
    """The databases and rollouts of the reward workload. It opens databases and gives scorers."""

    def for_steps(self, section: type[Section]) -> Section:
        return self.backend(SQLite)
