"""Nightbench's assets, jobs and resources, for its own code location or for a team's.

In the repository, ``assets``, ``jobs`` and ``resources`` are links to the top-level folders. The
wheel installs them inside this package, so they never collide with a team's own packages.
"""

from dagster_nightbench.assets.metric_check import regression_check
from dagster_nightbench.component import NightbenchComponent
from dagster_nightbench.definitions import nightbench_definitions

__all__ = ["NightbenchComponent", "nightbench_definitions", "regression_check"]
