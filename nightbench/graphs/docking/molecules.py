"""Reads ligands, poses and their docking scores from SDF, MOL2, PDB and PDBQT."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem, rdBase

from nightbench.errors import InputError
from nightbench.formats.text import read_lines
from nightbench.graphs.docking.bonds import protonated
from nightbench.graphs.docking.features import chemical_features, feature_matrix, heavy_indices
from nightbench.graphs.docking.files import FIX_THE_FILE, lists_bond_orders
from nightbench.graphs.docking.pdb_ligands import molecule_of, read_models
from nightbench.graphs.docking.protein import MAX_COORDINATE
from nightbench.graphs.store.layout import Array

MAX_LIGAND_ATOMS = 2000
MAX_RECORD_CHARACTERS = 2**23

_MOL2_START = "@<TRIPOS>MOLECULE"
_COUNTS_LINE = re.compile(r"[ \d]{6}.*V[23]000\s*$", re.IGNORECASE)
_NOT_ASCII = re.compile(r"[^\t\n -~]")
_HEADER_LINES = 3

Scores = dict[str, float]
VINA_AFFINITY = "vina_affinity"

_NUMBER = r"(?P<number>[-+]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?)"
_NAME = r"(?P<name>[A-Za-z][\w +.-]{0,60}?)"
_TAG = re.compile(r">[^<]*<(?P<name>[^>]{1,200})>")
_ONE_NUMBER = re.compile(rf"\s*{_NUMBER}\s*")
# Open Babel keeps Vina's remark, without the word REMARK, under a tag of SDF.
_VINA = re.compile(rf"(?:(?:REMARK)?\s*VINA RESULT:|ENERGY=)\s*{_NUMBER}")
_DIFFDOCK_NAME = re.compile(r"rank\d+_confidence(?P<number>-?\d{1,9}\.\d+)")
_NAMED_NUMBERS = [
    re.compile(rf"(?:REMARK|#+) {{1,40}}{_NAME}: *{_NUMBER} *$"),  # Vina's terms, and DOCK.
    re.compile(rf"REMARK +(?P<name>minimizedAffinity|CNN\w+) +{_NUMBER} *$"),  # smina and gnina.
    re.compile(rf"USER +(?P<name>Estimated Free Energy of Binding) *= *{_NUMBER}"),  # AutoDock.
]
# RMSDs are left out, since they would leak the label to a model.
_NO_SCORE = re.compile(r"rmsd|^(?:model|name|id|torsdo|torsdof)$|version", re.IGNORECASE)
_LARGEST = float(np.finfo(np.float32).max)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Molecule:
    path: Path
    place: str
    rdkit: Any
    positions: Array
    """The coordinates of the heavy atoms, in the file's order."""
    scores: Scores
    has_guessed_bonds: bool

    def error(self, problem: str, remedy: str) -> InputError:
        return InputError(problem, path=self.path, place=self.place, remedy=remedy)

    def chemistry(self) -> bytes:
        """Return a key that is equal for poses that differ only in their coordinates."""
        return bytes(Chem.Mol(self.rdkit, True).ToBinary())

    def features(self) -> Array:
        molecule, warning = protonated(self.rdkit)
        if self.has_guessed_bonds:
            warning = "the file has no bond orders, so they were guessed from the shape"
        if warning:
            _log.warning("%s: %s. SDF with hydrogens avoids this.", self.path, warning)
        molecule.UpdatePropertyCache(strict=False)
        steps = Chem.SanitizeFlags.SANITIZE_ALL
        # Docking programs write impossible valences and rings, so skip each step that fails.
        with rdBase.BlockLogs():
            while failed := Chem.SanitizeMol(trial := Chem.Mol(molecule), steps, catchErrors=True):
                steps &= ~failed
        return feature_matrix([{*names, "residue_ligand"} for names in chemical_features(trial)])


def read_molecules(path: Path) -> Iterator[Molecule]:
    molecules = _from_records(path) if lists_bond_orders(path) else _from_models(path)
    if (first := next(molecules, None)) is None:
        raise InputError(
            "there is no molecule", path=path, remedy="Give an SDF, MOL2, PDB or PDBQT file."
        )
    yield first
    yield from molecules


def count_molecules(path: Path) -> int:
    return sum(1 for _ in (_records(path) if lists_bond_orders(path) else read_models(path)))


def _from_models(path: Path) -> Iterator[Molecule]:
    for number, model in enumerate(read_models(path), 1):
        place = f"molecule {number} (line {model.first_line})"
        molecule, is_guessed = molecule_of(model, path, place)
        yield _checked(path, place, molecule, read_scores(model.notes), is_guessed=is_guessed)


