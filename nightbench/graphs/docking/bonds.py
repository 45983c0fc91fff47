"""Infers the bonds, charges and hydrogens that a ligand's file leaves out.

Bond orders come from the geometry. The shorter a bond and the flatter its atoms, the higher it
scores as a double bond. The set of bonds with the highest total score that fits the atoms'
valences becomes double or triple.

Docking programs drop the hydrogens of carbon, or all of them, and many leave out the charges of
SDF. MOL2 has no formal charges, and RDKit guesses them as if every hydrogen were there and every
aromatic nitrogen were pyridine's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, islice
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.spatial import KDTree

from nightbench.graphs.store.layout import Array

Bond = tuple[int, int]

_BOND_TOLERANCE = 0.4
# These lengths, in angstroms, separate a conjugated single bond from a double or aromatic one.
_LONGEST_DOUBLE = {
    **{"CC": 1.44, "CN": 1.36, "CO": 1.30, "CS": 1.70, "NN": 1.33, "NO": 1.30},
    **{"OS": 1.56, "OP": 1.56, "PS": 2.0, "NS": 1.55, "NP": 1.58},
}
_LONGEST_TRIPLE = {"CC": 1.26, "CN": 1.21}
_SURE, _LIKELY, _FOR_A_CHARGE = 0.3, 0.06, -0.14
_STRAIGHT_DEGREES, _WIDE_DEGREES = 155, 117
_FLAT_SUM_DEGREES, _PYRAMID_SUM_DEGREES = 354, 345
_FLAT_RING_ANGSTROMS = 0.04
_MOST_DOUBLES = {("O", 1): 1, ("S", 1): 1, ("S", 3): 1, ("S", 4): 2, ("P", 4): 1}
_ORDERS = (Chem.BondType.SINGLE, Chem.BondType.DOUBLE, Chem.BondType.TRIPLE)

_MOL2_TYPE = "_TriposAtomType"
_OVERBONDED_PHOSPHORUS = Chem.MolFromSmarts("[#15;D4](=[#8])=[#8]")
_MAX_RING_FORMS = 1000
_CHARGE_BY_VALENCE = {("N", 4): 1, ("O", 3): 1, ("B", 4): -1}
# These apply to single bonds only: with a double bond, a hydrogen is more likely missing.
_CHARGE_BY_SINGLE_BONDS = {("S", 3): 1, ("P", 4): 1}
_TAUTOMER_GUESSED = "which nitrogen of a ring has the hydrogen or the charge is a guess"
_RINGS_INVALID = "an aromatic ring fits no pattern of double bonds, so its features may be wrong"


@dataclass(frozen=True)
class Shape:
    """A molecule whose bonds are all still single, with the geometry to infer their orders from."""

    molecule: Any
    positions: Array
    aromatic: Sequence[bool]
    """Whether the file marks each atom as aromatic, as AutoDock's type A does."""
    lists_polar_hydrogens: bool


def bonds_by_distance(elements: Sequence[str], positions: Array) -> list[Bond]:
    """Return the pairs of atoms within bonding distance. A hydrogen gets only its nearest atom."""
    radii = np.array([Chem.GetPeriodicTable().GetRcovalent(element) for element in elements])
    pairs = KDTree(positions).query_pairs(2 * radii.max() + _BOND_TOLERANCE, output_type="ndarray")
    lengths = np.linalg.norm(positions[pairs[:, 0]] - positions[pairs[:, 1]], axis=1)
    is_near = lengths < radii[pairs].sum(axis=1) + _BOND_TOLERANCE
    bonds, bonded_hydrogens = [], set[int]()
    for first, second in pairs[is_near][np.argsort(lengths[is_near], kind="stable")].tolist():
        hydrogens = {atom for atom in (first, second) if elements[atom] == "H"}
        if len(hydrogens) < 2 and not hydrogens & bonded_hydrogens:
            bonds.append((first, second))
            bonded_hydrogens |= hydrogens
    return sorted(bonds)


def assign_orders(shape: Shape) -> None:
    """Make the molecule's bonds double or triple where its geometry calls for that."""
    molecule = shape.molecule
    flat = _atoms_of_flat_rings(shape)
    free_valence, gains = zip(
        *(_free_valence(atom, shape, flat) for atom in molecule.GetAtoms()), strict=True
    )
    candidates = []
    for bond in molecule.GetBonds():
        ends = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
        kind = "".join(sorted([bond.GetBeginAtom().GetSymbol(), bond.GetEndAtom().GetSymbol()]))
        length = float(np.linalg.norm(np.subtract(*shape.positions[list(ends)])))
        gain = _LONGEST_DOUBLE.get(kind, -np.inf) - length + gains[ends[0]] + gains[ends[1]]
        if gain > 0 and free_valence[ends[0]] and free_valence[ends[1]]:
            most = 2 if length < _LONGEST_TRIPLE.get(kind, 0) else 1
            candidates.append((ends, round(gain, 2), most))
    for (ends, _, _), extra in zip(
        candidates, _best_extra_orders(tuple(candidates), free_valence), strict=True
    ):
        molecule.GetBondBetweenAtoms(*ends).SetBondType(_ORDERS[extra])


