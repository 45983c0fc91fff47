"""Options that several commands take, and the flags that stand for a setting."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel, TypeAdapter, ValidationError

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="The settings. Default: $NIGHTBENCH_CONFIG, else ./nightbench.toml, else sample data.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def flag_for(table: type[BaseModel], key: str, **changes: Any) -> Any:
    """Return a typer option with the default, limits and help of the setting ``key``.

    Use it as a parameter's default. ``changes`` are further arguments of ``typer.Option``.
    """
    field = table.model_fields[key]

    def check(value: Any) -> Any:
        if field.metadata and value is not None:
            try:
                TypeAdapter(field.rebuild_annotation()).validate_python(value)
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise typer.BadParameter(f"{problem}, not {value}.") from None
        return value

    # --help shows these limits. check() applies the others too, such as "greater than".
    least = next((limit.ge for limit in field.metadata if hasattr(limit, "ge")), None)
    most = next((limit.le for limit in field.metadata if hasattr(limit, "le")), None)
    # A switch that is named gets no --no- form.
    names = [f"--{key.replace('_', '-')}"] if field.default is False else []
    default = changes.pop("default", field.default)
    return typer.Option(
        default, *names, help=field.description, min=least, max=most, callback=check, **changes
    )
