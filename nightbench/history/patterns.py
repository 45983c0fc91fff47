"""How settings, commands and trailers name series."""

import re
from functools import cache

from nightbench.model import OWN_PREFIX


def names_series(pattern: str, name: str, metric: str | None = None) -> bool:
    """Whether a pattern is the NAME or NAME:METRIC. ``reward`` covers ``reward.parallel``.

    The team's own benchmarks may be named without ``custom.``.
    """
    return any(
        _compile(pattern, r"((\.|::).*)?").fullmatch(spelling)
        or (metric is not None and ":" in pattern and is_like(pattern, f"{spelling}:{metric}"))
        for spelling in {name, name.removeprefix(OWN_PREFIX)}
    )


def names_member(pattern: str, name: str, metric: str | None = None) -> bool:
    """Whether a pattern is a suite's name and then a part of its member's, as ``core.time_sort``.

    The part may also be a class, a module or a folder. Ask where ``names_series`` finds nothing.
    """
    pieces = pattern.removeprefix(OWN_PREFIX).split(".")
    # A suite's name may have dots of its own.
    splits = [(".".join(pieces[:at]), ".".join(pieces[at:])) for at in range(1, len(pieces))]
    return any(
        names_series(f"{OWN_PREFIX}{suite}.{before}{part}{after}", name, metric)
        for suite, part in splits
        for before in ("", "*.", "*::", "*/")
        for after in ("", "/*")
    )


def is_like(pattern: str, text: str) -> bool:
    return bool(_compile(pattern, "").fullmatch(text))


@cache
def _compile(pattern: str, ending: str) -> re.Pattern[str]:
    # Only * is special, since names such as test_sort[100] are common.
    return re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))) + ending, re.DOTALL)
