"""``nightbench profile``: where one benchmark spends its time or memory at one revision."""

from typing import Annotated

import typer

from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show_json, show_table

app = typer.Typer()


@app.command()
def profile(
    benchmark: Annotated[str, typer.Option(metavar="NAME", help="A benchmark or a member.")],
    revision: Annotated[str | None, typer.Argument(help="Default: the working tree.")] = None,
    memory: Annotated[bool, typer.Option("--memory", help="Profile the peak of memory.")] = False,
    sample: Annotated[
        bool, typer.Option("--sample", help="Sample Python: truer times, but no call counts.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the functions in which a benchmark spends its time or memory."""
    from nightbench.compare import plan
    from nightbench.compare.profiles.revision import profile_revision
    from nightbench.render.explanation import profile_tables
    from nightbench.revisions.checkouts import Checkouts
    from nightbench.revisions.repository import Repository
    from nightbench.settings.loading import load_settings

    settings = load_settings(config)
    benchmarks, _ = plan.choose(settings, [benchmark])
    repository = Repository.around(settings.folder)
    commit = repository.commit(revision) if revision else repository.working_tree()
    with Checkouts(repository, benchmarks) as checkouts:
        profiles = profile_revision(checkouts, commit, benchmarks, memory=memory, sample=sample)
    if as_json:
        listed = [found.model_dump() for found in profiles]
        show_json({"format_version": 1, "commit": commit.id, "profiles": listed})
        return
    for found in profiles:
        for table in profile_tables(found):
            show_table(table)
