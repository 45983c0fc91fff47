"""A question for the team's interpreter: from which folder would it import each of these names?"""

from __future__ import annotations

import importlib.util
from contextlib import suppress
from pathlib import Path
from typing import Any


def answer(options: dict[str, Any]) -> dict[str, list[str]]:
    """Nothing is imported. A namespace package has several folders."""
    folders = {}
    for name in options["names"]:
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name)
            if spec and (spec.submodule_search_locations or spec.has_location):
                places = spec.submodule_search_locations or [str(spec.origin)]
                folders[name] = [str(Path(each).absolute().parent) for each in places]
    return folders
