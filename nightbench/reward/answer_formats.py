"""How families of models mark their thoughts, and how a query is given as structured output."""

import json
import re
from collections.abc import Iterator
from itertools import islice

_TAGS = r"(?:\w{1,8}:)?(?:think|thinking|thoughts?|reason|reasoning|reflection|analysis|scratchpad)"
THOUGHT_BEGINS = "|".join(
    [
        rf"<{_TAGS}>",
        r"<\|(?:begin_of_thought|start_thinking|inner_prefix)\|>",  # OpenThoughts, Cohere, Apertus
        r"<\|channel\|>(?:analysis|commentary)",  # gpt-oss
        r"\A\s*(?-i:analysis(?=[A-Z]))",  # gpt-oss, decoded without its special tokens
        r"<\|channel>",  # Gemma
        r"\u25c1think\u25b7|<\|open\|>think<\|sep\|>",  # Kimi
        r"(?<![^\n>])(?-i:\[THINK\])",  # Mistral. Inside a line, it may be a name in SQL.
        r"\A\s*here(?: is|'s) my thought process:",  # Granite
    ]
)
THOUGHT_ENDS = "|".join(
    [
        rf"</{_TAGS}>",
        r"<\|(?:end_of_thought|end_thinking|inner_suffix)\|>",
        r"<\|channel\|>final(?:\s*<\|constrain\|>\s*\w+)?",
        r"(?-i:assistantfinal|\Afinal(?=SELECT|WITH|[{`]))",
        r"<channel\|>",
        r"\u25c1/think\u25b7|<\|close\|>think<\|sep\|>",
        r"\[/THINK\]|\[BEGIN FINAL RESPONSE\]",
        r"here(?: is|'s) my response:",
    ]
)

_OBJECT_BEGINS = re.compile(r'\{\s*"')
_USUAL_KEY = re.compile(
    r"(final|generated|predicted|corrected)?(sql|sqlite)?(query|answer|statement|code)?"
)
_MAX_OBJECTS = 20
_DECODER = json.JSONDecoder(strict=False)  # Models write line breaks into strings as they are.


def json_texts(text: str) -> list[tuple[str, bool]]:
    """Return the strings of the last JSON object in the text, and whether each has a usual key.

    Those whose keys are likeliest to hold the final query come last.
    """
    found: list[tuple[str, str]] = []
    end = 0
    for opening in islice(_OBJECT_BEGINS.finditer(text), _MAX_OBJECTS):
        if opening.start() >= end:
            try:
                decoded, end = _DECODER.raw_decode(text, opening.start())
                found = list(_strings(decoded, ""))
            except (ValueError, RecursionError):
                found = []  # A draft must not stand in for a broken final answer.
    found.sort(key=lambda entry: ("final" in entry[0], "sql" in entry[0]))
    return [(value, bool(key and _USUAL_KEY.fullmatch(key))) for key, value in found]


def _strings(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _strings(inner, re.sub(r"[\W_]+", "", name).lower())
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner, key)