def charge_bare_atoms(shape: Shape) -> None:
    """Make an anion of each acidic atom without a hydrogen, if the file lists polar hydrogens."""
    molecule = shape.molecule
    has_hydrogens = any(atom.GetSymbol() == "H" for atom in molecule.GetAtoms())
    for atom in molecule.GetAtoms() if shape.lists_polar_hydrogens else ():
        full = {"N": 3, "O": 2, "S": 2}.get(atom.GetSymbol(), 0)
        if full - valence(atom) != 1 or atom.GetFormalCharge():
            continue
        others = list(atom.GetNeighbors())
        if atom.GetSymbol() == "N":  # It is acidic in a sulfonamide or a tetrazole.
            is_acidic = any(other.GetSymbol() in ("S", "N") for other in others)
        else:  # It is acidic in a phenol or a thiol.
            is_acidic = any(
                atom.GetSymbol() == "S" or valence(other) > other.GetDegree() for other in others
            )
        # A file with no hydrogen at all may have been prepared badly, so only an acid counts.
        if is_acid_oxygen(atom) or (has_hydrogens and is_acidic):
            atom.SetFormalCharge(-1)


def valence(atom: Any) -> float:
    """Return the sum of an atom's bond orders, which leaves out implicit hydrogens."""
    return float(sum(bond.GetBondTypeAsDouble() for bond in atom.GetBonds()))


def is_acid_oxygen(atom: Any) -> bool:
    if atom.GetSymbol() != "O" or atom.GetDegree() != 1:
        return False
    (centre,) = atom.GetNeighbors()
    return any(
        bond.GetBondType() == Chem.BondType.DOUBLE
        and bond.GetOtherAtom(centre).GetSymbol() == "O"
        and bond.GetOtherAtomIdx(centre.GetIdx()) != atom.GetIdx()
        for bond in centre.GetBonds()
    )


@lru_cache(maxsize=16)  # The poses of a ligand mostly have the same lengths and angles.
def _best_extra_orders(
    candidates: tuple[tuple[Bond, float, int], ...], free_valence: tuple[int, ...]
) -> list[int]:
    if not candidates:
        return []
    ends, gains, most = zip(*candidates, strict=True)
    touches = np.zeros((len(free_valence), len(candidates)))
    touches[np.array(ends).T, np.arange(len(candidates))] = 1
    result = milp(
        -np.array(gains),
        integrality=np.ones(len(candidates)),
        bounds=Bounds(0, np.array(most)),
        constraints=LinearConstraint(touches, ub=np.array(free_valence)),
    )
    return [round(extra) for extra in result.x]


def _free_valence(atom: Any, shape: Shape, flat: dict[int, int]) -> tuple[int, float]:
    """Return how many more bonds the atom can take, and what it adds to the score of each."""
    element, degree, index = atom.GetSymbol(), atom.GetDegree(), atom.GetIdx()
    if atom.GetFormalCharge() < 0 and degree > (1 if element == "N" else 0):
        return 0, 0.0
    if element not in ("C", "N") or not 1 <= degree <= 3:
        return _MOST_DOUBLES.get((element, degree), 0), _LIKELY if degree == 1 else 0.0
    angles = _angle_sum(atom, shape.positions)
    if element == "N" and atom.GetFormalCharge() > 0:
        return 2, _LIKELY if degree < 3 or angles > _FLAT_SUM_DEGREES else -_SURE
    if degree == 1:
        return 2, -_LIKELY if element == "C" else -_LIKELY / 2
    if degree == 2 and angles > _STRAIGHT_DEGREES:
        return 2, _LIKELY
    if element == "N" and degree == 3:
        oxygens = sum(other.GetSymbol() == "O" for other in atom.GetNeighbors())
        if oxygens == 2:
            return 1, _LIKELY
        return 1, -_LIKELY / 2 if flat.get(index) == 6 else _FOR_A_CHARGE
    if element == "N":
        has_hydrogen = any(other.GetSymbol() == "H" for other in atom.GetNeighbors())
        is_bare = shape.lists_polar_hydrogens and not has_hydrogen
        return 1, _LIKELY if is_bare else (_LIKELY / 2 if index in flat else 0.0)
    if shape.aromatic[index] or (degree == 3 and angles > _FLAT_SUM_DEGREES):
        return 1, _SURE
    if degree == 3:
        return int(angles > _PYRAMID_SUM_DEGREES), 0.0
    return 1, _LIKELY if index in flat else (_LIKELY / 3 if angles > _WIDE_DEGREES else 0.0)


