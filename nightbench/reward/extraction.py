"""Extracts the SQL statement from a model's completion, without tags, fences, labels or quotes."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from nightbench.errors import InputError
from nightbench.reward.answer_formats import THOUGHT_BEGINS, THOUGHT_ENDS, json_texts
from nightbench.reward.statements import QUOTED_OR_COMMENT, first_statement, from_first_word

_FLAGS = re.IGNORECASE | re.ASCII
_DOTALL = _FLAGS | re.DOTALL
# More than the first word, since a sentence may begin with "With", "Select" or "Update" too.
_STATEMENT = (
    r"(?:select(?!\w|\s*[:=]"
    r"|\s+(?:the|this|all\s+the|is|statement|query|clause)\s+(?!from\b|as\b)[a-z])"
    r"|with\s(?:(?!open\().){1,500}?\bas\s*(?:(?:not\s+)?materialized\s*)?\("
    r"|values\s*\(|explain\s+(?:query|select|with)\b|(?:insert|replace)\s+(?:or|into)\b"
    r"|update\s+\S{1,200}\s+set\b|delete\s+from\b|pragma\s|attach\s+(?:database\b|')"
    r"|vacuum\s*(?:;|into\b|$)|(?:create|drop|alter)\s+(?:\w+\s+)?(?:table|view|index|trigger)\b)"
)
_CHAT_TOKEN = r"<[|\uff5c][^<>\s]{1,40}[|\uff5c]>|<(?:start|end)_of_turn>|</s>"
_QUOTES = {quote: quote for quote in ('"""', "'''", "``", "`", '"', "'")} | {
    "\u201c": "\u201d",
    "\u2018": "\u2019",
}
_OPENING_QUOTE = "|".join(_QUOTES)

_BEGINS_A_STATEMENT = re.compile(_STATEMENT, _DOTALL)
_OPENING_TOKENS = re.compile(
    rf"(?:\s*(?:{_CHAT_TOKEN}|<s>|<bos>|<pad>|\[sql\]|(?:assistant|model)(?=\n|<)|sql(?:ite)?\r?\n))+",
    _DOTALL,
)
_SQL_LABEL = re.compile(r"\s*sql\s*:", _DOTALL)
_LABEL = re.compile(
    r"^(?:[\w \t*#,.'()-]{1,80}:|[ \t]*(?:#|\*\*)[\w *#]{1,40}$)\*{0,2}\s{0,200}"
    rf"(?=(?:{_OPENING_QUOTE})?\s{{0,200}}{_STATEMENT})",
    _DOTALL | re.MULTILINE,
)
_QUOTED_STATEMENT = re.compile(rf"\s*({_OPENING_QUOTE})(?=\s*{_STATEMENT})", _DOTALL)
# None of these is valid SQL outside a string or a comment, so cutting there changes no query.
_TRAILER = (
    rf"{_CHAT_TOKEN}|(?:<eos>|<pad>|\[/sql\])(?=\s{{0,200}}(?:<|\Z))"
    r"|(?<=\s)(?:#{1,6} |\*\*)?(?:sql ?|final |query |expected )?"
    r"(?:results?|answer|output|explanation|note|question|observation)\*{0,2}:(?![:\w])"
)
_TRAILER_OR_LITERAL = re.compile(f"({_TRAILER})|{QUOTED_OR_COMMENT}", _DOTALL)


_FENCE = "```"
_LANGUAGE = r"[ \t]*(?:(?:sqlite3?|sql)\b(?!:)|(?!select|with|values)[\w+-]+(?=[ \t]*\r?\n))"
# Inside a line, tildes may be SQL's own operator.
_TILDES = r"(?<![^\n])[ \t]*~~~+|(?<!~)~~~+(?=sql|[ \t]*(?:[\r\n<]|\Z))"
_MARKUP = (
    rf"<(/?(?:solution|answer|sql|response|output))>|(````*|{_TILDES})({_LANGUAGE})?"
    rf"|({THOUGHT_BEGINS})|({THOUGHT_ENDS})"
)
# An apostrophe in prose touches a letter on its outer side, and a string's quotes do not.
_LITERAL = r"""'(?<!\w')[^'\n]*'(?!\w)|"(?<!\w")[^"\n]*"(?!\w)|/\*[^*]*\*/"""

