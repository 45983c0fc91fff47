"""Finds the files of a system in its folder."""

import re
from dataclasses import dataclass
from pathlib import Path

from nightbench.errors import InputError

FIX_THE_FILE = "Fix the file, or export it again."
_PROTEIN_TYPES = (".pdb", ".ent", ".cif", ".mmcif", ".pdbqt")
_MOLECULE_TYPES = (".sdf", ".sd", ".mol", ".mol2")
# A ligand.pdbqt is what went into the docking, and so is no crystal ligand.
_CRYSTAL_TYPES = (*_MOLECULE_TYPES, ".pdb")
# Poses are often there in several formats. The one that says most about bonds is read.
_POSE_TYPES = (_MOLECULE_TYPES, (".pdbqt",), (".pdb",))
_POSE_NAMES = ("poses", "out", "ligand_out")
_PDBBIND_EXTRAS = ("index", "readme")


@dataclass(frozen=True)
class SystemFiles:
    system_id: str
    protein: Path
    ligands: list[Path]
    """The crystal ligand in each of its formats, if any. The first that can be read is used."""
    poses: list[Path]

    @property
    def paths(self) -> list[Path]:
        return [self.protein, *self.ligands, *self.poses]


def visible_entries(folder: Path) -> list[Path]:
    """Return a folder's entries, except hidden ones, with ``pose2`` before ``pose10``."""
    try:
        entries = [path for path in folder.iterdir() if not path.name.startswith((".", "__"))]
    except OSError as error:
        raise InputError(
            f"cannot read this folder ({error.strerror})", path=folder, remedy="Check the path."
        ) from None
    return sorted(entries, key=_natural_order)


def system_folders(source: Path) -> list[Path]:
    entries = visible_entries(source)
    if _proteins(entries, source.resolve().name):
        raise InputError(
            "this is the folder of one system", path=source, remedy="Name the folder above it."
        )
    folders = [
        path
        for path in entries
        if (path.is_dir() or not path.exists())
        and (path.name.lower() not in _PDBBIND_EXTRAS or has_structures(path))
    ]
    if not folders:
        raise InputError(
            "there are no systems here",
            path=source,
            remedy="Give each system a folder with protein.pdb, ligand.sdf and poses.sdf.",
        )
    return folders


def has_structures(folder: Path) -> bool:
    return any(file_type(path) in _PROTEIN_TYPES for path in folder.glob("*"))


def has_crystal_ligand(folder: Path) -> bool:
    try:
        return bool(_named(visible_entries(folder), folder.name, "ligand", _CRYSTAL_TYPES))
    except InputError:  # The error is reported when the system is read.
        return False


def lists_bond_orders(path: Path) -> bool:
    return file_type(path) not in (".pdb", ".pdbqt")


def find_files(folder: Path, *, needs_crystal: bool = True) -> SystemFiles:
    entries, system_id = visible_entries(folder), folder.name
    proteins = _proteins(entries, system_id)
    ligands = _named(entries, system_id, "ligand", _CRYSTAL_TYPES)
    poses = next(filter(None, (_poses(entries, system_id, types) for types in _POSE_TYPES)), [])
    for found, role, names in (
        (proteins, "protein", f"protein.pdb, {system_id}_protein.pdb or protein.cif"),
        (
            ligands or not needs_crystal,
            "crystal ligand",
            f"ligand.sdf, {system_id}_ligand.sdf or ligand.mol2, "
            "or build the systems that have none as a dataset of their own",
        ),
        (poses, "docked pose", "poses.sdf, .mol2, .pdbqt or .pdb, or a folder poses/ of such"),
    ):
        if not found:
            raise InputError(f"there is no {role}", path=folder, remedy=f"Add {names}.")
    return SystemFiles(system_id, proteins[0], ligands, poses)


def _proteins(entries: list[Path], system_id: str) -> list[Path]:
    roles = ("protein", "receptor")
    return [path for role in roles for path in _named(entries, system_id, role, _PROTEIN_TYPES)]


def _poses(entries: list[Path], system_id: str, types: tuple[str, ...]) -> list[Path]:
    own_name, *vina_names = (_named(entries, system_id, role, types)[:1] for role in _POSE_NAMES)
    return own_name or _pose_files(entries, types) or next(filter(None, vina_names), [])


def _pose_files(entries: list[Path], types: tuple[str, ...]) -> list[Path]:
    """Return the molecule files in the folder ``poses``, or in the only folder that has any."""
    candidates = {
        folder: files
        for folder in filter(Path.is_dir, entries)
        if (files := [path for path in visible_entries(folder) if file_type(path) in types])
    }
    named = [folder for folder in candidates if folder.name.lower() == "poses"] or list(candidates)
    if len(named) > 1:
        raise InputError(
            f"both {named[0].name}/ and {named[1].name}/ hold molecules",
            path=named[0].parent,
            remedy="Call the one with the docked poses poses/.",
        )
    return candidates[named[0]] if named else []


def _named(entries: list[Path], system_id: str, role: str, types: tuple[str, ...]) -> list[Path]:
    names = [f"{stem}{kind}" for kind in types for stem in (role, f"{system_id.lower()}_{role}")]
    return [path for name in names for path in entries if _plain_name(path) == name]


def _plain_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def file_type(path: Path) -> str:
    return Path(_plain_name(path)).suffix


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name
