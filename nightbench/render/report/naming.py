"""Short names for series. Most parameters never vary, and would bury the ones that do."""

import re
from collections import defaultdict
from collections.abc import Iterable

from nightbench.model import Series

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,40}:[\w.-]{1,20}")


class Names:
    def __init__(self, every_series: Iterable[Series]) -> None:
        alike: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for series in every_series:
            alike[series.name, series.metric].append(series)
        self._varying = {key: _varying_parameters(group) for key, group in alike.items()}
        self._alike = alike

    def qualifiers(self, series: Series) -> str:
        """The metric, and the parameters that tell this series from others of its name."""
        varying = self._varying.get((series.name, series.metric), set())
        parameters = (
            f"{key}={value}" for key, value in series.parameters.items() if key in varying
        )
        return ", ".join([series.metric, *parameters])

    def title(self, series: Series) -> str:
        return f"{series.name} {self.qualifiers(series)}"

    def argument(self, series: Series) -> str:
        """What names this series alone on a command line."""
        name = f"{series.name}:{series.metric}"
        is_unique = len(self._alike[series.name, series.metric]) == 1
        return name if is_unique and _PLAIN_NAME.fullmatch(name) else series.id


def _varying_parameters(group: list[Series]) -> set[str]:
    if len(group) == 1:
        return set()
    keys = {key for series in group for key in series.parameters}
    return {key for key in keys if len({repr(each.parameters.get(key)) for each in group}) > 1}
