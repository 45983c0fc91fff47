"""Gives a finding to an alarm of the history that no commit and no library explains."""

from nightbench.compare.night.inquiry import Inquiry
from nightbench.compare.night.packages import MACHINE_VERSIONS, changed_packages, shown
from nightbench.compare.night.recording import Recorder, new_finding
from nightbench.errors import NightbenchError
from nightbench.history.findings import Cause, Effect, Finding
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment
from nightbench.model import VersionChange

_HARDWARE = {"processor": "processor", "cores": "cores", "memory_gib": "memory (GiB)"}


def blame_the_machine_or_not(inquiry: Inquiry, subject: Assessment) -> None:
    """It is the machine if the state that was fast then is as slow now."""
    regression, question = subject.regression, inquiry.question
    assert regression
    trial = inquiry.trial([subject], of_packages=True)
    untried = [each for each in question.changes if each.name not in inquiry.restorable]
    try:
        measured = inquiry.laboratory.measure_alone(trial, inquiry.old_state(), question.bad.id)
    except NightbenchError as error:
        _record(
            inquiry.recorder, subject, "unknown", untried, f"The old state does not run: {error}"
        )
        return
    halfway = (regression.baseline + regression.value) / 2
    is_slow = any(subject.series.is_worse(each.value, than=halfway) for each in measured)
    if not is_slow:
        note = (
            "The old commit is still fast, and the new one was not shown to be slower: look for "
            "uncommitted changes, or a load on the machine during the runs"
        )
        _record(inquiry.recorder, subject, "unknown", untried, note)
    elif untried:
        note = "The old commit is as slow now, so it is the packages or the machine"
        if not inquiry.restorable:
            note += "; with investigate.libraries = true, old packages are tried too"
        _record(inquiry.recorder, subject, "unknown", untried, note)
    else:
        _record(inquiry.recorder, subject, "machine", [], "The old state is as slow now")


def list_what_changed(recorder: Recorder, subject: Assessment) -> None:
    """For a built-in workload, or one on a cluster: there is no old state to measure here."""
    regression = subject.regression
    assert regression
    changes = shown(changed_packages(regression.versions))
    is_same_code = regression.last_good.commit == regression.first_bad.commit
    if not changes and (is_same_code or _open_machine_finding(recorder, subject)):
        _record(recorder, subject, "machine", [], "No package changed")
    else:
        note = "Only the team's own benchmarks on this machine are bisected"
        _record(recorder, subject, "unknown", changes, note)


def _record(
    recorder: Recorder, subject: Assessment, cause: Cause, changes: list[VersionChange], note: str
) -> None:
    regression, series = subject.regression, subject.series
    assert regression
    good, bad = regression.last_good, regression.first_bad
    finding = _open_machine_finding(recorder, subject) if cause == "machine" else None
    if series.testbed.startswith(good.testbed):
        changes = [*changes, *_machine_changes(good, bad)]
    identity = [bad.id, [each.model_dump() for each in changes], note]
    effect = Effect(
        series_id=series.id,
        label=series.label,
        good_run_id=good.id,
        run_id=bad.id,
        change=regression.change,
        opens=False,
    )
    new = new_finding(cause, series.testbed, identity, changes=changes, note=note)
    recorder.add(finding or new, effect)


def _open_machine_finding(recorder: Recorder, subject: Assessment) -> Finding | None:
    """A slow machine sets off its series' alarms on different nights, and is still one cause."""
    for finding in recorder.history.findings():
        is_open = any(not effect.ended for effect in finding.effects)
        if finding.cause == "machine" and finding.testbed == subject.series.testbed and is_open:
            return finding
    return None


def _machine_changes(good: Run, bad: Run) -> list[VersionChange]:
    if not good.machine or not bad.machine:
        return []
    old, new = (
        {name: machine.versions.get(name) for name in MACHINE_VERSIONS}
        | {name: str(getattr(machine, field)) for field, name in _HARDWARE.items()}
        for machine in (good.machine, bad.machine)
    )
    return [
        VersionChange(name=name, before=old[name], after=new[name])
        for name in old
        if old[name] != new[name]
    ]
