"""A probe for what a function returns: one number, or some keys of a dict."""

from __future__ import annotations

import math
from collections.abc import Mapping


def observe_result(result: object, options: dict[str, str]) -> list[dict[str, object]]:
    if "keys" not in options:
        return [{**options, "value": _number(result, "the result")}]
    if not isinstance(result, Mapping):
        raise TypeError(
            f"metrics names {', '.join(options['keys'])}, and the function returned no dict but "
            f"{type(result).__name__}. Return a dict with these keys, or mend metrics."
        )
    for key in options["keys"]:
        if key not in result:
            raise LookupError(
                f"the returned dict has no {key!r}, only {', '.join(map(repr, result))}. "
                "Return it, or mend metrics."
            )
    return [
        {"metric": key, "unit": "", "value": _number(result[key], key)} for key in options["keys"]
    ]


def _number(value: object, what: str) -> float:
    """Also takes the scalars of numpy and torch."""
    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise ValueError(f"{what} is {value!r:.80}. Return a finite number.")
    return float(value)
