"""Reads a protein's heavy atoms from PDB, PDBQT or mmCIF."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import gemmi
import numpy as np

from nightbench.errors import InputError
from nightbench.formats.text import read_text
from nightbench.graphs.docking.features import amino_acid, feature_matrix, residue_features
from nightbench.graphs.docking.files import FIX_THE_FILE
from nightbench.graphs.store.layout import Array

MAX_PROTEIN_CHARACTERS = 2**28
MAX_COORDINATE = 1e5

WATERS = {"HOH", "WAT", "H2O", "DOD", "SOL", "TIP", "TIP3", "T3P"}
_CHARMM_IONS = {"SOD": "NA", "POT": "K", "CAL": "CA", "CES": "CS", "LIT": "LI", "CLA": "CL"}
NO_ATOM = "*"
# Other types are elements. G closes a ring that was opened for docking, and W is a water probe.
_AUTODOCK_TYPES = {
    **{"A": "C", "NA": "N", "NS": "N", "OA": "O", "OS": "O", "SA": "S", "HD": "H", "HS": "H"},
    **{"CG": "C", "G": NO_ATOM, "W": NO_ATOM, "TZ": NO_ATOM},
}
_MMCIF_START = re.compile(r"(?:\s|#[^\n]*+)*+data_", re.IGNORECASE)
_COORDINATE = re.compile(r" *[-+]?\d*\.\d+")
ANY_ATOM = re.compile(r" *(?:ATOM[ \d]|HETATM)", re.IGNORECASE)
_MODEL_ENDS = re.compile(r"ENDMDL|MODEL\b", re.IGNORECASE)
_TIDY_ATOM = re.compile(
    r"(?:ATOM  |HETATM).{24}(?:(?: {3}\d| {2}[-\d]\d| [-\d]\d\d|[-\d]\d{3})\.\d{3}){3}"
)
_ATOM_IDENTITY = slice(6, 27)
_NOT_ASCII = re.compile(r"[^\n -~]")


@dataclass(frozen=True)
class Protein:
    """The first model of a protein, without waters, hydrogens or later alternate locations."""

    structure: gemmi.Structure
    residues: list[gemmi.Residue]
    positions: Array
    residue_numbers: Array
    """The index in ``residues`` of each atom's residue."""

    def features(self, atoms: Array) -> Array:
        numbers = self.residue_numbers[atoms]
        places = atoms - self.residue_numbers.searchsorted(numbers)
        by_residue = {
            number: residue_features(self.residues[number]) for number in set(numbers.tolist())
        }
        return feature_matrix(
            [by_residue[number][place] for number, place in zip(numbers, places, strict=True)]
        )


def read_protein(path: Path) -> Protein:
    structure = _parse(path)
    residues = [
        residue
        for chain in (structure[0] if len(structure) else [])
        for residue in _without_alternatives(chain)
        if residue.name.upper() not in WATERS
    ]
    for residue in residues:
        _keep_heavy_atoms(residue, path)
    residues = [residue for residue in residues if len(residue)]
    if not residues:
        raise InputError(
            "there are no atoms",
            path=path,
            remedy="Give PDB, or mmCIF whose _atom_site has id, type_symbol and label_alt_id.",
        )
    positions = np.array([atom.pos.tolist() for residue in residues for atom in residue])
    if not (np.abs(positions) < MAX_COORDINATE).all():
        raise InputError("a coordinate is missing or absurd", path=path, remedy=FIX_THE_FILE)
    numbers = np.repeat(np.arange(len(residues)), [len(residue) for residue in residues])
    return Protein(structure, residues, positions.astype(np.float32), numbers)


def read_ascii(path: Path) -> str:
    """Read a file with a space for each non-ASCII character, since PDB counts columns in bytes."""
    return _NOT_ASCII.sub(" ", read_text(path, MAX_PROTEIN_CHARACTERS))


