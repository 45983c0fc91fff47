"""Holds the tag and the check declarations that the assets of all workloads use."""

import dagster as dg

from resources.history import TIMED_TAG

TIMED = {TIMED_TAG: "true"}
"""The tag of an asset that records measurements. ``benchmark_history`` depends on all of them."""


def blocking_checks(asset: str, /, **descriptions: str) -> list[dg.AssetCheckSpec]:
    """Declare checks whose failure stops the assets downstream."""
    return [
        dg.AssetCheckSpec(name, asset=asset, blocking=True, description=description)
        for name, description in descriptions.items()
    ]
