"""Finds the constants that a prediction compares columns with, and that its gold does not.

This runs for every prediction that matches, so it reads tokens and builds no parse tree. Only the
names and constants reach the generator. No part of a prediction is ever run there.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from nightbench.reward.statements import tokens

_MAX_CONDITIONS, _MAX_CHARACTERS = 24, 1000
_SEPARATORS = {
    *("select", "from", "join", "on", "where", "and", "or", "group", "having", "order", "limit"),
    *("when", "then", "else", "end", "union", "intersect", "except"),
}
_RANGES = frozenset(("<", "<=", ">", ">=", "between"))
_COMPARISONS = _RANGES | {"=", "==", "<>", "!=", "is", "in", "like", "glob"}
_NOT_NAMES = _COMPARISONS | {"not", "null", "as"}
_CONSTANT = re.compile(r"""'[^']*'|"[^"]*"|[0-9](?<!\w.)[\w.]*""")


class Condition(NamedTuple):
    name: str
    """A word of the condition, in lower case. It may be the name of a column."""
    constant: str
    is_range: bool
    """Whether the condition depends on the order of values, so that those beside it matter too."""


def added_conditions(prediction: str, gold: str) -> list[Condition]:
    """Return the prediction's conditions that the gold lacks, if it has a further constant."""
    if not _has_further_constant(prediction, gold):  # Most have none, and this is much quicker.
        return []
    return sorted(_conditions(prediction) - _gold_conditions(gold))[:_MAX_CONDITIONS]


def _has_further_constant(prediction: str, gold: str) -> bool:
    left = list(_gold_constants(gold))
    for constant in _constants(prediction):
        if constant not in left:
            return True
        left.remove(constant)
    return False


def _constants(sql: str) -> list[str]:
    return [constant.strip("'\"") for constant in _CONSTANT.findall(sql)]


def _conditions(sql: str) -> set[Condition]:
    found: set[Condition] = set()
    part: list[str] = []
    is_comparison = awaits_and = False
    for token in [*tokens(sql), "end"]:
        word = token.lower()
        if word in _SEPARATORS and not awaits_and:
            if is_comparison:
                found |= _read_comparison(part)
            part, is_comparison = [], False
        else:
            part.append(token)
            if word in _COMPARISONS:
                is_comparison, awaits_and = True, word == "between"
            elif word == "and":
                awaits_and = False
    return found


_gold_constants = lru_cache(maxsize=1)(_constants)
_gold_conditions = lru_cache(maxsize=1)(_conditions)


def _read_comparison(part: list[str]) -> set[Condition]:
    """Pair each name in one comparison with each of its constants."""
    names, constants, is_range, is_right_side = [], [], False, False
    for before, token, after in zip(["", *part], part, [*part[1:], ""], strict=False):
        word, first = token.lower(), token[0]
        if word in _NOT_NAMES:
            is_range |= word in _RANGES
            is_right_side |= word in _COMPARISONS
        elif after in (".", "(") or len(token) > _MAX_CHARACTERS:
            continue
        # SQLite reads a name in double quotes as text if no column has it.
        elif first == "'" or (first == '"' and is_right_side and before != "."):
            constants.append(token[1:-1].replace(first * 2, first))
        elif token.lstrip(".")[:1].isdecimal():
            constants.append(f"-{token}" if before == "-" else token)
        elif first.isalpha() or first in '_"`[':
            names.append(word.strip('"`[]'))
    return {
        Condition(name, constant, is_range)
        for name in names[:_MAX_CONDITIONS]
        for constant in constants[:_MAX_CONDITIONS]
    }
