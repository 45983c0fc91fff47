"""Reads SQL text by the rules of SQLite's tokenizer, without a database."""

import re
from functools import lru_cache

_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
# A doubled quote reads as two strings side by side, which end where the one string does.
_QUOTED = r"""'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?"""
QUOTED_OR_COMMENT = f"{_QUOTED}|{_COMMENT}"

_NOTHING = re.compile(rf"(?:[\s;\ufeff]+|{_COMMENT})*", re.DOTALL)
_UP_TO_SEMICOLON = re.compile(rf"""(?:[^;'"`\[/-]+|{_QUOTED}|{_COMMENT}|[/-])*""", re.DOTALL)
_QUOTED_OR_COMMENT = re.compile(f"({_QUOTED})|{_COMMENT}", re.DOTALL)
_VERBATIM = re.compile(QUOTED_OR_COMMENT, re.DOTALL)
_SPACED_OPERATOR = re.compile(f"{QUOTED_OR_COMMENT}|([<>!]) =", re.DOTALL)
_TOKEN = re.compile(
    rf"""{_COMMENT}|([xX]?(?:'[^']*'?)+|(?:"[^"]*"?)+|(?:`[^`]*`?)+|\[[^\]]*\]?"""
    r"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]\d)?\w*|[\w$\x80-\U0010ffff]+|->>?|[<>!=]=|<>|<<|>>|\|\||\S)",
    re.DOTALL,
)
_ORDER_BY = re.compile(r"\border\s+by\b", re.IGNORECASE)
_NOT_READING = re.compile(
    r"(?:alter|analyze|attach|begin|commit|create|delete|detach|drop|end|insert|pragma|reindex"
    r"|release|replace|rollback|savepoint|update|vacuum)\b",
    re.IGNORECASE,
)


def first_statement(sql: str) -> str:
    """The first statement, without leading comments or its semicolon. Empty if there is none."""
    if not sql[:1].isalpha():
        sql = from_first_word(sql)
    if ";" in sql:
        sql = sql[: _end_of(_UP_TO_SEMICOLON, sql)]
    return sql.rstrip()


def from_first_word(sql: str) -> str:
    return sql[_end_of(_NOTHING, sql) :]


def with_joined_operators(sql: str) -> str:
    """Turn ``! =``, ``> =`` and ``< =`` into operators, as Spider's evaluator does."""
    if "> =" not in sql and "< =" not in sql and "! =" not in sql:
        return sql
    return _SPACED_OPERATOR.sub(lambda found: f"{found[1]}=" if found[1] else found[0], sql)


def spelling_key(statement: str) -> tuple[str, ...]:
    """A key that is equal for queries that differ only in letter case and spacing."""
    plain = statement.lower()
    if not statement.isascii() or not plain.startswith(("select", "with")):
        return ("", statement)
    # A subquery's columns are named by their text, and other parts may use those names.
    if plain.count("select") == 1 and plain[0] == "s":
        plain = plain.replace("  ", " ").replace(" ,", ",").replace(", ", ",")
    return (plain, *_VERBATIM.findall(statement))


def tokens(sql: str) -> list[str]:
    """The statement's tokens, without its comments."""
    return [token for token in _TOKEN.findall(sql) if token]


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def without_comments(sql: str) -> str:
    return _QUOTED_OR_COMMENT.sub(lambda found: found[1] or " ", sql)


@lru_cache(maxsize=16)
def has_order_by(sql: str) -> bool:
    bare = _QUOTED_OR_COMMENT.sub(lambda found: "?" if found[1] else " ", sql)
    return _ORDER_BY.search(bare) is not None


def forbidden_keyword(statement: str) -> str | None:
    """The first word, if it begins a statement that does not merely read.

    The authorizer never hears of some, such as ``DROP TABLE IF EXISTS`` with no such table.
    """
    if statement.startswith(("SELECT", "select")):
        return None
    found = _NOT_READING.match(statement)
    return found[0].upper() if found else None


def _end_of(pattern: re.Pattern[str], sql: str) -> int:
    found = pattern.match(sql)
    return found.end() if found else 0
