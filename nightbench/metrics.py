"""Infers from a metric's name and unit which way is better, and the word for a change."""

import re
from functools import lru_cache

from nightbench.formats.units import base_unit


def _words_in(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TIMES = _words_in("time duration latency runtime elapsed walltime ttft tpot itl")
_SPEEDS = _words_in("throughput goodput bandwidth speed speedup qps rps tps fps iops mips hz")
_FAULTS = _words_in("error errors err failure failures faults misses timeouts retries crashes")
_COSTS = _words_in("instructions cycles allocs allocations memory rss bytes cost joules")
_LOSSES = _words_in("loss perplexity ppl nll bpb rmse mse mae mape wer cer fid ece brier regret")
_QUALITIES = _words_in(
    "accuracy acc precision recall f1 auc auroc auprc ndcg mrr bleu chrf rouge rouge1 rouge2 "
    "rougel meteor psnr ssim iou miou dice r2 coverage reward map50"
)
_LOWER = _TIMES | _FAULTS | _COSTS | _LOSSES
_HIGHER = _SPEEDS | _QUALITIES
_GOOD_SHARE = re.compile(
    r"\b(pass (at )?(\d+|k)|(hit|pass|success|win) (rate|ratio)|exact match)\b"
)
_REVERSING_WORD = re.compile(
    r"\b(free|available|saved|savings|remaining|uptime|reduction|improvement|gain|neg|negative)\b"
)
_DERIVED = re.compile(
    r"\b(drop|delta|diff|gap|change|std|stddev|stderr|variance"
    r"|(half|mixed|single|double|full|low|high) precision)\b"
)
_PREPOSITION = re.compile(r" (?:to|per|at|of|with|for|on) ")
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
_GENERIC_METRICS = ("", "value", "result", "mean", "median", "score", "estimate")


@lru_cache(maxsize=2**16)
def known_direction(benchmark: str, metric: str, unit: str) -> bool | None:
    """Return whether lower is better for a well-known name or unit, and None for any other.

    The unit outranks the name: ``time_to_accuracy`` in seconds is a time.
    """
    name = _name(benchmark, metric)
    if metric.lower() not in _GENERIC_METRICS and _REVERSING_WORD.search(name):
        return None
    by_unit = _direction_of_unit(unit)
    return _direction_of_name(name) if by_unit is None else by_unit


def comparative(benchmark: str, metric: str, unit: str, *, worse: bool) -> str:
    """Return "slower" or "faster", "larger" or "smaller", or else "worse" or "better"."""
    amount, _, per = base_unit(unit)[0].lower().partition("/")
    words = {amount, *([] if unit else _name(benchmark, metric).split())}
    is_rate = per == "s" and amount not in _FAULTS
    if amount in ("s", "instructions", "cycles") or is_rate or words & (_TIMES | _SPEEDS):
        return "slower" if worse else "faster"
    if amount == "b":
        return "larger" if worse else "smaller"
    return "worse" if worse else "better"


def _name(benchmark: str, metric: str) -> str:
    """Return the metric's words in lower case. A generic metric uses the benchmark's name."""
    if metric.lower() in _GENERIC_METRICS:
        metric = re.sub(r"^(custom|reward)\.", "", benchmark)
    return " ".join(_WORD.findall(metric)).lower()


def _direction_of_unit(unit: str) -> bool | None:
    amount, _, per = base_unit(unit)[0].lower().partition("/")
    if per == "s":
        return None if amount == "s" else amount in _FAULTS
    if amount in ("s", "b", "bit") or amount in _LOWER:
        return True
    return False if amount in _HIGHER else None


def _direction_of_name(name: str) -> bool | None:
    if _DERIVED.search(name) or _REVERSING_WORD.search(name):
        return None
    if _GOOD_SHARE.search(name):
        return False
    amount, per, rest = name.partition(" per ")
    if per and base_unit(rest.split()[0])[0] == "s":
        return not _FAULTS.isdisjoint(amount.split())
    # The last word before any preposition names the thing: memory bandwidth, bytes per graph.
    words = _PREPOSITION.split(name)[0].split()
    for word in reversed(words):
        if word in _LOWER or word in _HIGHER:
            return word in _LOWER
    return _direction_of_unit(words[-1]) if words and len(words[-1]) > 1 else None
