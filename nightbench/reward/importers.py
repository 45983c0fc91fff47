"""Reads the timings of ``reward bench`` into the history."""

from pydantic import BaseModel

from nightbench.history.importers.results import Amount, Importer, ResultFile, Results, parse

_NAME = "reward bench"


class _RewardPair(BaseModel):
    sequential_s: Amount
    parallel_s: Amount


class _RewardTimings(BaseModel):
    with_cache: _RewardPair
    without_cache: _RewardPair


def _read(file: ResultFile) -> list[Results]:
    timings = parse(_RewardTimings, file.document, file.path, _NAME)
    results = Results(_NAME)
    for cache, pair in {True: timings.with_cache, False: timings.without_cache}.items():
        for name, seconds in {"sequential": pair.sequential_s, "parallel": pair.parallel_s}.items():
            results.add(f"reward.{name}", "wall_time", "s", [seconds], parameters={"cache": cache})
    return [results]


IMPORTERS = [
    Importer(_NAME, lambda file: file.has("with_cache") or file.has("without_cache"), _read)
]
