"""Runs Dagster jobs in this process."""

from dagster_project.build import build_definitions
from nightbench.settings.loading import Settings, home_folder
from tests.support.services import require_service


def reporting(value_command):
    """A benchmark whose one value is what a shell command prints."""
    return {"command": f'printf "name,value\\nsize,%s\\n" "$({value_command})" > {{results}}'}


def definitions(settings):
    return build_definitions(Settings.model_validate(settings), home_folder())


def run_job(name, settings):
    require_service("Dagster")
    return definitions(settings).resolve_job_def(name).execute_in_process(raise_on_error=False)


def check_of(result, name):
    (check,) = [check for check in result.get_asset_check_evaluations() if check.check_name == name]
    return check
