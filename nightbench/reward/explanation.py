"""Writes out a gold's generated databases, and finds the rows on which a prediction differs."""

import math
import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightbench.errors import NightbenchError
from nightbench.formats.atomic import write_bytes
from nightbench.reward.comparison import Row
from nightbench.reward.execution.engine import Engine
from nightbench.reward.execution.protocol import ON_GENERATED_DATABASE, Method, Options
from nightbench.reward.rollouts import GOLD_ERROR, MISMATCH, Rows
from nightbench.reward.statements import quoted_name, tokens

_INFINITE = (math.inf, -math.inf)
_TABLES = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')"


@dataclass
class Difference:
    """A database on which a prediction's rows are not the gold's."""

    database: Path
    gold: Rows
    prediction: Rows
    tables: dict[str, Rows] = field(default_factory=dict)
    """On a generated database, the tables and columns that either query names."""

    @property
    def only_in_gold(self) -> list[Row]:
        return list((Counter(self.gold) - Counter(self.prediction)).elements())

    @property
    def only_in_prediction(self) -> list[Row]:
        return list((Counter(self.prediction) - Counter(self.gold)).elements())


@dataclass
class Explanation:
    files: list[Path]
    status: str | None = None
    message: str = ""
    difference: Difference | None = None
    """The first database on which the prediction differs."""

    def as_json(self) -> dict[str, Any]:
        verdict = {"status": self.status, "message": self.message}
        difference = self.difference and {
            "database": str(self.difference.database),
            "only_in_gold": printable(self.difference.only_in_gold),
            "only_in_prediction": printable(self.difference.only_in_prediction),
        }
        return {"databases": list(map(str, self.files)), **verdict, "difference": difference}


def printable(rows: list[Row]) -> list[list[Any]]:
    """Return the rows with blobs and infinite numbers as text, since JSON has neither."""
    return [
        [repr(value) if isinstance(value, bytes) or value in _INFINITE else value for value in row]
        for row in rows
    ]


def explain(
    database: Path, gold: str, prediction: str | None, options: Options, folder: Path
) -> Explanation:
    """Write the databases into the folder, and judge the prediction as a scorer would."""
    with closing(Engine(options, workers=1)) as engine:
        ((status, message, _, _, exported),) = engine.judge(
            [(prediction or "", database, gold)], Method(cache=False, export=True)
        )
        if status == GOLD_ERROR:
            raise NightbenchError(f"the gold fails: {message}", path=database)
        files = [folder / f"generated-{number}.sqlite" for number in range(1, len(exported) + 1)]
        for file, content in zip(files, exported, strict=True):
            write_bytes(file, content)
        if prediction is None:
            return Explanation(files)
        ((status, message, *_),) = engine.judge([(prediction, database, gold)], Method())
        if status != MISMATCH:
            return Explanation(files, status, message)
        found = re.match(rf"{ON_GENERATED_DATABASE} (\d+)", message)
        number = int(found[1]) if found else 0
        file = files[number - 1] if number else database
        difference = Difference(file, engine.fetch(gold, file), engine.fetch(prediction, file))
        words = {word.strip('"`[]').lower() for word in tokens(f"{gold}\n{prediction}")}
        for (name,) in engine.fetch(_TABLES, file) if number else []:
            if name.lower() in words:
                source = f"FROM {quoted_name(name)}"
                columns = engine.fetch(f"SELECT * {source} LIMIT 0", file).columns
                named = [quoted_name(column) for column in columns if column.lower() in words]
                sql = f"SELECT {', '.join(named) or '*'} {source}"
                difference.tables[name] = engine.fetch(sql, file)
        return Explanation(files, status, message, difference)