def is_pdbqt(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(".pdbqt")


def element_of(line: str, has_autodock_type: bool) -> str:
    column = line[76:78]
    if has_autodock_type:
        column = line[76:].strip().rstrip("0123456789")
        column = _AUTODOCK_TYPES.get(column, column)
    return column if column == NO_ATOM else _element(column, line[12:16], line[17:20])


def _parse(path: Path) -> gemmi.Structure:
    text = read_ascii(path)
    try:
        if _MMCIF_START.match(text):
            return gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
        return gemmi.read_pdb_string(_atom_records(text, path))
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        problem = str(error).removeprefix("data:").removeprefix("string:")
        raise InputError(f"cannot read it ({problem})", path=path, remedy=FIX_THE_FILE) from None


def _atom_records(text: str, path: Path) -> str:
    """Return the first model's atom records, checked, since gemmi reads a bad coordinate as 0."""
    records: list[str] = []
    after_end, has_autodock_types = False, is_pdbqt(path)
    for number, line in enumerate(text.split("\n"), 1):
        if not _TIDY_ATOM.match(line):
            if records and _MODEL_ENDS.match(line):
                break
            if not ANY_ATOM.match(line):
                after_end |= bool(records) and line.strip().upper() == "END"
                continue
            check_coordinates(line, path, number)
        # END separates the frames of a trajectory, but also files that were joined into one.
        if after_end and line[_ATOM_IDENTITY] == records[0][_ATOM_IDENTITY]:
            break
        after_end = False
        if (element := element_of(line, has_autodock_types)) != NO_ATOM:
            records.append(f"{line[:66]:76}{element:>2}")
    return "\n".join(records) + "\n"


def check_coordinates(line: str, path: Path, number: int) -> None:
    fields = [line[column : column + 8] for column in (30, 38, 46)]
    if len(line) < 54 or line.startswith(" ") or not all(map(_COORDINATE.fullmatch, fields)):
        raise InputError(
            "columns 31 to 54 do not hold three coordinates",
            path=path,
            place=f"line {number}",
            remedy=FIX_THE_FILE,
        )


@lru_cache(maxsize=4096)
def _element(column: str, name: str, residue_name: str) -> str:
    """Return the element in an atom's element column, or else the one that its name implies.

    For example, ``CD`` is a carbon in an amino acid, and cadmium in a residue of its own.
    """
    # Old files number their lines where the element belongs.
    if column.strip().isalpha() and gemmi.Element(column.strip()).atomic_number:
        return column.strip()
    name, residue_name = name.upper(), residue_name.strip().upper()
    letters = re.sub("[^A-Z]", "", name)
    if letters == residue_name and letters in _CHARMM_IONS:
        return _CHARMM_IONS[letters]
    is_two_letter_element = len(letters) > 1 and gemmi.Element(letters[:2]).atomic_number
    if amino_acid(residue_name) or not is_two_letter_element:
        return letters[:1]
    is_ion = letters == re.sub("[^A-Z]", "", residue_name)
    # A two-letter element starts a column early, but so does any name of four characters.
    starts_early = name[0].isalpha() and not (name[0] in "HCNO" and name[3] != " ")
    return letters[:2] if is_ion or starts_early else letters[0]


def _without_alternatives(chain: gemmi.Chain) -> list[gemmi.Residue]:
    """Return a chain's residues without those that are an alternate location of the one before."""
    kept: list[gemmi.Residue] = []
    for residue in chain:
        shares_number = kept and kept[-1].seqid == residue.seqid
        if not (shares_number and all(atom.has_altloc() for atom in residue)):
            kept.append(residue)
    return kept


def _keep_heavy_atoms(residue: gemmi.Residue, path: Path) -> None:
    locations: dict[str, str] = {}
    dropped = []
    for place, atom in enumerate(residue):
        if not atom.element.atomic_number:
            raise InputError(
                f"the element of the atom {atom.name} is unknown",
                path=path,
                place=f"residue {residue.name} {residue.seqid}",
                remedy="Fill in its element, or delete the atom.",
            )
        if atom.is_hydrogen() or locations.setdefault(atom.name, atom.altloc) != atom.altloc:
            dropped.append(place)
    for place in reversed(dropped):
        del residue[place]
