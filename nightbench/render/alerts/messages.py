"""What every alert is made of."""

from nightbench.render.report.links import Links


def lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def link_lines(links: Links, dagster_run_id: str | None) -> list[str]:
    named = {"Run": links.run(dagster_run_id), "Report": links.settings.url}
    return [f"{name}: {address}" for name, address in named.items() if address]
