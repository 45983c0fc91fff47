"""What counts as a function, and as an edit of it."""

import pytest

from nightbench.compare.sources import Outline, edited_names

PYTHON = '''
LIMIT = 1
class Store:
    size = 2
    @property
    def first(self):
        """The first."""
        def inner():
            return 3
        return inner() + 4
if LIMIT:
    async def fetch():
        return 5
'''
RUST = """
struct Grid<'a> { cells: &'a [u8; 4] }
impl<'a> Grid<'a> {
    #[inline(never)]
    pub fn sum(&self, start: [u8; 2]) -> u32 {
        if start[0] == b'{' { return 3; }
        4
    }
}
fn main() { println!("}}"); }
"""
CPP = """
#define LIMIT(x) { 1 }
namespace work {
class Grid : public Base {
  int sum(int start) const {
    return 3;  // }
  }
};
__attribute__((noinline)) static std::vector<int>
Grid::fill(std::function<void(int)> each) { if (each) { return {4}; } }
}
"""
GO = "package main\nfunc (g *Grid) Sum(start int) (int, error) {\n\treturn 3, nil\n}\n"


@pytest.fixture
def outline(tmp_path):
    def outline(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Outline.of(tmp_path / name)

    return outline


@pytest.mark.parametrize(
    ("file", "text", "old", "new", "edited"),
    [
        ("a.py", PYTHON, "LIMIT = 1", "LIMIT = 9", ["<module>"]),
        ("a.py", PYTHON, "size = 2", "size = 9", ["<module>"]),
        ("a.py", PYTHON, "return 3", "return 9", ["Store.first.inner"]),
        ("a.py", PYTHON, "@property", "@cached", ["Store.first"]),
        ("a.py", PYTHON, "return 5", "return 9", ["fetch"]),
        ("a.py", PYTHON, "The first.", "Reworded.", []),
        ("a.py", PYTHON, "+ 4", "+ (4)  # Why.\n\n", []),
        ("a.py", PYTHON, "\n", "\r\n", []),
        ("a.rs", RUST, "return 3", "return 9", ["sum"]),
        ("a.rs", RUST, '"}}"', '"{{"', ["main"]),
        ("a.cpp", CPP, "return 3", "return 9", ["sum"]),
        ("a.cpp", CPP, "{4}", "{9}", ["fill"]),
        ("a.cpp", CPP, "{ 1 }", "{ 9 }", ["<module>"]),
        ("a.cpp", CPP, "// }", "/* Why. */", []),
        ("a.cpp", "auto twice = [] { if (ready(1)) { go(3); } };", "3", "9", ["<module>"]),
        ("a.go", GO, "return 3", "return 9", ["Sum"]),
    ],
)
def test_an_edit_belongs_to_the_innermost_function(outline, file, text, old, new, edited):
    assert edited_names(outline(file, text), outline(file, text.replace(old, new))) == edited


def test_a_python_file_is_read_in_the_encoding_that_it_declares(outline):
    found = outline("a.py", "# coding: latin-1\ndef größe():\n    pass\n".encode("latin-1"))
    assert found.at(3).name == "größe"


@pytest.mark.parametrize("text", [b"def broken(:", b"\0\xff", b"(" * 10_000])
def test_a_file_that_cannot_be_parsed_has_no_functions(outline, text):
    assert outline("a.py", text).definitions == []
