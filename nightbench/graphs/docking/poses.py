"""Turns a system's files into one graph for each pose, with symmetry-corrected labels."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from rdkit import Chem
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from nightbench.errors import InputError
from nightbench.graphs.docking.features import (
    ELEMENT_COLUMNS,
    Matches,
    all_matches,
    amino_acid,
    heavy_atoms,
)
from nightbench.graphs.docking.files import SystemFiles
from nightbench.graphs.docking.molecules import Molecule, read_molecules
from nightbench.graphs.docking.protein import Protein, read_protein
from nightbench.graphs.docking.repeats import Pose, without_repeats
from nightbench.graphs.settings import Pocket
from nightbench.graphs.store.layout import Array, PlainGraph, PlainTensor
from nightbench.graphs.store.manifest import vector_lengths

MAX_POSES = 100_000
MAX_EDGES = 20_000_000

_SAME_ATOM_DISTANCE = 0.5
_CLASH_DISTANCE = 1.5

MAX_MAPPINGS = 100_000
_REMEDY = "Check that the poses and the crystal ligand are the same molecule."
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Site:
    """The pocket's atoms, and the edges among them in one direction."""

    features: Array
    positions: Array
    tree: KDTree
    edges: Array


def pose_graphs(files: SystemFiles, pocket: Pocket) -> Iterator[PlainGraph]:
    crystal = _read_crystal(files) if files.ligands else None
    poses = _read_poses(files, crystal)
    protein = read_protein(files.protein)
    atoms = _pocket_atoms(protein, poses, crystal, pocket, files)
    positions = protein.positions[atoms]
    tree = KDTree(positions)
    if tree.count_neighbors(tree, pocket.edge_cutoff) > MAX_EDGES:
        raise InputError(
            f"the pocket has more than {MAX_EDGES:,} edges",
            path=files.protein,
            remedy="Lower the cut-off or the number of pocket atoms.",
        )
    edges = _sorted(tree.query_pairs(pocket.edge_cutoff, output_type="ndarray").T)
    site = _Site(protein.features(atoms), positions, tree, edges)
    for number, pose in without_repeats(poses).items():
        arrays = _arrays(site, pose, pocket.edge_cutoff)
        fields = {name: PlainTensor(array, array.dtype.name) for name, array in arrays.items()}
        yield PlainGraph(
            fields, len(arrays["x"]), files.system_id, number, pose.scores, pose.copies
        )


def _read_crystal(files: SystemFiles) -> Molecule:
    errors = []
    for path in files.ligands:
        try:
            molecules = read_molecules(path)
            crystal, second = next(molecules), next(molecules, None)
        except InputError as error:
            errors.append(error)
            continue
        if second:
            raise second.error("there is more than one crystal ligand", "Keep one of them.")
        return crystal
    raise errors[0]


def _read_poses(files: SystemFiles, crystal: Molecule | None) -> list[Pose]:
    poses: list[Pose] = []
    known: dict[bytes, tuple[Array, Symmetry | None]] = {}
    for path in files.poses:
        for molecule in read_molecules(path):
            if len(poses) == MAX_POSES:
                raise molecule.error(
                    f"the system has more than {MAX_POSES:,} poses", "Split it into several."
                )
            chemistry = molecule.chemistry()
            if chemistry not in known:
                symmetry = Symmetry(molecule, crystal) if crystal else None
                known[chemistry] = molecule.features(), symmetry
            features, symmetry = known[chemistry]
            positions = molecule.positions
            in_crystal = symmetry.crystal_positions(positions) if symmetry else None
            poses.append(
                Pose(path, molecule.place, features, positions, in_crystal, molecule.scores)
            )
    return poses


def _pocket_atoms(
    protein: Protein,
    poses: list[Pose],
    crystal: Molecule | None,
    pocket: Pocket,
    files: SystemFiles,
) -> Array:
    """Return the atoms nearest to the poses. Using the crystal ligand would leak the label."""
    docked = KDTree(np.concatenate([pose.positions for pose in poses]))
    reach = np.nextafter(pocket.pocket_radius, np.inf)
    distances = docked.query(protein.positions, distance_upper_bound=reach)[0]
    is_copy = (
        _copy_of_ligand(protein, crystal)
        if crystal
        else _residues_like_poses(protein, poses, distances)
    )
    if is_copy.any():
        _log.warning("%s holds the crystal ligand, which is left out of the pocket", files.protein)
    distances[is_copy] = np.inf
    nearest = np.argsort(distances, kind="stable")[: pocket.max_pocket_atoms]
    atoms = np.sort(nearest[np.isfinite(distances[nearest])])
    if not len(atoms):
        raise InputError(
            f"no atom lies within {pocket.pocket_radius:g} angstroms of a pose",
            path=files.protein,
            remedy="Check that the poses were docked into this structure.",
        )
    return atoms


