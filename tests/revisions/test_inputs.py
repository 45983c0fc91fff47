"""Whatever a benchmark does to its files, the user's stay as they were."""

import os

import pytest

OVERWRITE = "for f in data/* state.db; do cat $f && echo lost > $f; done; rm data/rows"


@pytest.fixture(autouse=True)
def data(user, project):
    project.write({"data/rows": "rows ", "data/more": "more ", "state.db": "state"})
    project.commit("Start")
    user.declare("inputs = ['data']\nuntracked = ['state.db']")


def test_each_revision_has_its_own_copy_of_small_files(user, project):
    (project.root / "data/state").symlink_to(project.root / "state.db")
    with user.prepared("HEAD", "HEAD") as sides:
        assert [user.run(side, OVERWRITE) for side in sides] == ["more rows statelost"] * 2


def test_large_inputs_are_copied_once_for_all_revisions(user, project):
    os.truncate(project.root / "data/rows", 2**25 + 1)
    with user.prepared("HEAD", "HEAD") as (base, head):
        assert (base.tree / "data/rows").samefile(head.tree / "data/rows")
        user.run(base, "echo lost > data/rows; rm data/more")
        assert (head.tree / "data/more").read_text() == "more "


@pytest.mark.parametrize("target", ["tracked", "ignored"])
def test_a_tracked_link_into_the_checkout_leads_to_the_revision(user, project, target):
    (project.root / "link").symlink_to(project.root / target)
    project.git("add", "link")
    project.commit("One", {"tracked": "1"})
    project.commit("Two", {"tracked": "2"})
    project.write({"ignored": "3"})
    with user.prepared() as sides:
        read = [user.run(side, "cat link && echo lost > link") for side in sides]
    assert read == {"tracked": ["1", "2"], "ignored": ["3", "3"]}[target]
