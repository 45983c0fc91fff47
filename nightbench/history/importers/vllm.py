"""The JSON of vLLM's serving benchmark: ``vllm bench serve --save-result``."""

import re
from typing import Any

from pydantic import BaseModel, Field, RootModel

from nightbench.history.importers.results import Results
from nightbench.history.importers.sources import Importer, ResultFile, parse
from nightbench.history.records import with_setting
from nightbench.model import Parameters

NAME = "vLLM"
_BENCHMARK = "vllm"
_LATENCY = re.compile(r"((?:mean|median|p[\d.]+)_\w+)_ms")
_UNITS = {
    "duration": "s",
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
    "input_throughput": "tokens/s",
    "output_throughput": "tokens/s",
    "total_token_throughput": "tokens/s",
}
_LOAD = re.compile(r"num_prompts|request_rate|burstiness|max_concurrency|best_of|ramp_up_\w+")
# With these as parameters, every run or release would start a series of its own.
_NAMES_THE_RUN = re.compile(r"(^|[_-])(date|time|timestamp|version|commit|sha|run|build|job)", re.I)
_NO_SETTING = re.compile(r"endpoint_type|tokenizer_id|completed|failed|std_\w+|total_\w+")


class _File(BaseModel):
    date: str = ""
    completed: int = Field(ge=0, le=10**12)
    failed: int | None = Field(None, ge=0, le=10**12)
    num_prompts: int = Field(0, ge=0, le=10**12)
    commit: str | None = None


_Values = RootModel[dict[str, float | None]]


def _read(source: ResultFile) -> list[Results]:
    file = parse(_File, source.document, source.path, NAME)
    date = re.sub(r"^(\d{8})-(\d{6})$", r"\1T\2", file.date)
    results = Results(NAME, source.time(date, "date"), file.commit)
    results.setting = parameters = _settings(source.document)
    if not file.completed:  # It writes zeros then, which would look like a fast server.
        results.fail(_BENCHMARK, with_setting("no request succeeded", parameters))
        return [results]
    stated = {key: value for key, value in source.document.items() if _metric(key)}
    for key, value in parse(_Values, stated, source.path, NAME).root.items():
        if value is not None and (metric := _metric(key)):
            results.add_value(_BENCHMARK, metric[0], value, metric[1], parameters=parameters)
    failed = max(0, file.num_prompts - file.completed) if file.failed is None else file.failed
    share = failed / (failed + file.completed)
    results.add(_BENCHMARK, "error_rate", "", [share], parameters=parameters)
    return [results]


def _metric(key: str) -> tuple[str, str] | None:
    """Its name and unit. Some versions end a key with a colon."""
    if latency := _LATENCY.fullmatch(key):
        return latency[1], "ms"
    name = key.rstrip(":")
    return (name, _UNITS[name]) if name in _UNITS else None


def _settings(document: dict[str, Any]) -> Parameters:
    """The load, the model, and what ``--metadata`` added, which is always text."""
    return {
        key: "inf" if value == float("inf") else value
        for key, value in document.items()
        if isinstance(value, str) or (_LOAD.fullmatch(key) and isinstance(value, int | float))
        if not (_metric(key) or _NO_SETTING.fullmatch(key) or _NAMES_THE_RUN.search(key))
    }


IMPORTER = Importer(
    f"{NAME}'s serving benchmark", lambda file: file.has("completed", "request_throughput"), _read
)
