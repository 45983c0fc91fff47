"""``nightbench doctor``."""

from collections.abc import Iterable
from dataclasses import asdict

import typer

from nightbench.errors import InputError
from nightbench.options import ConfigOption, JsonOption
from nightbench.redaction import redact
from nightbench.render.terminal import show, show_beside, show_json
from nightbench.settings.loading import home_folder, load_settings
from nightbench.workloads.declaration import Diagnosis

app = typer.Typer()


@app.command()
def doctor(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Check the settings, the inputs, Java and the configured services.

    Each problem comes with a remedy. Nothing is measured. Exits with 1 if there is a problem, and
    with 2 if the settings cannot be read.
    """
    from nightbench.cli.health_checks import examine_all

    try:
        settings = load_settings(config)
    except InputError as error:
        _report([Diagnosis("settings", "problem", redact(str(error)))], as_json)
        raise typer.Exit(error.exit_code) from None
    passed = _report(examine_all(settings, home_folder()), as_json)
    raise typer.Exit(0 if passed else 1)


def _report(examined: Iterable[Diagnosis], as_json: bool) -> bool:
    """Print each result as it comes, since a service may be slow. Return whether all is well."""
    results = []
    for result in examined:
        results.append(result)
        if not as_json:
            show_beside(f"{result.status:<8} {result.topic:<16} ", result.detail)
    problems = sum(result.status == "problem" for result in results)
    if as_json:
        show_json({"passed": not problems, "findings": list(map(asdict, results))})
    else:
        show(f"\nProblems to fix: {problems}" if problems else "\nReady for `nightbench run`.")
    return not problems