def _angle_sum(atom: Any, positions: Array) -> float:
    arms = positions[[other.GetIdx() for other in atom.GetNeighbors()]] - positions[atom.GetIdx()]
    arms /= np.linalg.norm(arms, axis=1, keepdims=True)
    cosines = [first @ second for first, second in combinations(arms, 2)]
    return float(np.degrees(np.arccos(np.clip(cosines, -1, 1))).sum())


def _atoms_of_flat_rings(shape: Shape) -> dict[int, int]:
    """Return the ring size of each atom in a flat ring of 5 or 6, where angles tell little."""
    flat: dict[int, int] = {}
    for ring in map(list, Chem.GetSSSR(shape.molecule)):
        if len(ring) in (5, 6):
            centred = shape.positions[ring] - shape.positions[ring].mean(axis=0)
            thickness = np.linalg.svd(centred, compute_uv=False)[-1] / np.sqrt(len(ring))
            flat |= dict.fromkeys(ring if thickness < _FLAT_RING_ANGSTROMS else (), len(ring))
    return flat


def protonated(original: Any) -> tuple[Any, str | None]:
    """Return a copy with the missing charges and hydrogens, and a warning about any guess."""
    molecule = _without_queries(original)
    atoms = list(molecule.GetAtoms())
    for atom in atoms:
        if atom.GetSymbol() == "C":
            atom.SetNoImplicit(False)
    if all(atom.HasProp(_MOL2_TYPE) for atom in atoms):
        return _with_fewest_ring_charges(molecule, _fix_mol2(molecule))
    _localize_chains(molecule)
    _add_missing_charges(molecule)
    nitrogens = [
        atom.GetIdx()
        for atom in atoms
        if atom.GetSymbol() == "N" and _has_aromatic_bond(atom) and not atom.GetFormalCharge()
    ]
    return (
        (molecule, None)
        if _can_kekulize(molecule)
        else _with_fewest_ring_charges(molecule, nitrogens)
    )


def _without_queries(original: Any) -> Any:
    """Replace query atoms, which RDKit makes from PDBbind's SDF and never finds aromatic."""
    molecule = Chem.RWMol(original)
    for atom in (atom for atom in original.GetAtoms() if atom.HasQuery()):
        plain = Chem.Atom(atom.GetAtomicNum())
        plain.SetFormalCharge(atom.GetFormalCharge())
        plain.SetIsAromatic(_has_aromatic_bond(atom))
        molecule.ReplaceAtom(atom.GetIdx(), plain)
    return molecule.GetMol()


def _fix_mol2(molecule: Any) -> list[int]:
    """Fix RDKit's charges, and return the aromatic nitrogens that may lack a hydrogen or charge."""
    atoms = list(molecule.GetAtoms())
    is_bare = all(atom.GetSymbol() != "H" for atom in atoms)
    if is_bare:
        for atom in atoms:
            atom.SetNoImplicit(False)
            if atom.GetFormalCharge() < 0 and not _is_anion(atom):
                atom.SetNumExplicitHs(-atom.GetFormalCharge())
                atom.SetFormalCharge(0)
    _fix_phosphates(molecule)
    return [
        atom.GetIdx()
        for atom in atoms
        if atom.GetProp(_MOL2_TYPE) == "N.ar" and (is_bare or atom.GetDegree() == 3)
    ]


def _fix_phosphates(molecule: Any) -> None:
    """Remove the second double bond that RDKit gives a phosphorus with two O.co2 atoms."""
    molecule.UpdatePropertyCache(strict=False)
    for phosphorus, oxygen, _ in molecule.GetSubstructMatches(_OVERBONDED_PHOSPHORUS):
        molecule.GetBondBetweenAtoms(phosphorus, oxygen).SetBondType(Chem.BondType.SINGLE)
        molecule.GetAtomWithIdx(phosphorus).SetFormalCharge(0)
        molecule.GetAtomWithIdx(oxygen).SetFormalCharge(-1)


def _is_anion(atom: Any) -> bool:
    """Return whether the atom is in an acid, a nitro group or a salt, and so keeps its charge."""
    charges = [neighbour.GetFormalCharge() for neighbour in atom.GetNeighbors()]
    return atom.GetProp(_MOL2_TYPE) == "O.co2" or not charges or max(charges) > 0


