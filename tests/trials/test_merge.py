import json
import shutil
from itertools import permutations

import pytest

from nightbench.errors import InputError
from nightbench.trials import merge, merge_shard_files, read_trial_file
from nightbench.trials.files.schema import Metadata
from tests.support.running import nightbench
from tests.support.trials import (
    delimited,
    fields_of,
    split_like_a_team,
    trials_in,
    varint,
    write_like_a_team,
)

TRIALS = [b"\x08" + varint(n) + delimited(77, b"unknown to us") for n in range(10)]


def shard(path, trials, name="novel", parameters=b"\x08\x01", **metadata):
    stored = Metadata(experiment_name=name, **metadata).SerializeToString()
    return write_like_a_team(path, stored, parameters, trials)


@pytest.fixture(params=["a team's", "ours"])
def shards(request, tmp_path, small_run):
    if request.param == "ours":
        sources = sorted(small_run.parent.glob("*_shard*.pb"))
        return [
            shutil.copyfile(s, tmp_path / f"a_shard{k}of3.pb") for k, s in enumerate(sources, 1)
        ]
    return [shard(tmp_path / f"a_shard{k + 1}of3.pb", TRIALS[k::3]) for k in range(3)]


def assert_refused(paths, culprit, problem, output=None, **options):
    output = output or culprit.parent / "new/merged.pb"
    before = {path: path.read_bytes() for path in culprit.parent.iterdir()}
    with pytest.raises(InputError, match=problem) as caught:
        merge_shard_files(paths, output, **options)
    assert str(caught.value).startswith(str(culprit))
    assert {path: path.read_bytes() for path in culprit.parent.iterdir()} == before


def rewrite(path, name=None, parameters=None):
    fields = dict(fields_of(path.read_bytes()))
    metadata = fields[1] + (delimited(1, name) if name else b"")
    write_like_a_team(path, metadata, fields[2] + (parameters or b""), trials_in(path))


def test_published_files_survive_a_seven_way_split(published, tmp_path):
    parts = split_like_a_team(published, tmp_path, 7)
    merge_shard_files(reversed(parts), tmp_path / "merged.pb")
    assert trials_in(tmp_path / "merged.pb") == trials_in(published)


def test_any_order_gives_the_same_bytes(shards, tmp_path, monkeypatch):
    expected = merge_shard_files(shards, tmp_path / "merged.pb").path.read_bytes()
    monkeypatch.setattr(merge, "_BLOCK_BYTES", 50)
    for order in permutations(shards):
        assert merge_shard_files(order, tmp_path / "again.pb").path.read_bytes() == expected


def test_metadata_is_combined_and_unknown_fields_survive(tmp_path):
    first = {"timestamp": "2026-01-01T12:00:00+05:00", "wall_clock_s": 1.5, "max_workers": 8}
    second = {"timestamp": "2026-01-01T09:00:00", "wall_clock_s": 2.0, "max_workers": 2}
    paths = [
        shard(tmp_path / "scaling_shard1of2.pb", TRIALS[0::2], **first),
        shard(tmp_path / "scaling_shard2of2.pb", TRIALS[1::2], **second),
    ]
    for path in paths:
        path.write_bytes(delimited(9, b"a note") + path.read_bytes())
    output = merge_shard_files(map(str, paths), str(tmp_path / "new/folder/out.pb")).path
    assert read_trial_file(output).metadata == Metadata(
        experiment_name="novel",
        timestamp=second["timestamp"],
        wall_clock_s=3.5,
        max_workers=8,
        num_trials=10,
    )
    assert fields_of(output.read_bytes())[2:] == [*((3, trial) for trial in TRIALS), (9, b"a note")]


def test_unnumbered_files_keep_the_order_of_the_arguments(tmp_path):
    paths = [shard(tmp_path / "z.pb", TRIALS[:3]), shard(tmp_path / "a.pb", TRIALS[3:])]
    assert trials_in(merge_shard_files(paths, tmp_path / "out.pb").path) == TRIALS


