"""One JSON object whose numbers are the metrics of one benchmark."""

import re

from nightbench.formats.tables import Wanted
from nightbench.history.importers.plain_tables import PLAIN_COLUMNS
from nightbench.history.importers.results import Results
from nightbench.history.importers.sources import ResultFile

NAME = "flat JSON"
_DATE_AND_AFTER = re.compile(r"[-_. ]?(19|20)\d\d-?\d\d-?\d\d.*")


def recognises(file: ResultFile) -> bool:
    """An object with a name and a value is the one row of a table."""
    values = file.document.values()
    columns = Wanted(PLAIN_COLUMNS, ()).candidates(list(file.document))
    return (
        not {"name", "value"} <= columns.keys()
        and not any(isinstance(value, list | dict) for value in values)
        and any(type(value) in (int, float) for value in values)
    )


def read(file: ResultFile) -> Results:
    texts = {key: value for key, value in file.document.items() if isinstance(value, str)}
    numbers = {key: value for key, value in file.document.items() if type(value) in (int, float)}
    if "timestamp" in numbers:
        texts["timestamp"] = str(numbers.pop("timestamp"))
    dated = next((key for key in ("timestamp", "date", "time") if key in texts), "time")
    time = file.time(texts.get(dated, ""), dated)
    results = Results(NAME, time, texts.get("commit"), texts.get("branch"))
    # Behind {results}, the benchmark that wrote the file is the name.
    name = "" if file.latest_only else texts.get("name") or _name_of_file(file)
    for metric, value in numbers.items():
        results.add_value(name, metric, value, "")
    return results


def _name_of_file(file: ResultFile) -> str:
    stem = file.path.name.removesuffix(".gz").removesuffix(".json")
    return _DATE_AND_AFTER.sub("", stem) or "results"
