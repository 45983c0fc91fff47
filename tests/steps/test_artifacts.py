import json

import pytest

from nightbench.errors import InputError
from nightbench.steps import ArtifactStore, Source

SAMPLE = Source(input_hash="abc", sample=True)


@pytest.fixture
def store(home):
    return ArtifactStore(home / "artifacts")


def make(store, asset, run_id, upstream=(), source=None):
    with store.begin(asset, run_id, upstream) as step:
        (step.output / "made-by").write_text(run_id)
        return store.publish(asset, run_id, step, source or step.source)


def test_a_run_reads_its_own_files_and_otherwise_the_latest(store):
    first, second = make(store, "inputs", "one"), make(store, "inputs", "two")
    assert (store.find("inputs", "one"), store.find("inputs", "three")) == (first, second)


def test_a_step_gets_the_whole_lineage_and_source_of_its_input(store):
    inputs = make(store, "inputs", "one", source=SAMPLE)
    middle = make(store, "middle", "one", ["inputs"])
    make(store, "inputs", "two", source=Source(input_hash="real"))
    with store.begin("last", "three", ["middle"]) as step:
        assert (step.inputs, step.source) == ({"inputs": inputs, "middle": middle}, SAMPLE)


def test_unpublished_files_are_never_found(store):
    with store.begin("inputs", "one", []) as step:
        (step.output / "half").touch()
    with pytest.raises(InputError, match="Materialize inputs first"):
        store.find("inputs", "one")
    assert not step.output.exists()


def test_pruning_keeps_the_latest_what_it_was_made_from_and_live_work(store):
    unused, used = make(store, "inputs", "one"), make(store, "inputs", "two")
    kept = [used, make(store, "middle", "two", ["inputs"]), make(store, "inputs", "three")]
    left_by_a_kill = store.root / ".staging/inputs-dead"
    left_by_a_kill.mkdir()
    assert store.prune(keep_days=1) == 0
    with store.begin("inputs", "live", []) as live:
        assert store.prune(keep_days=0) == 1
        assert all(folder.exists() for folder in [*kept, live.output])
    assert not unused.exists()
    assert list((store.root / ".staging").iterdir()) == []


def test_version_1_opens_and_a_newer_one_is_refused(store):
    folder = store.root / "inputs/20260101-020000.000000_one"
    folder.mkdir(parents=True)
    manifest = {"format_version": 1, "source": {"input_hash": "abc", "sample": True}, "inputs": {}}
    (folder / "artifact.json").write_text(json.dumps(manifest))
    with store.begin("middle", "two", ["inputs"]) as step:
        assert step.source == SAMPLE
    (folder / "artifact.json").write_text(json.dumps({**manifest, "format_version": 2}))
    with pytest.raises(InputError, match=r"artifact\.json: a newer Nightbench"):
        make(store, "middle", "two", ["inputs"])
