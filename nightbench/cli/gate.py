"""``nightbench gate``."""

from typing import Annotated, Literal

import typer

from nightbench.cli.compare import BenchmarkOption, MethodOption, ThresholdOption
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show, show_json, show_table

app = typer.Typer()


@app.command()
def gate(
    base: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Default: the pull request's target, or main."),
    ] = None,
    benchmark: BenchmarkOption = None,
    method: MethodOption = None,
    threshold: ThresholdOption = None,
    output: Annotated[
        Literal["text", "markdown", "json"], typer.Option("--format", help="What to print.")
    ] = "text",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fail if your changes made one of your own benchmarks slower.

    The working tree is compared with the commit at which it left the base. Exits with 1 if
    anything is slower or fails.
    """
    from nightbench.compare.profiles.explain import explain
    from nightbench.comparison import gate_wording, wording
    from nightbench.comparison.gate import (
        gated_benchmarks,
        run_gate,
        warn_of_the_ungated,
        with_kept_metrics,
    )
    from nightbench.comparison.planning import plan_contests
    from nightbench.history.review.gate import write_summary
    from nightbench.render.report.explained import write_explained
    from nightbench.settings.loading import home_folder, keep_out_of_git, load_settings

    settings, home = load_settings(config), home_folder()
    (home / "gate/summary.md").unlink(missing_ok=True)  # It must not pass for this run's.
    if not benchmark:
        warn_of_the_ungated(settings)
    names = benchmark or gated_benchmarks(settings)
    contests = plan_contests(settings, names, threshold=threshold, method=method)
    contests = with_kept_metrics(contests, also_by_default=False)
    found = run_gate(settings, contests, base, explain)
    page = write_explained(wording.explanations(found.comparison.slower), home / "gate")
    markdown = gate_wording.gate_markdown(found)
    write_summary(markdown, home)
    keep_out_of_git(home)
    if as_json or output == "json":
        show_json(gate_wording.gate_json(found))
    elif output == "markdown":
        show(markdown.rstrip())
    else:
        if found.comparison.differences:
            show_table(gate_wording.gate_table(found))
        for line in wording.explanation_lines(found.comparison):
            show(line)
        if page:
            show(f"The edited lines and a flame graph are in {page}")
        for remark in gate_wording.gate_remarks(found):
            show(remark)
        show(gate_wording.headline(found))
    raise typer.Exit(0 if found.passed else 1)
