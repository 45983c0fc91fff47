"""Nightbench as a Dagster component, for a project whose definitions are written in YAML."""

import dagster as dg

from dagster_nightbench.definitions import nightbench_definitions


class NightbenchComponent(dg.Component, dg.Model, dg.Resolvable):
    """Adds Nightbench's assets, checks, jobs and sensors. Paths start at the project's root."""

    config: str | None = None
    """The settings file."""
    home: str | None = None
    """The folder of all state."""
    inputs: dict[str, str] = {}
    """The asset that gives each setting, such as ``reward.rollouts``."""
    backfills: bool = False
    """Whether to add the partitioned asset ``benchmarks_by_commit``."""

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        config, home = (path and context.project_root / path for path in (self.config, self.home))
        return nightbench_definitions(
            config, home=home, inputs=self.inputs, backfills=self.backfills
        )
