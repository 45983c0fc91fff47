"""Reading and decoding result files."""

import json
import os
import resource
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, json_format, message_factory
from grpc_tools import protoc
from hypothesis import given
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.trials import merge_shard_files
from nightbench.trials.checkpoints import read_checkpoints
from nightbench.trials.files import read_trial_file, schema, wire
from nightbench.trials.files.trial_file import json_pieces
from nightbench.trials.plan import read_plan
from nightbench.trials.summary import summarize, summary_charts, summary_table
from tests.support.running import nightbench, nightbench_process
from tests.support.trials import delimited, varint, write_like_a_team

HERE = Path(__file__).parent
VERSION_1 = HERE / "version1"


def decode(path):
    return json.loads("".join(json_pieces(read_trial_file(path))))


@pytest.fixture(scope="module")
def team_reader(tmp_path_factory):
    compiled = tmp_path_factory.mktemp("proto") / "descriptors"
    assert protoc.main(["protoc", f"-I{HERE}", f"-o{compiled}", "team_format.proto"]) == 0
    files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    return message_factory.GetMessages(files)["KSparseResult"]


def test_the_compiled_schema_is_that_of_the_proto_file(tmp_path):
    source, compiled = Path(schema.__file__).with_suffix(".proto"), tmp_path / "compiled"
    assert protoc.main(["protoc", f"-I{source.parent}", f"-o{compiled}", source.name]) == 0
    assert compiled.read_bytes() == source.with_suffix(".binpb").read_bytes()


def test_published_files_decode(published):
    expected = json.loads((published.parent / "expected.json").read_text())[published.name]
    file = read_trial_file(published)
    # The pieces are the metadata, the parameters, and then one for each trial.
    decoded = json.loads("".join(islice(json_pieces(file), 3)) + "]}")
    assert decoded["metadata"]["experimentName"] == expected["experiment_name"]
    assert decoded["metadata"]["wallClockS"] == expected["wall_clock_s"]
    assert decoded["trials"][0]["outcome"] in expected["outcomes"]
    assert Counter(trial.outcome for trial in file.trials()) == expected["outcomes"]
    assert file.parameters() == expected["parameters"]
    assert summarize(file).overall.estimates["accepted"].value == pytest.approx(
        expected["acceptance_rate"], abs=1e-6
    )


def test_decode_prints_what_protobuf_would(real_data, team_reader):
    path = real_data / "trials/k_sparse_4_16_100.pb"
    expected = json_format.MessageToDict(team_reader.FromString(path.read_bytes()))
    assert json.loads(nightbench("trials", "decode", path).stdout) == expected


@pytest.mark.slow
def test_teams_tools_read_our_files(small_run, team_reader):
    theirs = json_format.MessageToDict(team_reader.FromString(small_run.read_bytes()))
    ours = decode(small_run)
    assert [trial.pop("place") for trial in ours["trials"]] == [str(place) for place in range(40)]
    assert (ours["trials"], ours["parameters"]) == (theirs["trials"], theirs["parameters"])
    assert theirs["metadata"].items() <= ours["metadata"].items()
    assert len(theirs["metadata"]) == 5


def test_an_unknown_experiment_decodes_with_its_parameters_as_bytes(tmp_path):
    path = write_like_a_team(tmp_path / "a.pb", delimited(1, b"novel"), b"\x08\x01", [])
    assert decode(path) == {"metadata": {"experimentName": "novel"}, "parameters": "CAE="}


def test_files_of_version_1_still_open(tmp_path):
    merged = merge_shard_files(VERSION_1.glob("*.pb"), tmp_path / "merged.pb")
    trials = list(read_trial_file(merged.path).trials())
    assert [trial.cell["size"] for trial in trials] == [str(size) for size in range(12)]
    assert trials[9].error == "ArithmeticError: no convergence"
    assert trials[4].flags["even"]
    assert 0 < trials[4].metrics["loss"] < 4
    assert sorted(read_checkpoints(VERSION_1).trials) == [1, 3, 5, 7, 11]
    plan, _ = read_plan(VERSION_1 / "plan.json")
    assert (plan.name, plan.total, plan.shards) == ("study:sweep", 12, 2)


def test_files_of_the_second_release_still_open(tmp_path):
    merged = merge_shard_files((VERSION_1 / "with_sources").glob("*.pb"), tmp_path / "merged.pb")
    file = read_trial_file(merged.path)
    assert (file.metadata.format_version, merged.mixed) == (1, [])
    assert [source.path for source in file.metadata.sources] == ["study.py"]
    assert file.columns()["size"] == list(range(12))
    assert file.columns()["even"] == [True, False] * 6


def test_newer_versions_are_refused(tmp_path):
    metadata = delimited(1, b"scaling") + varint(100 << 3) + varint(3)
    newer = write_like_a_team(tmp_path / "a.pb", metadata, b"", [])
    (tmp_path / "a.checkpoint").write_bytes(b"NBCP\x03")
    (tmp_path / "plan.json").write_text('{"format_version": 3}')
    for read in (
        lambda: merge_shard_files([newer], tmp_path / "out.pb", allow_partial=True),
        lambda: read_checkpoints(tmp_path),
        lambda: read_plan(tmp_path / "plan.json"),
    ):
        with pytest.raises(InputError, match="newer Nightbench"):
            read()


@pytest.mark.parametrize("size", [0, 1, 126, 127, 128, 16383, 16384, 70000])
def test_trials_of_any_length_are_found(tmp_path, size):
    trials = [bytes([0x88]) * size, b"", b"\x08\x01", b""]
    path = write_like_a_team(tmp_path / "a.pb", delimited(1, b"novel"), b"", trials)
    assert list(read_trial_file(path).trial_bytes()) == trials


@given(st.data())
def test_damage_gives_a_clear_error_or_none(small_run, tmp_path, data):
    source = data.draw(st.sampled_from([small_run, *sorted(VERSION_1.glob("*.pb"))]))
    content = bytearray(source.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, 250) | st.integers(0, len(content)))
        content[start : start + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    path = tmp_path / "damaged.pb"
    path.write_bytes(content)
    with suppress(InputError):
        merge_shard_files([path], tmp_path / "out.pb", allow_partial=True)
        assert len(read_trial_file(tmp_path / "out.pb")) == len(read_trial_file(path))
    with suppress(InputError):
        summary = summarize(read_trial_file(path))
        summary_charts(summary)
        assert summary_table(summary).rows
        assert len(decode(path).get("trials", [])) == summary.overall.trials


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = (VERSION_1 / "study_sweep_1_shard1of2.pb").read_bytes()
    for length in range(len(content)):
        (tmp_path / "cut.pb").write_bytes(content[:length])
        with pytest.raises(InputError, match=r"cut\.pb.*(cut short|empty)"):
            read_trial_file(tmp_path / "cut.pb")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: (path.touch(), os.truncate(path, 2**31)), "2 GiB"),
        (lambda path: path.write_bytes(b"\x1a\x00" * (wire.MAX_TRIALS + 9)), "10,000,000 trials"),
        (lambda path: path.write_bytes(b"\x20\x00" * 10**6), "100,000 unknown fields"),
        (os.mkfifo, "not a file"),
    ],
)
def test_limits_are_kept_in_little_memory(tmp_path, make, problem):
    make(tmp_path / "big.pb")
    done = nightbench_process(
        "trials",
        "decode",
        tmp_path / "big.pb",
        expect=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29)),
    )
    assert problem in done.stderr
