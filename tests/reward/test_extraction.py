import json

import apsw
import apsw.ext
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.reward import extract_sql
from nightbench.reward.extraction import completion_text
from nightbench.reward.statements import first_statement, has_order_by


@pytest.mark.parametrize(
    "completion",
    [
        "SELECT 1",
        "  SELECT 1;  DROP TABLE item",
        "SQL: SELECT 1",
        "-- it's first; really\n/* and; this */ ;SELECT 1",
        "<think>SELECT 2</think>SELECT 1",
        "<think>a < b <sql>SELECT 2</sql></think>\n<solution>\nSELECT 1\n</solution>",
        "The prompt began this thought. <sql>SELECT 2</sql></think> SELECT 1",
        "<sql>SELECT 2</sql><observation>2</observation><solution>SELECT 1</solution>",
        "<ANSWER>sql: SELECT 1;</ANSWER> I put it in <answer> tags.",
        "<answer>So: <sql>SELECT 1</sql> it is</answer>",
        "<answer>```sql\nSELECT 2\n``` or rather ```sql\nSELECT 1\n```</answer>```SELECT 3```",
        "<sql>SELECT 2</sql><solution>SELECT 1",
        "<answer>\n```sql\nSELECT 1\n```",
        "Here's one:\n```SQLite\r\nSELECT 1;\r\n```\nThat's it.",
        "```postgresql\nSELECT 1\n```",
        "```\nSELECT 1\n```",
        "````sql\nSELECT 1\n````",
        "```SELECT 1```",
        "```sql SELECT 1```",
        "```sql\nSQL: SELECT 1\n```",
        "Cut short: ```sql\nSELECT 1",
        "SELECT 1\n```\nThe prompt opened that fence.",
        "SELECT 2\n```\nThe prompt opened that fence. Better:\n```sql\nSELECT 1\n```",
        "I answer in a ```sql block:\n```sql\nSELECT 1\n```\nDone.",
        "```sql\nSELECT 1\n```\nOne fence too many.\n```",
        "Select the singer's name: <sql>SELECT 1</sql> that's all",
        "<think>```sql\nSELECT 'oops\n```</think><answer>```SELECT 1```</answer> 'x'",
        " SELECT 1;\n```\n```",
        " SELECT 1;\n```\n\nThat gives one.\n```",
        "SELECT 1\n```\nWith that, we are done.\n```\nSelect the best.",
        "select the rows like this:\n```\nSELECT 1\n```",
        "SELECT 2\n```\nSELECT 1\n```",
        "```sql\nSELECT 1\n```\nSELECT picks the columns.",
        "```sql\nSELECT 1\n```\nIt gives:\n```\n| 1 |\n```\nSELECT picks the columns.",
        "```sql\nSELECT 1\n```\n```sql\n-- Output: 1\n```\n```json\n[[1]]\n```\n```sql\n```",
        "```sql\nSELECT 1\n```\n```sql\n+---+\n| 1 |\n+---+\n```",
        "```sql\nSELECT 1\n```\n```python\nwith connect() as c:\n    c.execute('SELECT 2')\n```",
        "```sql\nSELECT 1\n```\n```python\nselect(User).where(User.id == 2)\n```",
        "```sql\nSELECT 2\n```\nI use ``` again:\n```\nSELECT 1\n```",
        "```sql\nSELECT 1\n```\nCut short:\n```text\nThe res",
        "<answer>```sql\nSELECT 1\n```\n```\n1\n```</answer>",
        "SELECT 1\n```text\n1\n```",
        "~~~sql\nSELECT 1\n~~~",
        "Here:\r\n  ~~~~\r\nSELECT 1\r\n  ~~~~\r\n~~~python\nprint(1)\n~~~",
        "SQLQuery: SELECT 1",
        "Question: How many?\nSQLQuery: SELECT 1\nSQLResult: [(1,)]\nAnswer: one",
        "**SQL Query:**\n`SELECT 1`",
        "### Final answer\nSELECT 1",
        "Here is the query: SELECT 1\n\n**Explanation:** it's one",
        "sql\nSELECT 1",
        "[SQL]SELECT 1[/SQL]",
        "SELECT 1<|im_end|>\n<|endoftext|>",
        "SELECT 1<\uff5cend\u2581of\u2581sentence\uff5c>",
        "<|start_header_id|>assistant<|end_header_id|>\n\nSELECT 1<|eot_id|>",
        "<pad> SELECT 1</s><pad><pad>",
        "SELECT 1<end_of_turn>\n<eos>",
        "<answer>SELECT 1</answer><|im_end|>",
        "`SELECT 1` gives the `number`.",
        '"SELECT 1;"',
        "'SELECT 1'.",
        '"""\nSELECT 1\n"""',
        "\u201cSELECT 1\u201d",
        "<answer>`SELECT 1`</answer>",
    ],
)
def test_the_answer_is_found(completion):
    assert extract_sql(completion) == "SELECT 1"


