"""Finds poses that a system's files hold more than once, as DiffDock writes its best one twice."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from nightbench.formats.messages import count
from nightbench.graphs.docking.features import ELEMENT_COLUMNS
from nightbench.graphs.docking.files import file_type
from nightbench.graphs.docking.molecules import Scores
from nightbench.graphs.store.layout import Array

# PDB rounds coordinates to three decimals, and SDF to four.
_SAME_PLACE_ANGSTROMS = 0.002
_log = logging.getLogger(__name__)


@dataclass
class Pose:
    path: Path
    place: str
    features: Array
    positions: Array
    crystal_positions: Array | None
    scores: Scores
    copies: int = 0
    """How many further times the files hold this pose."""


def without_repeats(poses: Sequence[Pose]) -> dict[int, Pose]:
    """Return the distinct poses by their number from 0. Each also gets its copies' scores.

    A table of labels names poses by that number. So a repeat that has a place of its own, in the
    same file or as ``pose7`` beside ``pose3``, leaves a gap. A mere copy of a file leaves none.
    """
    centres = KDTree([pose.positions.mean(axis=0, dtype=float) for pose in poses])
    originals: dict[int, Pose] = {}
    seen = set()
    # Of equal poses, the first in a numbered file is kept, since best.sdf is out of order.
    for index in sorted(range(len(poses)), key=lambda at: not _numbers(poses[at].path)):
        seen.add(index)
        if index in originals:
            continue
        pose = poses[index]
        for other in centres.query_ball_point(centres.data[index], _SAME_PLACE_ANGSTROMS):
            if other not in seen and other not in originals and _is_same(pose, poses[other]):
                originals[other] = pose
                pose.scores, pose.copies = pose.scores | poses[other].scores, pose.copies + 1
    if originals:
        first = min(originals)
        _log.warning(
            "Left out %s: %s, %s is the same pose as %s, %s.",
            count(len(originals), "repeated pose"),
            *(poses[first].path, poses[first].place),
            *(originals[first].path.name, originals[first].place),
        )
    numbered = [
        index
        for index, pose in enumerate(poses)
        if index not in originals or _has_own_place(pose, originals[index])
    ]
    return {number: poses[at] for number, at in enumerate(numbered) if at not in originals}


def _is_same(pose: Pose, other: Pose) -> bool:
    """Whether the atoms coincide, in any order. Another protonation or score is another pose."""
    if len(pose.positions) != len(other.positions):
        return False
    if any(other.scores.get(name, score) != score for name, score in pose.scores.items()):
        return False
    distances, partners = KDTree(other.positions).query(pose.positions)
    # Formats differ in what they say of bonds and charges.
    columns = slice(None) if file_type(pose.path) == file_type(other.path) else ELEMENT_COLUMNS
    return bool(distances.max() <= _SAME_PLACE_ANGSTROMS) and np.array_equal(
        pose.features[:, columns], other.features[partners][:, columns]
    )


def _has_own_place(repeat: Pose, original: Pose) -> bool:
    pairs = zip(_numbers(repeat.path), _numbers(original.path), strict=False)
    return repeat.path == original.path or any(ours != theirs for ours, theirs in pairs)


def _numbers(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]+", path.name.lower().split(".mol2")[0])]
