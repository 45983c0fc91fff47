"""The module that Dagster loads: ``dagster job execute -m dagster_project.definitions -j NAME``."""

import dagster as dg

from dagster_project.build import build_definitions
from nightbench.settings.loading import home_folder, load_settings


@dg.definitions
def defs() -> dg.Definitions:
    return build_definitions(load_settings(), home_folder())