_NEXT_MARKUP = re.compile(_MARKUP, _FLAGS)
_NEXT_MARKUP_OR_LITERAL = re.compile(f"{_MARKUP}|{_LITERAL}", _FLAGS)
_NEXT_MARKUP_OR_JSON_STRING = re.compile(rf'{_MARKUP}|"(?:[^"\\]|\\.)*+"', _FLAGS)
_JSON_BEGINS = re.compile(rf'(?:\s*(?:{_CHAT_TOKEN}))?[\s\[]*\{{(?=\s*")')
_QUERY_BEGINS = re.compile(
    rf"(?:\s*(?:{_CHAT_TOKEN}))?"
    r"\s*(?:[\w*][\w *]{0,40}:\**\s*)?"
    r"""(?:["']{1,3}|`)?(?=(?:select|with|values)\b|--|/\*)""",
    _FLAGS,
)
_SQL_LANGUAGE = re.compile("sql|postgres|duckdb|query")
_ANSWER_LANGUAGE = re.compile(f"{_SQL_LANGUAGE.pattern}|json")
_MISSPELLED_QUERY = re.compile(r"\A[\s(]*(?i:sel[a-z]*)\b|\bFROM\b")
# The usual completion, one thought and one block with no markup in it, takes a single match.
_USUAL_FORM = re.compile(
    r"\s*(?:<think>[^<]*(?:<(?!/think>)[^<]*)*</think>\s*)?"
    r"<(solution|answer|sql)>([^<`]*(?:<(?![/a-z])[^<`]*)*)</\1>\s*",
    _FLAGS,
)
_BLOCKS = ("solution", "answer", "sql")

Piece = tuple[str, str]
"""A tag's name or a fence with its language, and the text from there to the next one."""


def extract_sql(completion: str) -> str:
    """The statement that a completion gives as its answer. Empty if it has none."""
    has_markup = ("<" in completion and ">" in completion) or _FENCE in completion
    if has_markup or "~~~" in completion or _has_thought(completion):
        if usual := _USUAL_FORM.fullmatch(completion):
            completion = usual[2]
        else:
            completion = _last_sql_fence(_last_block(_without_thoughts(_split(completion))))
        completion = completion.lstrip()
    is_bare = completion.startswith(("SELECT ", "select ")) and not (
        ":" in completion or (">" in completion and "<" in completion) or "[/" in completion
    )
    return first_statement(completion if is_bare else _unwrapped(completion))


def _has_thought(completion: str) -> bool:
    """Whether a completion without tags may have a thought. A bare query skips the search."""
    if completion.startswith(("SELECT ", "select ")) and "[/" not in completion:
        return False
    return _NEXT_MARKUP.search(completion) is not None


def completion_text(completion: object) -> str:
    """The text of a string, of a chat message, or of the assistant's last one in a list."""
    if isinstance(completion, str):
        return str(completion)
    if completion is None:
        return ""
    if isinstance(completion, Mapping) and completion.keys() & {"role", "content"}:
        content = completion.get("content") or ""
        if isinstance(content, str):
            return content
        if _is_list_of_mappings(content):
            parts = [part for part in content if part.get("type") not in ("thinking", "reasoning")]
            return "".join(str(part.get("text") or "") for part in parts)
    elif isinstance(completion, Sequence) and _is_list_of_mappings(completion):
        answers = [
            message for message in completion if message.get("role", "assistant") == "assistant"
        ]
        return completion_text(answers[-1]) if answers else ""
    raise InputError(
        f"the prediction is of type {type(completion).__name__}",
        remedy="Give text, or a list of chat messages with role and content.",
    )


def _is_list_of_mappings(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value)


def _split(text: str) -> list[Piece]:
    """Cut at tags and fences, except those that a query holds in a string or a comment."""
    pieces: list[Piece] = []
    mark, start = "", 0
    while True:
        if opening := _QUERY_BEGINS.match(text, start):
            pattern = _NEXT_MARKUP_OR_LITERAL
        elif opening := _JSON_BEGINS.match(text, start):
            pattern = _NEXT_MARKUP_OR_JSON_STRING
        else:
            pattern = _NEXT_MARKUP
        found = pattern.search(text, opening.end() if opening else start)
        while found and not found.lastindex:
            found = pattern.search(text, found.end())
        if not found:
            return [*pieces, (mark, text[start:])]
        pieces.append((mark, text[start : found.start()]))
        tag, fence, language, thought_begins, _ = found.groups("")
        if tag or fence:
            mark = (tag or _FENCE + language.strip()).lower()
        else:
            mark = "think" if thought_begins else "/think"
        start = found.end()


def _without_thoughts(pieces: list[Piece]) -> list[Piece]:
    kept: list[Piece] = []
    thinking = False
    for piece in pieces:
        if piece[0] == "think":
            thinking = True
        elif piece[0] == "/think":
            if not thinking:  # The prompt opened the thought.
                kept.clear()
            thinking = False
        if not thinking:
            kept.append(piece)
    return kept


