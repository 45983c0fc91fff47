"""Reads ligands from PDB and from AutoDock's PDBQT, where each model is a pose."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rdkit import Chem, rdBase
from scipy.spatial import KDTree

from nightbench.errors import InputError
from nightbench.graphs.docking import bonds, protein
from nightbench.graphs.docking.features import amino_acid
from nightbench.graphs.docking.files import FIX_THE_FILE

_MAX_LISTED_ATOMS = 10_000
_MAX_AMINO_ACID_ATOMS = 400
_NEAREST_ATOMS_ANGSTROMS = 0.4
_LONGEST_BOND_ANGSTROMS = 3.0
_CHARGE = re.compile(r"([1-4])([+-])")
_SMILES, _SMILES_ORDER = "REMARK SMILES ", "REMARK SMILES IDX"
_MAX_SMILES_CHARACTERS = 20_000
_ELEMENTS = {Chem.GetPeriodicTable().GetElementSymbol(number) for number in range(1, 100)}


@dataclass
class Model:
    first_line: int
    atoms: list[tuple[int, str]] = field(default_factory=list)
    """The line number and the text of each atom record."""
    notes: list[str] = field(default_factory=list)
    """All other lines, such as remarks and CONECT."""


class _Atom(NamedTuple):
    serial: str
    element: str
    position: list[float]
    charge: int
    is_aromatic: bool


def read_models(path: Path) -> list[Model]:
    """Read each model without its flexible side chains. A trailing CONECT applies to them all."""
    models: list[Model] = []
    model, first_of_entry, in_side_chain = Model(1), 0, False
    lines = protein.read_ascii(path).split("\n")
    _check_ligand_ends(lines, path)
    for number, line in enumerate([*lines, "END"], 1):
        record = line[:6].strip().upper()
        if record in ("BEGIN_", "END_RE"):
            in_side_chain = record == "BEGIN_"
        elif protein.ANY_ATOM.match(line):
            if not in_side_chain:
                model.first_line = model.first_line if model.atoms else number
                model.atoms.append((number, line))
        elif record in ("MODEL", "ENDMDL", "END") or (record == "ROOT" and not in_side_chain):
            if model.atoms:
                models.append(model)
                model = Model(number)
            elif record == "END":
                shared = [note for note in model.notes if note.startswith("CONECT")]
                for finished in models[first_of_entry:]:
                    if not any(note.startswith("CONECT") for note in finished.notes):
                        finished.notes += shared
                model = Model(number)
            first_of_entry = len(models) if record == "END" else first_of_entry
        elif line.strip():
            model.notes.append(line)
            if record == "TORSDO" and model.atoms:  # Joined PDBQT files have no other end.
                models.append(model)
                model = Model(number)
    return models


def _check_ligand_ends(lines: list[str], path: Path) -> None:
    """Refuse a truncated ligand, or two in one model, which would otherwise be read as poses."""
    in_model, has_ligand, open_root = False, False, None
    for number, line in enumerate(lines, 1):
        record = line[:6].strip().upper()
        if record == "TORSDO" and in_model and has_ligand:
            raise InputError(
                "a second ligand ends in this MODEL, as when several are docked at once",
                path=path,
                place=f"line {number}",
                remedy="Give each ligand a system of its own.",
            )
        if record in ("MODEL", "ENDMDL", "END"):
            in_model, has_ligand, open_root = record == "MODEL", False, None
        elif record in ("TORSDO", "END_RE"):
            has_ligand, open_root = has_ligand or record == "TORSDO", None
        elif record == "ROOT":
            open_root = number
    if open_root:
        problem = "the file ends in the middle of this molecule"
        raise InputError(problem, path=path, place=f"line {open_root}", remedy=FIX_THE_FILE)


def molecule_of(model: Model, path: Path, place: str) -> tuple[Any, bool]:
    """Return a model's molecule, and whether its bond orders were guessed from its geometry."""
    atoms = _atoms(model, path, place)
    if template := _from_smiles(model, atoms):
        return template, False
    molecule = Chem.RWMol()
    for atom in atoms:
        added = Chem.Atom(atom.element)
        added.SetFormalCharge(atom.charge)
        molecule.AddAtom(added)
    positions = np.array([atom.position for atom in atoms])
    if KDTree(positions).query(positions, 2)[0][:, 1].min() < _NEAREST_ATOMS_ANGSTROMS:
        remedy = "Give 3D coordinates, and each pose a MODEL of its own."
        raise InputError("two atoms lie in one place", path=path, place=place, remedy=remedy)
    molecule.AddConformer(Chem.Conformer(len(atoms)))
    molecule.GetConformer().SetPositions(positions)
    listed = _listed_bonds(model, atoms)
    elements = [atom.element for atom in atoms]
    for ends in listed or bonds.bonds_by_distance(elements, positions):
        molecule.AddBond(*ends, Chem.BondType.values[min(listed.get(ends, 1), 3)])
    has_hydrogens = "H" in elements or protein.is_pdbqt(path)
    shape = bonds.Shape(molecule, positions, [atom.is_aromatic for atom in atoms], has_hydrogens)
    is_guessed = max(listed.values(), default=1) == 1
    if is_guessed:
        bonds.assign_orders(shape)
    bonds.charge_bare_atoms(shape)
    return molecule.GetMol(), is_guessed