def _copy_of_ligand(protein: Protein, crystal: Molecule) -> Array:
    """Return which of the protein file's atoms are a copy of the crystal ligand."""
    tree = KDTree(crystal.positions)
    on_ligand = np.isfinite(
        tree.query(protein.positions, distance_upper_bound=_SAME_ATOM_DISTANCE)[0]
    )
    numbers = protein.residue_numbers
    shares = np.bincount(numbers, on_ligand) / np.bincount(numbers)
    is_copy: Array = (shares > 0.5)[numbers]
    return is_copy


def _residues_like_poses(protein: Protein, poses: list[Pose], distances: Array) -> Array:
    """Return which atoms are in a residue that clashes with the poses and has their formula.

    That finds a copy of the ligand in the protein's file when there is no crystal ligand.
    """
    numbers = protein.residue_numbers
    is_copy = np.zeros(len(numbers), bool)
    formula = poses[0].features[:, ELEMENT_COLUMNS].sum(axis=0)
    for number in np.unique(numbers[distances < _CLASH_DISTANCE]).tolist():
        atoms = np.flatnonzero(numbers == number)
        if not amino_acid(protein.residues[number].name):
            elements = protein.features(atoms)[:, ELEMENT_COLUMNS]
            is_copy[atoms] = np.array_equal(elements.sum(axis=0), formula)
    return is_copy


def _sorted(edges: Array) -> Array:
    return edges[:, np.lexsort(edges[::-1])]


def _arrays(site: _Site, pose: Pose, cutoff: float) -> dict[str, Array]:
    """Return a pose's fields. Protein atoms and edges come first, and reversed edges last."""
    pocket_size, ligand = len(site.positions), KDTree(pose.positions)
    contacts = site.tree.sparse_distance_matrix(ligand, cutoff, output_type="ndarray")
    kinds = [
        site.edges,
        _sorted(np.stack([contacts["i"], contacts["j"] + pocket_size])),
        _sorted(ligand.query_pairs(cutoff, output_type="ndarray").T + pocket_size),
    ]
    edges = np.concatenate(kinds, axis=1, dtype=np.int64)
    pos = np.concatenate([site.positions, pose.positions])
    attributes = np.repeat(
        np.eye(4, dtype=np.float32)[1:], [kind.shape[1] for kind in kinds], axis=0
    )
    attributes[:, 0] = vector_lengths(pos.take(edges[0], axis=0) - pos.take(edges[1], axis=0))
    labels, of_graph = {}, {}
    if pose.crystal_positions is not None:
        y_grt = np.concatenate([site.positions, pose.crystal_positions])
        labels = {"y_grt": y_grt, "y_true": vector_lengths(pos - y_grt)[:, None]}
        of_graph = {"rmsd": np.sqrt(np.mean(labels["y_true"][pocket_size:] ** 2, axis=0))}
    return {
        "x": np.concatenate([site.features, pose.features]),
        "edge_index": np.concatenate([edges, edges[::-1]], axis=1),
        "edge_attr": np.concatenate([attributes, attributes]),
        "pos": pos,
        "y_pred": pos,
        **labels,
        "is_protein": (np.arange(len(pos)) < pocket_size).astype(np.float32)[:, None],
        **of_graph,
    }


@dataclass(frozen=True)
class _Skeleton:
    """A molecule's heavy atoms and their connections, split into a core and its leaves."""

    elements: list[str]
    core: list[int]
    leaves: list[list[int]]
    """The terminal atoms that are bonded to each atom of the core."""
    bonds: list[tuple[int, int]]
    """The bonds within the core, as positions in ``core``."""

    def label(self, place: int) -> tuple[str, ...]:
        leaves = sorted(self.elements[leaf] for leaf in self.leaves[place])
        return self.elements[self.core[place]], *leaves

    def formula(self) -> str:
        return "".join(f"{name}{count}" for name, count in sorted(Counter(self.elements).items()))