def _last_block(pieces: list[Piece]) -> list[Piece]:
    closings: dict[str, int] = {}
    for number in reversed(range(len(pieces))):
        mark, text = pieces[number]
        if mark.startswith("/"):
            closings[mark[1:]] = number
        elif mark in closings and mark in _BLOCKS:
            return pieces[number : closings[mark]]
        # A stop sequence cuts the closing tag off. A tag that prose mentions opens nothing.
        elif mark in _BLOCKS and (
            _QUERY_BEGINS.match(text) or _JSON_BEGINS.match(text) or text.isspace()
        ):
            return pieces[number:]
    return pieces


def _last_sql_fence(pieces: list[Piece]) -> str:
    """The last fenced text that holds SQL, else SQL outside the fences, else the last fence."""
    languages, stretches = [""], [[""]]
    for mark, text in pieces:
        if mark.startswith(_FENCE):
            languages.append(mark.removeprefix(_FENCE))
            stretches.append([])
        stretches[-1].append(text)
    texts = [" ".join(stretch).lstrip(" ") for stretch in stretches]
    if len(texts) == 1:
        return texts[0]
    holds_sql = list(map(_holds_sql, texts, languages))
    fenced = _fenced(languages, holds_sql)
    with_sql = [number for number, holds in enumerate(holds_sql) if holds]
    as_sql = [n for n in with_sql if fenced[n] and _ANSWER_LANGUAGE.search(languages[n] or "sql")]
    if chosen := as_sql or with_sql:
        return texts[chosen[-1]]
    if len(texts) == 2:  # Either the prompt opened the fence, or the completion was cut short.
        return texts[0] if texts[0].strip() else texts[1]
    return texts[max(number for number, inside in enumerate(fenced) if inside)]


def _holds_sql(text: str, language: str) -> bool:
    if _begins_a_statement(_unwrapped(text)):
        return True
    # A misspelled final answer counts, or an earlier draft would be scored in its place.
    return bool(_SQL_LANGUAGE.search(language) and _MISSPELLED_QUERY.search(text))


def _fenced(languages: list[str], holds_sql: list[bool]) -> list[bool]:
    """Which stretches lie inside a fence. The prompt may open one, and prose may name one."""
    fenced = [holds_sql[0] and not holds_sql[1] and not languages[1]]
    for number in range(1, len(languages)):
        is_closed = number + 1 < len(languages)
        after_a_stray = holds_sql[number] and not holds_sql[number - 1] and is_closed
        fenced.append(bool(languages[number]) or not fenced[-1] or after_a_stray)
    return fenced


def _begins_a_statement(text: str) -> bool:
    return _BEGINS_A_STATEMENT.match(from_first_word(text)) is not None


def _unwrapped(text: str) -> str:
    """The query without labels, quotes and chat tokens. Other text is left for SQLite to reject."""
    if not _begins_a_statement(text):
        bare = _without_quotes(_without_label(text))
        if not _begins_a_statement(bare) and (query := _query_in_json(text)) is not None:
            return query
        text = bare
    if ":" in text or ("<" in text and ">" in text) or "[/" in text:
        for found in _TRAILER_OR_LITERAL.finditer(text):
            if found[1] and found.start():
                return text[: found.start()]
    return text


def _query_in_json(text: str) -> str | None:
    """Return the query in a JSON answer: the one under a usual key, or else any statement."""
    best, best_rank = None, (False, True)
    for value, has_usual_key in json_texts(text):
        query = extract_sql(value) if has_usual_key else value
        if (rank := (has_usual_key, _begins_a_statement(query))) >= best_rank:
            best, best_rank = query, rank
    return best


def _without_label(text: str) -> str:
    if tokens := _OPENING_TOKENS.match(text):
        text = text[tokens.end() :]
        if _begins_a_statement(text):
            return text
    label = _SQL_LABEL.match(text) or ((":" in text or "\n" in text) and _LABEL.search(text))
    return text[label.end() :] if label else text


def _without_quotes(text: str) -> str:
    opening = _QUOTED_STATEMENT.match(text)
    if not opening:
        return text
    body, closing = text[opening.end() :], _QUOTES[opening[1]]
    if closing == '"' and "\\" in body:
        with suppress(ValueError):
            decoded, end = json.JSONDecoder().raw_decode(f'"{body}')
            if '"' not in body[end - 1 :]:
                return str(decoded)
    # The query may use the same quote for its own strings and names, which open after a gap.
    inner_pair = rf"(?<=[\s(,.=<>|])(?:{closing}[^{closing}\n]*{closing})+"
    for found in re.finditer(f"{inner_pair}|({closing})", body):
        if found[1]:
            return body[: found.start()]
    return body
