"""The functions in a source file, and which of them differ between two versions of it."""

import ast
import difflib
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from nightbench.explanations import EditedLine

MODULE = "<module>"
"""The name of everything in a file that is outside its functions."""
NATIVE_SUFFIXES = {".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".cu", ".rs", ".go"}
_LARGEST_FILE_BYTES = 4 * 2**20

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.[^'\n]*|[^'\\])'|^[ \t]*\#(?:\\\n|[^\n])*""",
    re.DOTALL | re.MULTILINE,
)
_HEADERS = {
    ".rs": re.compile(r"\bfn\s+(\w+)"),
    ".go": re.compile(r"\bfunc\s+(?:\([^)]*\)\s*)?(\w+)"),
}
_C_HEADER = re.compile(r"\b(?!__attribute__|__declspec|alignas|decltype|noinline)(\w+)\s*\((?!\()")
_NOT_FUNCTIONS = {"if", "constexpr", "for", "while", "switch", "catch", "return", "sizeof"}
"""A block may follow these outside any function that we recognise, as in a lambda or a macro."""
_CONTEXT_LINES = 3


@dataclass(frozen=True)
class Definition:
    name: str
    first: int
    """Its first line, counting decorators."""
    line: int
    last: int
    meaning: str
    """Equal for two versions that differ only in comments, layout or place."""


@dataclass(frozen=True)
class Outline:
    lines: list[str]
    definitions: list[Definition]
    """The outer ones come first."""
    bound_names: dict[int, set[str]] = field(default_factory=dict)
    """For Python's lines outside functions, the classes that hold them and what they assign."""

    @classmethod
    def of(cls, file: Path) -> Self:
        """Read a file. It has no definitions if it is absent, or in an unknown language."""
        is_known = file.suffix == ".py" or file.suffix in NATIVE_SUFFIXES
        try:
            if not is_known or file.stat().st_size > _LARGEST_FILE_BYTES:
                return cls([], [])
            content = file.read_bytes()
        except OSError:
            return cls([], [])
        lines = [line.decode(errors="replace") for line in content.splitlines()]
        if file.suffix == ".py":
            return cls(lines, *_python(content, len(lines)))
        return cls(lines, _braced("\n".join(lines), _HEADERS.get(file.suffix, _C_HEADER)))

    def at(self, line: int) -> Definition | None:
        """Return the innermost function that holds this line."""
        return self._owners.get(line)

    def named(self, name: str) -> list[Definition]:
        """Return all definitions of a name, such as overloads, or a property and its setter."""
        return [definition for definition in self.definitions if definition.name == name]

    def own_lines(self, name: str) -> list[int]:
        """Return the lines of a function, without those of the functions nested in it."""
        spans = [range(found.first, found.last + 1) for found in self.named(name)]
        return [line for span in spans for line in span if self._owners[line].name == name]

    def text(self, line: int) -> str:
        return self.lines[line - 1] if 0 < line <= len(self.lines) else ""

    @cached_property
    def _owners(self) -> dict[int, Definition]:
        return {
            line: definition
            for definition in self.definitions
            for line in range(definition.first, definition.last + 1)
        }


def _python(content: bytes, length: int) -> tuple[list[Definition], dict[int, set[str]]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(content)
        inner = list(_take_functions(module, ""))
        return [Definition(MODULE, 1, 1, length, ast.dump(module)), *inner], _bound_names(module)
    except (SyntaxError, ValueError, RecursionError):
        return [], {}


def _bound_names(module: ast.Module) -> dict[int, set[str]]:
    by_line: dict[int, set[str]] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef):
            names = {node.name}
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = {name for target in targets for name in words(ast.unparse(target))}
        else:
            continue
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
            by_line.setdefault(line, set()).update(names)
    return by_line


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]\w*", text))


def _take_functions(node: ast.AST, prefix: str) -> Iterator[Definition]:
    """Yield the functions below a node, and remove them and the docstrings from the tree."""
    for part, children in ast.iter_fields(node):
        if not isinstance(children, list):
            continue
        kept = []
        for child in children:
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                name = prefix + child.name
                inner = list(_take_functions(child, f"{name}."))
                first = min(start.lineno for start in (child, *child.decorator_list))
                last = child.end_lineno or child.lineno
                yield Definition(name, first, child.lineno, last, ast.dump(child))
                yield from inner
            elif not (isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)):
                if isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
                    within = f"{child.name}." if isinstance(child, ast.ClassDef) else ""
                    yield from _take_functions(child, prefix + within)
                kept.append(child)
        setattr(node, part, kept)


def _braced(text: str, header: re.Pattern[str]) -> list[Definition]:
    """Find the functions of C, C++, Rust or Go: the blocks in braces whose header names one."""
    code = _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
    definitions, outside = [], []
    start = braces = brackets = last_end = 0
    opened: re.Match[str] | None = None
    for mark in re.finditer(r"[{}()\[\];]", code):
        sign = mark[0]
        if opened:
            braces += (sign == "{") - (sign == "}")
            if not braces:
                first = code.count("\n", 0, opened.start(1)) + 1
                last = first + code.count("\n", opened.start(1), mark.start())
                meaning = _meaning(text[opened.start(1) : mark.end()])
                definitions.append(Definition(opened[1], first, first, last, meaning))
                outside.append(text[last_end:start])
                opened, start, last_end = None, mark.end(), mark.end()
        elif sign in "()[]":
            brackets += 1 if sign in "([" else -1
        elif brackets <= 0:
            found = header.search(code, start, mark.start()) if sign == "{" else None
            if found and found[1] not in _NOT_FUNCTIONS:
                opened, braces = found, 1
                # Directives and comments above the header belong to the file.
                start += len(code[start : mark.start()]) - len(code[start : mark.start()].lstrip())
            else:
                start = mark.end()
    rest = _meaning("\n".join([*outside, text[last_end:]]))
    return [Definition(MODULE, 1, 1, text.count("\n") + 1, rest), *definitions]


def _meaning(text: str) -> str:
    return "".join(
        _NOT_CODE.sub(lambda found: "" if found[0][0] == "/" else found[0], text).split()
    )


def edited_names(old: Outline, new: Outline) -> list[str]:
    """Return the functions that were changed, added or removed."""
    before, after = meanings(old), meanings(new)
    return [name for name in after | before if before.get(name) != after.get(name)]


def meanings(outline: Outline) -> dict[str, list[str]]:
    by_name: dict[str, list[str]] = {}
    for definition in outline.definitions:
        by_name.setdefault(definition.name, []).append(definition.meaning)
    return by_name


def edited_lines(old: Outline, new: Outline, name: str) -> list[EditedLine]:
    """Return the diff of one function, with some lines of context."""
    before, after = old.own_lines(name), new.own_lines(name)
    matcher = difflib.SequenceMatcher(
        None, [old.text(line) for line in before], [new.text(line) for line in after]
    )
    lines = []
    for group in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        for action, old_from, old_to, new_from, new_to in group:
            if action != "equal":
                lines += [
                    EditedLine(mark="-", number=line, text=old.text(line))
                    for line in before[old_from:old_to]
                ]
            lines += [
                EditedLine(mark=" " if action == "equal" else "+", number=line, text=new.text(line))
                for line in after[new_from:new_to]
            ]
    return lines