def _from_records(path: Path) -> Iterator[Molecule]:
    found = _DIFFDOCK_NAME.match(path.name)
    in_name = {"confidence": float(found["number"])} if found else {}
    for number, (first_line, lines, comments) in enumerate(_records(path), 1):
        place, molecule = f"molecule {number} (line {first_line})", _parse(lines)
        if molecule is None or not molecule.GetNumConformers():
            problem = "this is not a whole molecule in SDF or MOL2"
            raise InputError(problem, path=path, place=place, remedy=FIX_THE_FILE)
        scores = in_name | read_scores(comments + lines)
        says_2d = len(lines) > 1 and lines[1][20:22] == "2D"
        yield _checked(path, place, molecule, scores, says_2d=says_2d)


def _records(path: Path) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield each molecule's first line number, its lines, and the comments above it.

    DOCK writes its scores in those comments.
    """
    is_mol2 = ".mol2" in path.name.lower()
    lines: list[str] = []
    above: list[str] = []
    first_line, size = 1, 0
    end = _MOL2_START if is_mol2 else "$$$$"
    for number, line in enumerate(chain(read_lines(path), [end]), 1):
        if line.strip() == end:
            is_preamble = is_mol2 and lines[:1] != [_MOL2_START]
            below = []
            while is_mol2 and len(lines) > 2 and lines[-1].strip()[:1] in ("", "#"):
                below.append(lines.pop())
            if not is_preamble and any(text.strip("\x1a \t") for text in lines):
                yield first_line, lines, above
            above = (lines if is_preamble else []) + below[::-1]
            lines, first_line, size = ([end], number, 0) if is_mol2 else ([], number + 1, 0)
            continue
        lines.append(line)
        size += len(line) + 1
        if size > MAX_RECORD_CHARACTERS:
            raise InputError(
                f"a molecule has more than {MAX_RECORD_CHARACTERS:,} characters",
                path=path,
                place=f"line {first_line}",
                remedy="Check that this is the right file.",
            )


def _checked(
    path: Path,
    place: str,
    molecule: Any,
    scores: Scores,
    *,
    says_2d: bool = False,
    is_guessed: bool = False,
) -> Molecule:
    def error(problem: str, remedy: str = FIX_THE_FILE) -> InputError:
        return InputError(problem, path=path, place=place, remedy=remedy)

    heavy = heavy_indices(molecule)
    if not 0 < len(heavy) <= MAX_LIGAND_ATOMS:
        raise error(
            f"it has {len(heavy):,} heavy atoms", f"A ligand has 1 to {MAX_LIGAND_ATOMS:,}."
        )
    positions = molecule.GetConformer().GetPositions()[heavy]
    if not (np.abs(positions) < MAX_COORDINATE).all():
        raise error("a coordinate is missing or absurd")
    is_drawing = says_2d and not positions[:, 2].any()
    if len(heavy) > 1 and (is_drawing or not positions.any()):
        raise error("it has no 3D coordinates", "Export the molecule as it lies in the pocket.")
    return Molecule(path, place, molecule, positions.astype(np.float32), scores, is_guessed)


def _parse(lines: list[str]) -> Any:
    with rdBase.BlockLogs():
        try:
            if lines[0] != _MOL2_START:
                return Chem.MolFromMolBlock(_mol_block(lines), sanitize=False, removeHs=False)
            text = _NOT_ASCII.sub("?", "\n".join(filter(str.strip, lines[2:])))
            text = f"{_MOL2_START}\nligand\n{text}\n"
            return Chem.MolFromMol2Block(
                text, sanitize=False, removeHs=False
            ) or Chem.MolFromMol2Block(
                text, sanitize=False, removeHs=False, cleanupSubstructures=False
            )
        except (RuntimeError, ValueError, IndexError):
            return None


def _mol_block(lines: list[str]) -> str:
    """Return the record with a header of exactly three lines, since editors drop blank ones."""
    counts = next(
        (number for number, line in enumerate(lines) if _COUNTS_LINE.match(line)), _HEADER_LINES
    )
    body = lines[counts:]
    if sum(line.startswith("M  END") for line in body) > 1:
        raise ValueError("RDKit would read the first molecule and drop the others")
    return "\n" * _HEADER_LINES + _NOT_ASCII.sub("?", "\n".join(filter(str.strip, body))) + "\n"


def read_scores(lines: Iterable[str]) -> Scores:
    """Return each tag or remark of one pose that holds a single number."""
    return {
        name: number
        for name, number in _named_numbers(lines)
        if abs(number) <= _LARGEST and not _NO_SCORE.search(name)
    }


def _named_numbers(lines: Iterable[str]) -> Iterator[tuple[str, float]]:
    tag = None
    for line in lines:
        if found := _VINA.match(line):
            yield VINA_AFFINITY, float(found["number"])
        elif tag == "meeko":
            with suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
                yield VINA_AFFINITY, float(json.loads(line)["free_energy"])
        elif tag and (found := _ONE_NUMBER.fullmatch(line)):
            yield tag, float(found["number"])
        elif line.startswith(("REMARK", "#", "USER")):
            for found in filter(None, (pattern.match(line) for pattern in _NAMED_NUMBERS)):
                yield found["name"].strip(), float(found["number"])
        tag = found["name"].strip() if (found := _TAG.match(line)) else None
