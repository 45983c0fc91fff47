"""Loads a team's own batch reward function, so that it can be timed beside the scorer."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.messages import count
from nightbench.reward.rollouts import Rollout

RewardFunction = Callable[[list[Rollout]], list[float | None]]


def load_function(name: str, folder: Path, workers: int) -> RewardFunction:
    """``module:name``, imported from ``folder`` or from the environment."""
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise InputError(f"the function is {name!r}", remedy="Write it as module:name.")
    sys.path.insert(0, str(folder))  # It stays, for what the function imports when it is called.
    try:
        function: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
        takes_workers = "max_workers" in inspect.signature(function).parameters
    except (Exception, SystemExit) as error:
        raise InputError(
            f"cannot load the function {name} ({describe(error)})",
            path=folder,
            remedy="Put its module in this folder, or install it.",
        ) from None
    options = {"max_workers": workers} if takes_workers else {}

    def call(rollouts: list[Rollout]) -> list[float | None]:
        try:
            given = function(list(rollouts), **options)
            rewards = [None if reward is None else float(reward) for reward in given]
        except (Exception, SystemExit) as error:
            raise NightbenchError(
                f"{name} failed ({describe(error)})",
                remedy="It gets a list of (prediction, database path, gold) and returns numbers.",
            ) from None
        if len(rewards) != len(rollouts):
            raise NightbenchError(
                f"{name} gave {count(len(rewards), 'reward')} "
                f"for {count(len(rollouts), 'rollout')}",
                remedy="Return one for each, in order.",
            )
        return rewards

    return call