class Symmetry:
    """Every mapping of a pose's atoms to those of the crystal ligand.

    Only elements and connections are compared: files disagree on atom order, hydrogens, charges and
    bond orders. Terminal atoms are left out of the search and assigned afterwards, or each CF3 and
    each tert-butyl would multiply the mappings by six.
    """

    def __init__(self, pose: Molecule, crystal: Molecule) -> None:
        self._crystal_positions = crystal.positions
        self._pose, self._crystal = _skeleton(pose.rdkit), _skeleton(crystal.rdkit)
        if self._pose.formula() != self._crystal.formula():
            raise pose.error(
                f"its heavy atoms are {self._pose.formula()}, "
                f"but those of {crystal.path.name} are {self._crystal.formula()}",
                _REMEDY,
            )
        mappings = _mappings(self._pose, self._crystal)
        if not mappings:
            raise pose.error(f"it is not bonded as {crystal.path.name} is", _REMEDY)
        if len(mappings) > MAX_MAPPINGS:
            raise pose.error(
                f"it has more than {MAX_MAPPINGS:,} symmetries", "Leave this system out."
            )
        size = len(self._pose.core)
        pairs, inverse = np.unique(np.arange(size) * size + mappings, return_inverse=True)
        self._pairs = [divmod(pair, size) for pair in pairs.tolist()]
        self._mappings = inverse.reshape(-1, size)

    def crystal_positions(self, positions: Array) -> Array:
        """Return the crystal's coordinates in the pose's order, under the lowest-RMSD mapping."""
        squares = np.square(positions[:, None] - self._crystal_positions.astype(float)).sum(axis=2)
        options = [self._assign(ours, theirs, squares) for ours, theirs in self._pairs]
        costs = np.array([sum(squares[pair] for pair in option) for option in options])
        best = self._mappings[costs[self._mappings].sum(axis=1).argmin()]
        partners = dict(pair for option in best for pair in options[option])
        return self._crystal_positions[[partners[atom] for atom in range(len(positions))]]

    def _assign(self, ours: int, theirs: int, squares: Array) -> list[tuple[int, int]]:
        """Pair a core atom of the pose with one of the crystal, and their leaves by distance."""
        pose, crystal = self._pose, self._crystal
        our_leaves, their_leaves = pose.leaves[ours], crystal.leaves[theirs]
        if len(our_leaves) > 1:
            costs = [
                [
                    squares[one, other] if pose.elements[one] == crystal.elements[other] else np.inf
                    for other in their_leaves
                ]
                for one in our_leaves
            ]
            their_leaves = [their_leaves[place] for place in linear_sum_assignment(costs)[1]]
        leaves = zip(our_leaves, their_leaves, strict=True)
        return [(pose.core[ours], crystal.core[theirs]), *leaves]


def _skeleton(molecule: Any) -> _Skeleton:
    atoms = heavy_atoms(molecule)
    numbers = {atom.GetIdx(): number for number, atom in enumerate(atoms)}
    neighbours = [
        [numbers[other.GetIdx()] for other in atom.GetNeighbors() if other.GetIdx() in numbers]
        for atom in atoms
    ]
    core = [
        atom
        for atom, others in enumerate(neighbours)
        if len(others) != 1 or len(neighbours[others[0]]) == 1
    ]
    places = {atom: place for place, atom in enumerate(core)}
    return _Skeleton(
        elements=[atom.GetSymbol() for atom in atoms],
        core=core,
        leaves=[[other for other in neighbours[atom] if other not in places] for atom in core],
        bonds=[
            (places[atom], places[other])
            for atom in core
            for other in neighbours[atom]
            if other in places and atom < other
        ],
    )


def _mappings(pose: _Skeleton, crystal: _Skeleton) -> Matches:
    if (len(pose.core), len(pose.bonds)) != (len(crystal.core), len(crystal.bonds)):
        return ()
    labels: dict[object, int] = {}
    query, target = _labelled(pose, labels), _labelled(crystal, labels)
    return all_matches(target, query, MAX_MAPPINGS + 1)


def _labelled(skeleton: _Skeleton, labels: dict[object, int]) -> Any:
    """Return the core as a molecule whose isotopes identify each atom's element and leaves."""
    degrees = Counter(place for bond in skeleton.bonds for place in bond)
    molecule = Chem.RWMol()
    for place in range(len(skeleton.core)):
        atom = Chem.Atom("C")
        label = (skeleton.label(place), degrees[place])
        atom.SetIsotope(labels.setdefault(label, len(labels) + 1))
        molecule.AddAtom(atom)
    for first, second in skeleton.bonds:
        molecule.AddBond(first, second, Chem.BondType.SINGLE)
    return molecule
