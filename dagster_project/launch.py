"""Executes the run that ``nightbench run`` asks for: ``python -m dagster_project.launch REQUEST``.

Unlike ``dagster job execute``, it can run a part of a job under that job's name.
"""

import logging
import sys

from nightbench.errors import NightbenchError, describe
from nightbench.runs import HISTORY_GROUP, RunRequest, announce
from nightbench.runtime.collecting import seldom_collecting

# More than loading Dagster makes, since those objects all stay in use.
_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000


def execute(request: RunRequest) -> bool:
    from nightbench.settings.loading import home_folder, load_settings

    try:
        # Before Dagster: for each class of settings, pydantic goes through all loaded modules.
        settings = load_settings()
        import dagster as dg

        from dagster_project.build import build_definitions

        definitions = build_definitions(settings, home_folder())
        job = (
            definitions.resolve_job_def(request.job)
            if request.job
            else definitions.resolve_implicit_global_asset_job_def()
        )
    except NightbenchError as error:
        announce(None, "settings", logging.ERROR, describe(error))
        return False
    selection = None
    if request.groups or request.assets:
        layer = job.asset_layer
        chosen = {
            key
            for key in layer.executable_asset_keys
            if layer.get(key).group_name in (*request.groups, HISTORY_GROUP)
            or key.to_user_string() in request.assets
        }
        if chosen != layer.executable_asset_keys:  # Dagster builds a part of a job anew.
            selection = sorted(chosen)
    config = {asset: {"config": own} for asset, own in request.assets.items() if own}
    with dg.DagsterInstance.get() as instance:
        result = job.execute_in_process(
            {"ops": config},
            instance,
            raise_on_error=False,
            asset_selection=selection,
        )
    return result.success


if __name__ == "__main__":
    with seldom_collecting(_OBJECTS_BETWEEN_COLLECTIONS):
        succeeded = execute(RunRequest.model_validate_json(sys.argv[1]))
    sys.exit(0 if succeeded else 1)