def test_our_shards_need_no_names(small_run, tmp_path):
    sources = sorted(small_run.parent.glob("*_shard*.pb"), reverse=True)
    paths = [
        shutil.copyfile(source, tmp_path / name)
        for source, name in zip(sources, "abc", strict=True)
    ]
    assert merge_shard_files(paths, tmp_path / "out.pb").path.read_bytes() == small_run.read_bytes()
    assert_refused(paths[:2], paths[1], "shard 1 of 3 is missing")


def test_our_file_split_by_another_tool_merges(small_run, tmp_path):
    merge_shard_files(split_like_a_team(small_run, tmp_path, 7), tmp_path / "out.pb")
    assert trials_in(tmp_path / "out.pb") == trials_in(small_run)


def test_empty_shards_count(tmp_path):
    paths = [shard(tmp_path / f"a_shard{k + 1}of4.pb", TRIALS[:2][k::4]) for k in range(4)]
    assert_refused(paths[:3], paths[3], "shard 4 of 4 is missing")
    assert trials_in(merge_shard_files(paths, tmp_path / "out.pb").path) == TRIALS[:2]


def test_no_shards_are_refused(tmp_path):
    assert_refused([], tmp_path / "out.pb", "no shards", output=tmp_path / "out.pb")


def test_a_missing_shard_is_refused(shards):
    shards[1].unlink()
    assert_refused([shards[0], shards[2]], shards[1], "shard 2 of 3 is missing")
    assert_refused(shards, shards[1], "no such file")


def test_an_empty_or_cut_file_is_refused(shards):
    content = shards[1].read_bytes()
    last_record = len(delimited(3, trials_in(shards[1])[-1]))
    for length, problem in [(0, "empty"), (-1, "cut short"), (-last_record, "cut short")]:
        shards[1].write_bytes(content[:length])
        assert_refused(shards, shards[1], problem)


def test_a_damaged_trial_is_refused(tmp_path):
    path = shard(tmp_path / "a.pb", [TRIALS[0], b"\x0a\x7f"])
    assert_refused([path], path, "damaged")


@pytest.mark.parametrize("allow_partial", [False, True])
def test_the_same_shard_twice_is_refused(shards, tmp_path, allow_partial):
    assert_refused([*shards, shards[0]], shards[0], "twice", allow_partial=allow_partial)
    copy = shutil.copyfile(shards[0], tmp_path / "b_shard1of3.pb")
    assert_refused([*shards, copy], copy, "twice", allow_partial=allow_partial)
    shutil.copyfile(shards[0], shards[2])
    assert_refused(shards, shards[2], "twice", allow_partial=allow_partial)


def test_an_earlier_merge_among_the_shards_is_refused(shards, tmp_path):
    earlier = merge_shard_files(shards, tmp_path / "earlier.pb").path
    with pytest.raises(InputError, match=r"earlier\.pb"):
        merge_shard_files([earlier, *shards], tmp_path / "out.pb")


def test_an_earlier_merge_among_unnumbered_files_is_refused(tmp_path):
    parts = [shard(tmp_path / f"part{k}.pb", TRIALS[k::2]) for k in range(2)]
    earlier = merge_shard_files(parts, tmp_path / "all.pb").path
    assert_refused([*parts, earlier], earlier, r"already holds every trial of .*part0\.pb")


def test_trials_that_are_equal_by_nature_are_no_repeats(tmp_path):
    parts = [shard(tmp_path / f"part{k}.pb", TRIALS[:1] * k) for k in range(3)]
    assert merge_shard_files(parts, tmp_path / "all.pb").trials == 3


def test_mixed_experiments_are_refused(shards):
    rewrite(shards[2], name=b"scaling")
    assert_refused(shards, shards[2], "holds the experiment scaling", allow_partial=True)