def _atoms(model: Model, path: Path, place: str) -> list[_Atom]:
    lines = [
        record for record in model.atoms if record[1][17:21].strip().upper() not in protein.WATERS
    ]
    in_amino_acids = sum(bool(amino_acid(line[17:20])) for _, line in lines if line[76:78] != " H")
    if len(lines) > _MAX_LISTED_ATOMS or in_amino_acids > _MAX_AMINO_ACID_ATOMS:
        remedy = "Export the ligand without the protein."
        raise InputError("this holds more than a ligand", path=path, place=place, remedy=remedy)
    atoms, location, is_pdbqt = [], None, protein.is_pdbqt(path)
    for number, line in lines:
        protein.check_coordinates(line, path, number)
        location = location or line[16].strip()
        element = protein.element_of(line, is_pdbqt).capitalize()
        element = "H" if element == "D" else element
        if line[16].strip() not in ("", location) or element == protein.NO_ATOM:
            continue
        if element not in _ELEMENTS:
            raise InputError(
                "the atom's element is unknown",
                path=path,
                place=f"line {number}",
                remedy=FIX_THE_FILE,
            )
        charge = None if is_pdbqt else _CHARGE.match(line, 78)
        atoms.append(
            _Atom(
                serial=line[6:11].strip(),
                element=element,
                position=[float(line[column : column + 8]) for column in (30, 38, 46)],
                charge=int(charge[2] + charge[1]) if charge else 0,
                is_aromatic=is_pdbqt and line[76:].strip() == "A",
            )
        )
    if not atoms:
        raise InputError("there is no ligand", path=path, place=place, remedy=FIX_THE_FILE)
    return atoms


def _listed_bonds(model: Model, atoms: list[_Atom]) -> dict[bonds.Bond, int]:
    """Return the bond orders from CONECT records, or {} unless they cover all the atoms.

    A record that repeats a partner gives that bond a higher order.
    """
    places = {atom.serial: place for place, atom in enumerate(atoms)}
    mentions = Counter[bonds.Bond]()
    for line in (note for note in model.notes if note.startswith("CONECT")):
        atom, *partners = (places.get(line[at : at + 5].strip()) for at in range(6, 31, 5))
        if atom is not None:
            mentions.update((atom, partner) for partner in partners if partner not in (None, atom))
    orders = {
        (min(ends), max(ends)): max(count, mentions[ends[1], ends[0]])
        for ends, count in mentions.items()
    }
    is_whole = len(places) == len(atoms) == len({atom for ends in orders for atom in ends})
    lengths = [math.dist(atoms[one].position, atoms[other].position) for one, other in orders]
    return (
        dict(sorted(orders.items())) if is_whole and max(lengths) < _LONGEST_BOND_ANGSTROMS else {}
    )


def _from_smiles(model: Model, atoms: list[_Atom]) -> Any:
    """Return the molecule from Meeko's SMILES remarks, or None if they do not fit the atoms."""
    remarks = [note for note in model.notes if note.startswith(_SMILES)]
    smiles = [note[len(_SMILES) :].strip() for note in remarks if _SMILES_ORDER not in note]
    pairs = [word for note in remarks if _SMILES_ORDER in note for word in note.split()[3:]]
    if len(smiles) != 1 or len(smiles[0]) > _MAX_SMILES_CHARACTERS:
        return None
    with rdBase.BlockLogs():
        template = Chem.MolFromSmiles(smiles[0])
    if template is None:
        return None
    serials = dict(zip(pairs[::2], pairs[1::2], strict=False))
    places = {
        (serials.get(str(atom.GetIdx() + 1)), atom.GetSymbol()): atom.GetIdx()
        for atom in template.GetAtoms()
    }
    heavy = [atom for atom in atoms if atom.element != "H"]
    order = [places.get((atom.serial, atom.element), -1) for atom in heavy]
    hydrogens = [atom.GetIdx() for atom in template.GetAtoms() if atom.GetSymbol() == "H"]
    if sorted(order + hydrogens) != list(range(template.GetNumAtoms())):
        return None
    template = Chem.RenumberAtoms(template, order + hydrogens)
    template.AddConformer(Chem.Conformer(template.GetNumAtoms()))
    positions = [atom.position for atom in heavy] + [[0.0] * 3] * len(hydrogens)
    template.GetConformer().SetPositions(np.array(positions))
    return template
