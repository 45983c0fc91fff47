"""SQLite, for the reward workload."""

from nightbench.reward.steps import SQLite
from resources.section import Resource


class SQLiteResource(Resource, SQLite):
    """The databases and rollouts of the reward workload. It opens databases and gives scorers."""