@pytest.mark.parametrize(
    "wrapping",
    [
        "{}",
        "<think>t</think><answer>{}</answer>",
        "```sql\n{};\n```",
        "~~~\n{}\n~~~",
        "Query: {}<|im_end|>",
        '"{}"',
    ],
)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 'x;y', \"a;b\", [c;d], `e;f`, 'it''s;' /* ; */ -- ;\n, 2",
        "SELECT '<think>a</think>'",
        "SELECT 1 WHERE body LIKE '%<sql>x</sql>%'",
        'SELECT "</answer>", 2 /* <solution>3</solution> */',
        "SELECT '```sql x```'",
        "SELECT 'SQL: x' WHERE 1 < 2 AND 3 <> 4 AND a <b",
        "SELECT\n'two  spaces'",
        "SELECT '<|im_end|>', '</s>', ' Answer: x', ~~~1 -- Note: y\n, a<s>b, a<pad>b",
        "SELECT '~~~sql', `a b` FROM t WHERE c = \"\" AND d = 'x'",
    ],
)
def test_the_statement_is_never_changed(sql, wrapping):
    assert extract_sql(wrapping.format(sql)) == sql


@pytest.mark.parametrize(
    "completion",
    [
        "",
        " ;; ",
        "-- no",
        "/* open",
        "<answer></answer>",
        "```sql\n```",
        "<think><sql>SELECT 1</sql>",
    ],
)
def test_no_answer(completion):
    assert extract_sql(completion) == ""


@pytest.mark.parametrize(
    ("completion", "sql"),
    [
        ("```sql\nSELECT 1\n```\n```sql\nSELEC 2 FROM t\n```", "SELEC 2 FROM t"),
        ("```sql\nSELECT 1\n```\n```\nDROP TABLE t\n```", "DROP TABLE t"),
        ("```\nSELECT 1\n```\n```\nwith t(a) as (SELECT 2) x\n```", "with t(a) as (SELECT 2) x"),
        ("```\nSELECT 1\n```\n```\nSELECT query FROM log\n```", "SELECT query FROM log"),
        ("`SELECT `a b` FROM t WHERE c = '<sql>'`", "SELECT `a b` FROM t WHERE c = '<sql>'"),
        ("```\nno idea\n```", "no idea"),
        ("DROP TABLE t -- Query: SELECT 1", "DROP TABLE t -- Query: SELECT 1"),
        ("'SELECT a FROM t WHERE b = 'x''", "SELECT a FROM t WHERE b = 'x'"),
        (r'"SELECT a\nFROM t WHERE b = \"x\""', 'SELECT a\nFROM t WHERE b = "x"'),
    ],
)
def test_a_bad_answer_stands_and_inner_quotes_stay(completion, sql):
    assert extract_sql(completion) == sql


_HIDDEN = st.lists(st.sampled_from([*";'\"`[]/*-\n x"]), max_size=8).map("".join)


@given(_HIDDEN, _HIDDEN, _HIDDEN)
def test_statements_end_where_sqlite_ends_them(text, comment, rest):
    quoted, comment = text.replace("'", "''"), comment.replace("*/", "* /")
    sql = f"SELECT '{quoted}' /* {comment} */, 2 --{text.replace(chr(10), '')}\n;{rest}"
    connection = apsw.Connection(":memory:")
    expected = apsw.ext.query_info(connection, sql).first_query
    assert expected.startswith(first_statement(sql))
    assert set(expected.removeprefix(first_statement(sql))) - {" ", "\n"} == {";"}


_FRAGMENTS = [
    "<think>",
    "</think>",
    "<sql>",
    "</sql>",
    "<answer>",
    "```",
    "SELECT ",
    "'",
    "/*",
    ";",
]


@given(st.lists(st.sampled_from(_FRAGMENTS) | st.text(max_size=3)).map("".join))
def test_damaged_completions_give_at_most_one_statement(completion):
    sql = extract_sql(completion)
    assert first_statement(sql) == sql


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.parametrize("fragment", [*_FRAGMENTS, "<sql>SELECT '", "<sql>SELECT /*", "```a", " "])
def test_a_model_that_repeats_itself_costs_linear_time(fragment):
    assert len(extract_sql("<sql>SELECT " + fragment * 100_000)) < 2_000_000


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.parametrize("start", ["", "x:", "`SELECT ", "~~~\n"])
@pytest.mark.parametrize("fragment", ["~", " ", "\n", "a:\n", "a: with ", "<|", "<pad>", " `", "#"])
def test_repeated_wrapping_costs_linear_time(start, fragment):
    assert len(extract_sql(start + fragment * 100_000 + "x")) < 2_000_000


