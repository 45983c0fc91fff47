"""The templates, and the style that all pages share."""

from importlib import resources

import jinja2
from markupsafe import Markup

from nightbench.render.report.flame_boxes import lay_out


def new_environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("nightbench.render.report"),
        bytecode_cache=_compiled_templates(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["boxes"] = lay_out
    templates.globals["style"] = Markup(read_file("page.css") + read_file("evidence.css"))
    return templates


def read_file(name: str) -> str:
    return (resources.files("nightbench.render.report") / "templates" / name).read_text("utf-8")


def _compiled_templates() -> jinja2.BytecodeCache | None:
    """Compiling takes longer than all the rest of a small report."""
    try:
        return jinja2.FileSystemBytecodeCache(pattern="nightbench-%s.cache")
    except (OSError, RuntimeError):  # There is no temporary folder that only this user can write.
        return None
