"""Builds the definitions of Nightbench's own code location."""

from collections.abc import Mapping
from pathlib import Path

import dagster as dg

from dagster_nightbench.definitions import build
from nightbench.settings.loading import Settings


def build_definitions(
    settings: Settings, home: Path, resources: Mapping[str, object] | None = None
) -> dg.Definitions:
    """Build all assets, jobs and resources. ``resources`` replaces those of the same name."""
    return dg.Definitions.merge(
        build(settings, home, resources or {}, feeds={}, prefix="", backfills=True),
        # Each step starts its own process for the heavy work, and Dagster's would cost 3 s more.
        dg.Definitions(executor=dg.in_process_executor),
    )