@pytest.mark.parametrize(
    ("gold", "ordered"),
    [
        ("SELECT a FROM t ORDER  BY a", True),
        ("SELECT a FROM t order\n\tby(a)", True),
        ("SELECT a FROM t ORDER/* x */BY a", True),
        ("SELECT 'order by' FROM t -- order by", False),
        ('SELECT "order by", [order by], reorder by_x FROM t', False),
    ],
)
def test_order_by(gold, ordered):
    assert has_order_by(gold) == ordered


def test_chat_messages():
    messages = [
        {"role": "assistant", "content": "first"},
        {"role": "assistant", "content": [{"type": "text", "text": "last"}]},
        {"role": "tool", "content": "rows"},
    ]
    assert completion_text(messages) == "last"
    assert completion_text([{"role": "assistant", "content": None}]) == ""
    with pytest.raises(InputError, match="type list"):
        completion_text([1, 2])


QUERY = "SELECT name FROM animal WHERE legs > 2 AND \"kind\" <> '<thinking>'"
DRAFT = 'It\'s easy. ```sql\nSELECT draft\n``` or {"sql": "SELECT draft"}.'
THOUGHTS = [
    *[(f"<{tag}>", f"</{tag}>\n") for tag in ("thinking", "Thought", "reasoning", "seed:think")],
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
    ("[THINK]", "[/THINK]"),
    ("\u25c1think\u25b7", "\u25c1/think\u25b7"),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n\n<|begin_of_solution|>\n"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("Here is my thought process: ", "\nHere is my response: "),
]


@pytest.mark.parametrize(("opening", "closing"), THOUGHTS)
def test_thoughts_of_other_families(opening, closing):
    for answer in (
        QUERY,
        f"{QUERY}<|return|>",
        f"```sql\n{QUERY}\n```",
        json.dumps({"sql": QUERY}),
    ):
        assert extract_sql(f"{opening}{DRAFT}{closing}{answer}") == QUERY
        assert extract_sql(f"{DRAFT}{closing}{answer}") == QUERY
    assert extract_sql(f"{opening}Count.{closing}SELECT 1") == "SELECT 1"
    assert extract_sql(f"{opening}{DRAFT}") == ""


@pytest.mark.parametrize(
    "query",
    [
        "SELECT [THINK], assistantfinal FROM t",
        "select 'assistantfinal', '[/THINK]', '</reasoning>' from t",
        """SELECT json('{"sql": "SELECT 2"}')""",
    ],
)
def test_a_query_may_hold_what_looks_like_a_marker_or_json(query):
    assert extract_sql(query) == query


@pytest.mark.parametrize(
    "answer",
    [
        {"query": QUERY},
        {"reasoning": "Select the rows: ```sql\nSELECT draft\n``` </think>", "SQL": f"{QUERY};"},
        {"sql": QUERY, "explanation": "SELECT finds them.", "query": "Which animals?"},
        {"final_sql": QUERY, "draft_sql": "SELECT draft", "sql": "SELECT draft"},
        {"answer": f"```sql\n{QUERY}\n```"},
        {"name": "run", "arguments": {"text": QUERY}},
        [{"sqlQuery": QUERY}],
    ],
)
def test_json_answers(answer):
    for text in (json.dumps(answer), json.dumps(answer, indent=2)):
        for form in ("{}", "```json\n{}\n```", "<answer>{}</answer>", "<think>x</think>\n{}"):
            assert extract_sql(form.format(text)) == QUERY


def test_json_after_prose_or_a_draft():
    answer = json.dumps({"sql": "SELECT 1"})
    assert extract_sql(f"Here it is: {answer} Done.") == "SELECT 1"
    assert extract_sql(f"```sql\nSELECT 2\n```\n```json\n{answer}\n```") == "SELECT 1"
    assert extract_sql('```sql\nSELECT 2\n```\n```json\n{"answer": "3 rows"}\n```') == "SELECT 2"
    assert extract_sql('{"draft": "SELECT 2", "sql": "SELEC 1"}') == "SELEC 1"
    assert extract_sql('{"draft": "SELECT 2", "sql": ""}') == ""
