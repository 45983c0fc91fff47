"""No damaged file of any format gives a traceback."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.history.importers.imported_runs import Labels, load_file
from nightbench.settings.tables import HistorySettings
from tests.history.result_files import DOCUMENTS, TEXTS, written

pytestmark = pytest.mark.slow


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def assert_read_or_refused(path):
    try:
        load_file(path, HistorySettings(), Labels())
    except InputError as error:
        assert str(path) in str(error)  # noqa: PT017


NAN = float("nan")
ODDITIES = [None, "", "x", 0, -1, 1e308, 10**400, NAN, True, [], {}, [1], {"a": []}, "\ud800"]


@settings(max_examples=300)
@given(
    st.sampled_from(list(DOCUMENTS.values())),
    st.integers(0, 999),
    st.sampled_from([*ODDITIES, "delete", "rename"]),
)
def test_a_damaged_document_is_read_or_refused(tmp_path, document, place, damage):
    document = json.loads(json.dumps(document))
    every = list(places(document))
    holder, key = every[place % len(every)]
    holder[key], value = damage, holder[key]
    if damage in ("delete", "rename"):
        del holder[key]
    if damage == "rename" and isinstance(holder, dict):
        holder["\ud800"] = value
    assert_read_or_refused(written(document, tmp_path / "file"))


@settings(max_examples=125)
@given(
    st.sampled_from(list(TEXTS.values())),
    st.integers(0, 999),
    st.integers(0, 9),
    st.binary(max_size=8) | st.sampled_from([b"9" * 400, b"\n", b"NaN", b",", b"-", b"."]),
)
def test_damaged_text_is_read_or_refused(tmp_path, text, start, length, noise):
    content, start = text.encode(), start % len(text)
    (tmp_path / "file").write_bytes(content[:start] + noise + content[start + length :])
    assert_read_or_refused(tmp_path / "file")
