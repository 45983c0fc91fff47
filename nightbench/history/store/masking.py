"""Makes the text of a record safe to keep and to share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import is_
from typing import Any, TypeVar

from pydantic import BaseModel

from nightbench.history.store.packing import PlainRow
from nightbench.model import Acceptance, Commit
from nightbench.redaction import Secrets, mask_urls

Model = TypeVar("Model", bound=BaseModel)
Clean = Callable[[str], str]

MAX_TEXT_CHARACTERS = 20_000

# Masking a chance likeness to a secret in these would break references.
_KEPT_FIELDS = frozenset(
    [
        *("id", "run_id", "good_run_id", "series_id", "dagster_run_id"),
        *("kind", "status", "style", "cause", "mark", "of", "source", "machine", "samples"),
    ]
)
_PLACE_FIELDS = frozenset(["commit", "branch", "repository", "testbed", "job", "workload"])
_NAME_FIELDS = frozenset(
    [
        *("benchmark", "metric", "unit", "parameters"),
        *("name", "title", "label", "undeclared", "function", "file"),
    ]
)


class Scrubber:
    """Masks the secrets that are in the environment when it is made."""

    def __init__(self) -> None:
        secrets = Secrets.current()
        self._text, self._name, self._place = (
            lru_cache(maxsize=2**16)(partial(_clean, mask))
            for mask in (secrets.mask, secrets.mask_name, mask_urls)
        )

    def __call__(self, record: Model) -> Model:
        changes = {
            name: scrubbed
            for name, value in vars(record).items()
            if name not in _KEPT_FIELDS
            and (scrubbed := self._scrub(value, self._cleaner(name))) is not value
        }
        return record.model_copy(update=changes) if changes else record

    def rows(self, rows: Sequence[PlainRow]) -> Sequence[PlainRow]:
        names = {name for part in list(zip(*rows, strict=True))[:3] for name in part}
        if all(self._name(name) == name for name in names):
            return rows
        return [PlainRow._make([*map(self._name, row[:3]), *row[3:]]) for row in rows]

    def _cleaner(self, field: str) -> Clean:
        if field in _PLACE_FIELDS:
            return self._place
        return self._name if field in _NAME_FIELDS else self._text

    def _scrub(self, value: Any, clean: Clean) -> Any:
        """Return the value masked, or the same object if nothing in it changes."""
        if isinstance(value, BaseModel):
            return self(value)
        if isinstance(value, Acceptance):
            return replace(value, reason=clean(value.reason))
        if isinstance(value, Commit):
            return replace(value, subject=self._text(value.subject))
        if isinstance(value, list):
            items = [self._scrub(item, clean) for item in value]
            return value if all(map(is_, items, value)) else items
        if isinstance(value, dict):
            pairs = {self._name(key): self._scrub(item, clean) for key, item in value.items()}
            return value if pairs == value else pairs
        if isinstance(value, str) and (text := clean(value)) != value:
            return text
        return value


def _clean(mask: Clean, text: str) -> str:
    text = mask(text).encode(errors="backslashreplace").decode().replace("\0", "\\0")
    if len(text) <= MAX_TEXT_CHARACTERS:
        return text
    half = MAX_TEXT_CHARACTERS // 2 - 10
    return f"{text[:half]} [...] {text[-half:]}"