def test_different_parameters_are_refused(shards):
    rewrite(shards[2], parameters=varint(3 << 3) + varint(99))
    assert_refused(shards, shards[2], "parameters differ.*(num_trials is 99, not 5|not know)")


def test_other_seeds_and_other_shard_counts_are_refused(tmp_path):
    first = shard(tmp_path / "a_shard1of2.pb", TRIALS[:1], specs_hash="a")
    reseeded = shard(tmp_path / "a_shard2of2.pb", TRIALS[1:2], specs_hash="b")
    assert_refused([first, reseeded], reseeded, "other seeds")
    redealt = shard(tmp_path / "a_shard2of3.pb", TRIALS[1:2])
    assert_refused([first, redealt], redealt, "part of 3 shards")
    impossible = shard(tmp_path / "a_shard3of2.pb", TRIALS[1:2])
    assert_refused([first, impossible], impossible, "cannot be a shard 3 of 2")


@pytest.mark.parametrize("second_hash", ["a", ""])
def test_shards_of_the_same_or_of_unknown_code_merge(tmp_path, second_hash):
    first = shard(tmp_path / "a_shard1of2.pb", TRIALS[:1], code_hash="a")
    second = shard(tmp_path / "a_shard2of2.pb", TRIALS[1:2], code_hash=second_hash)
    merged = merge_shard_files([first, second], tmp_path / "a.pb")
    assert (merged.trials, merged.mixed) == (2, [])


def test_shards_of_edited_code_merge_only_when_asked_and_stay_marked(tmp_path):
    first = shard(tmp_path / "a_shard1of2.pb", TRIALS[:1], code_hash="a")
    second = shard(tmp_path / "a_shard2of2.pb", TRIALS[1:2], code_hash="b")
    assert_refused([first, second], second, "different versions of the experiment's code")
    merged = merge_shard_files([first, second], tmp_path / "a.pb", allow_mixed=True).path
    assert read_trial_file(merged).metadata.mixed == ["the experiment's code"]
    assert_refused([merged], merged, "its trials were made with different versions")


def test_an_output_that_is_an_input_is_refused(shards, tmp_path):
    (tmp_path / "link.pb").symlink_to(shards[1])
    for output in (shards[1], tmp_path / "link.pb"):
        assert_refused(shards, shards[1], "also an input", output=output)


def test_a_partial_merge_is_marked_and_stays_so(shards, tmp_path):
    whole = trials_in(merge_shard_files(shards, tmp_path / "whole.pb").path)
    shards[1].write_bytes(shards[1].read_bytes()[:-1])
    result = merge_shard_files(shards, tmp_path / "partial.pb", allow_partial=True)
    assert trials_in(result.path) == [trial for place, trial in enumerate(whole) if place % 3 != 1]
    metadata = read_trial_file(result.path).metadata
    assert (result.partial, metadata.partial, metadata.missing_shards) == (True, True, [1])
    assert_refused([result.path], result.path, "shard 2 of 3 is missing")


def test_a_partial_merge_of_our_shards_can_be_completed(small_run, tmp_path):
    first, second, third = sorted(small_run.parent.glob("*_shard*.pb"))
    partial = merge_shard_files([first, third], tmp_path / "partial.pb", allow_partial=True)
    result = merge_shard_files([second, partial.path], tmp_path / "whole.pb")
    assert not read_trial_file(result.path).metadata.partial
    assert trials_in(result.path) == trials_in(small_run)


@pytest.mark.slow
def test_the_command(tmp_path):
    path = shard(tmp_path / "a_shard1of2.pb", TRIALS)
    assert "a_shard2of2.pb" in nightbench("trials", "merge", path, "-o", "out.pb", expect=2).stderr
    done = nightbench("trials", "merge", path, "-o", "out.pb", "--allow-partial", "--json")
    assert json.loads(done.stdout).items() >= {"trials": 10, "partial": True}.items()
