"""Finds and reads the settings file, and says plainly what is wrong with it."""

import math
import os
import re
import tomllib
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.formats.text import read_text
from nightbench.home import home_folder as home_folder
from nightbench.home import keep_out_of_git as keep_out_of_git
from nightbench.redaction import add_variables, redact
from nightbench.settings.dataproc import DataprocSettings
from nightbench.settings.section import Section
from nightbench.settings.slurm import SlurmSettings
from nightbench.settings.tables import (
    AlertsSettings,
    ArtifactsSettings,
    GateSettings,
    HistorySettings,
    InvestigateSettings,
    MetricSettings,
    MongoSettings,
    ReportSettings,
    ScheduleSettings,
)
from nightbench.workloads.registry import known_workloads


class Settings(Section):
    """The tables here are the platform's. Each workload adds its own, as ``settings.NAME``."""

    model_config = ConfigDict(extra="allow")

    slurm: SlurmSettings = Field(default_factory=SlurmSettings)
    dataproc: DataprocSettings = Field(default_factory=DataprocSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    metrics: dict[str, MetricSettings] = {}
    gate: GateSettings = Field(default_factory=GateSettings)
    investigate: InvestigateSettings = Field(default_factory=InvestigateSettings)
    mongo: MongoSettings = Field(default_factory=MongoSettings)
    report: ReportSettings = Field(default_factory=ReportSettings)
    alerts: AlertsSettings = Field(default_factory=AlertsSettings)
    schedule: ScheduleSettings = Field(default_factory=ScheduleSettings)
    artifacts: ArtifactsSettings = Field(default_factory=ArtifactsSettings)

    _file: Path | None = PrivateAttr(None)

    @field_validator("slurm", "dataproc", "mongo", mode="before")
    @classmethod
    def _writing_the_table_enables_it(cls, table: Any) -> Any:
        return {"enabled": True, **table} if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _read_the_workloads_tables(self, info: ValidationInfo) -> Self:
        written = self.model_extra or {}
        tables = workload_tables().model_validate(written, context=info.context)
        object.__setattr__(self, "__pydantic_extra__", dict(tables))
        for benchmark in self.benchmarks.values():
            add_variables(benchmark.env)
        return self

    if TYPE_CHECKING:

        def __getattr__(self, table: str) -> Any: ...

    def model_post_init(self, context: Any) -> None:
        self._file = (context or {}).get("file")

    @property
    def file(self) -> Path | None:
        """The file that these settings came from, if any."""
        return self._file

    @property
    def folder(self) -> Path:
        """The team's project: where its modules, commands and git checkout are looked for."""
        return self._file.parent if self._file else Path.cwd()


@cache
def workload_tables() -> type[Section]:
    fields: dict[str, Any] = {
        workload.table or workload.name: (
            workload.settings,
            Field(default_factory=workload.settings),
        )
        for workload in known_workloads().values()
        if workload.settings
    }
    return create_model("WorkloadTables", __base__=Section, **fields)


DEFAULT_FILE = Path("nightbench.toml")
MAX_SETTINGS_BYTES = 2**20
MAX_KEY_PARTS = 32
_NAMED_TABLES = {"benchmarks": "benchmarks.NAME", "metrics": 'metrics."PATTERN"'}
# tomllib's time and memory grow with the square of a key's parts.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_KEY_PARTS}}}")


def load_settings(file: Path | None = None, only: Collection[str] | None = None) -> Settings:
    """Read ``file``, else ``$NIGHTBENCH_CONFIG``, else ``./nightbench.toml``, else the defaults.

    ``only`` names the tables to read, if not all.
    """
    named = file or os.environ.get("NIGHTBENCH_CONFIG")
    if not named and not DEFAULT_FILE.exists():
        return Settings()
    file = Path(named or DEFAULT_FILE).expanduser().absolute()
    content = {name: table for name, table in _read_toml(file).items() if not only or name in only}
    try:
        return Settings.model_validate(content, context={"file": file, "folder": file.parent})
    except ValidationError as error:
        # A misspelt key also makes the right one go missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise _explain(first, file) from None


def _read_toml(file: Path) -> dict[str, Any]:
    text = read_text(file, MAX_SETTINGS_BYTES)
    if long_key := _LONG_KEY.search(text):
        line = text.count("\n", 0, long_key.start()) + 1
        problem = f"a key has more than {MAX_KEY_PARTS} parts"
        raise InputError(problem, path=file, place=f"line {line}", remedy="Shorten it.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        problem, remedy = "lists or tables are nested too deeply", "No setting needs that."
    except ValueError as error:
        problem = f"this is not valid TOML: {error}"
        remedy = "Put text in quotes, and a path with backslashes in 'single quotes'."
    raise InputError(problem, path=file, remedy=remedy)


def _explain(error: ErrorDetails, file: Path) -> InputError:
    place = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        *table, key = error["loc"]
        remedy = suggest(str(key).lower(), _known_keys(table))
        return InputError("there is no such setting", path=file, place=place, remedy=remedy)
    if error["type"] in ("dict_type", "model_type"):
        first, *below = error["loc"]
        heading = _NAMED_TABLES.get(str(first), place) if len(below) <= 1 else place
        remedy = f"Put its keys under a line [{heading}]."
        return InputError("this must be a table", path=file, place=place, remedy=remedy)
    if isinstance(error["input"], float) and math.isnan(error["input"]):
        return InputError("nan is not a number", path=file, place=place, remedy="Write one.")
    problem = error["msg"].removeprefix("Value error, ")
    return InputError(redact(problem), path=file, place=place, remedy="Change it in that file.")


def _known_keys(table: Sequence[str | int]) -> list[str]:
    kind: Any = type("EveryTable", (Settings, workload_tables()), {})
    for key in table:
        # In a list or a dict of tables, the items' type comes last.
        kind = kind.model_fields[key].annotation if _is_model(kind) else get_args(kind)[-1]
        if type(None) in get_args(kind):
            kind = get_args(kind)[0]
    return list(kind.model_fields)


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)