def _has_aromatic_bond(atom: Any) -> bool:
    return any(bond.GetBondType() == Chem.BondType.AROMATIC for bond in atom.GetBonds())


def _localize_chains(molecule: Any) -> None:
    """Make aromatic bonds outside rings single or double, as in a carboxylate from MOL2."""
    Chem.FastFindRings(molecule)
    for centre in molecule.GetAtoms():
        shared = [
            bond
            for bond in centre.GetBonds()
            if bond.GetBondType() == Chem.BondType.AROMATIC and not bond.IsInRing()
        ]
        if len(shared) < 2:
            continue
        doubles = 2 if centre.GetSymbol() == "S" and centre.GetDegree() == 4 else 1
        doubles -= round(valence(centre) - centre.GetDegree() - len(shared) / 2)
        shared.sort(key=lambda bond: bond.GetOtherAtom(centre).GetDegree())
        centre.SetIsAromatic(False)
        for number, bond in enumerate(shared):
            end = bond.GetOtherAtom(centre)
            bond.SetBondType(Chem.BondType.DOUBLE if number < doubles else Chem.BondType.SINGLE)
            bond.SetIsAromatic(False)
            end.SetIsAromatic(_has_aromatic_bond(end))
            if number >= doubles and end.GetSymbol() == "O" and end.GetDegree() == 1:
                end.SetFormalCharge(-1)


def _add_missing_charges(molecule: Any) -> None:
    uncharged = [
        atom
        for atom in molecule.GetAtoms()
        if not atom.GetFormalCharge() and not _has_aromatic_bond(atom)
    ]
    for atom in uncharged:
        kind = atom.GetSymbol(), round(valence(atom))
        by_single_bonds = _CHARGE_BY_SINGLE_BONDS if kind[1] == atom.GetDegree() else {}
        if charge := _CHARGE_BY_VALENCE.get(kind, by_single_bonds.get(kind, 0)):
            atom.SetFormalCharge(charge)
            _charge_a_partner(atom)
    molecule.UpdatePropertyCache(strict=False)
    carbons = [atom for atom in molecule.GetAtoms() if atom.GetSymbol() == "C"]
    lists_all_hydrogens = not any(atom.GetNumImplicitHs() for atom in carbons) and any(
        atom.GetTotalNumHs(includeNeighbors=True) for atom in carbons
    )
    for atom in uncharged if lists_all_hydrogens else ():
        if valence(atom) == 1 and is_acid_oxygen(atom):
            atom.SetFormalCharge(-1)


def _charge_a_partner(cation: Any) -> None:
    """Give a negative charge to the terminal atom of a nitro group, an oxide or an azide."""
    others = list(cation.GetNeighbors())
    if cation.GetFormalCharge() < 0 or any(atom.GetFormalCharge() < 0 for atom in others):
        return
    for atom in others:
        if atom.GetDegree() == 1 and (atom.GetSymbol(), valence(atom)) in (("O", 1), ("N", 2)):
            atom.SetFormalCharge(-1)
            return


def _with_fewest_ring_charges(molecule: Any, nitrogens: list[int]) -> tuple[Any, str | None]:
    """Give aromatic nitrogens the fewest charges and hydrogens that let the rings be kekulized."""
    tries = _MAX_RING_FORMS
    for count in range(len(nitrogens) + 1):
        choices = list(islice(combinations(nitrogens, count), tries))
        tries -= len(choices)
        forms = [_ring_form(molecule, nitrogens, chosen) for chosen in choices]
        if forms := sorted(filter(_can_kekulize, forms), key=_charged_atoms):
            is_tie = len(forms) > 1 and _charged_atoms(forms[0]) == _charged_atoms(forms[1])
            return forms[0], _TAUTOMER_GUESSED if is_tie else None
    return molecule, _RINGS_INVALID


def _ring_form(molecule: Any, nitrogens: list[int], chosen: tuple[int, ...]) -> Any:
    form = Chem.Mol(molecule)
    for index in nitrogens:
        atom = form.GetAtomWithIdx(index)
        if atom.GetDegree() == 3:
            atom.SetFormalCharge(int(index in chosen))
            if index in chosen:
                _charge_a_partner(atom)
        else:
            atom.SetNumExplicitHs(int(index in chosen))
    return form


def _charged_atoms(molecule: Any) -> int:
    return sum(bool(atom.GetFormalCharge()) for atom in molecule.GetAtoms())


def _can_kekulize(molecule: Any) -> bool:
    trial = Chem.Mol(molecule)
    trial.UpdatePropertyCache(strict=False)
    with rdBase.BlockLogs():
        return not Chem.SanitizeMol(trial, Chem.SanitizeFlags.SANITIZE_KEKULIZE, catchErrors=True)
