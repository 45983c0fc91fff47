"""Which version of a benchmark's own files an investigation measures with."""

from dataclasses import dataclass

from nightbench.compare.night.following import REF_TAG
from nightbench.compare.night.laboratory import WORKING_TREE
from nightbench.compare.night.question import Question
from nightbench.formats.hashing import file_sha256, hash_value
from nightbench.model import Benchmark
from nightbench.revisions.repository import Repository
from nightbench.revisions.untracked import scripts_in


@dataclass(frozen=True)
class OwnFiles:
    suite: str
    """The commit that the suite is taken from, or ``WORKING_TREE``."""
    hashes: list[str]
    """Of the files that no commit fixes. After an edit, steps taken with them no longer count."""


def own_files(question: Question, benchmark: Benchmark, repository: Repository) -> OwnFiles:
    """A run in the checkout measured the benchmark as it lies there, committed or not."""
    settings, folder = benchmark.settings, benchmark.folder
    suite = [(folder / each).resolve() for each in settings.suite]
    is_todays = question.is_backfilled or (
        REF_TAG not in question.bad.tags and repository.has_changes_in(suite)
    )
    loose = repository.files_in(suite) if is_todays else []
    loose += [file for each in settings.untracked for file in scripts_in(folder / each)]
    hashes = [hash_value([str(file), file_sha256(file)]) for file in loose]
    return OwnFiles(WORKING_TREE if is_todays else str(question.bad.commit), hashes)
