"""Applies a transform to a pose, and keeps the pose's labels right or refuses the transform."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform, Compose

from nightbench.errors import InputError

Transform = Callable[[Any], Any]

_FIELDS = ("pos", "y_pred", "y_grt", "y_true", "rmsd")
_TOLERANCE_ANGSTROMS = 0.01


class MoveTogether(BaseTransform):  # type: ignore[misc]
    """Makes ``y_pred`` and ``y_grt`` follow a transform that moves or turns ``pos``.

    A dataset does this for its own transform. Use it where you call one yourself, as on a batch.
    """

    def __init__(self, transform: Transform) -> None:
        self.transform = transform

    def __repr__(self) -> str:
        return f"MoveTogether({self.transform!r})"

    def forward(self, data: Any) -> Any:
        return apply_transform(self.transform, copy.copy(data))


def apply_transform(transform: Any, data: Any) -> Any:
    """Return ``transform(data)``, with the labels moved as the atoms were."""
    if type(transform) is Compose:  # A later step may read the labels.
        for step in transform.transforms:
            if isinstance(data, list | tuple):
                data = [apply_transform(step, graph) for graph in data]
            else:
                data = apply_transform(step, data)
        return data
    before = _Pose(data)
    result = transform(data)
    if before.is_pose:
        for graph in _graphs_in(result):
            if problem := _follow(before, graph):
                raise InputError(
                    f"{transform!r} {problem}, so the pose's labels would be wrong",
                    remedy="Shift, turn or mirror the whole graph. Or update y_grt, y_true and "
                    "rmsd in the same function, or delete them first.",
                )
    return result


class _Pose:
    """A copy of a graph's coordinates and labels, which a transform may edit in place."""

    def __init__(self, graph: Any) -> None:
        found = [getattr(graph, name, None) for name in _FIELDS]
        tensors = [tensor if isinstance(tensor, torch.Tensor) else None for tensor in found]
        self.pos, self.y_pred, self.y_grt, self.y_true, self.rmsd = (
            None if tensor is None else tensor.detach().to("cpu", torch.double, copy=True)
            for tensor in tensors
        )
        self.tolerance = _TOLERANCE_ANGSTROMS
        if (pos := tensors[0]) is not None and pos.is_floating_point() and pos.numel():
            self.tolerance += 4 * torch.finfo(pos.dtype).eps * float(pos.detach().abs().max())

    @property
    def is_pose(self) -> bool:
        if self.pos is None or self.pos.dim() != 2 or not self.pos.numel():
            return False
        return _same_shape(self.pos, self.y_grt) or _equal(self.pos, self.y_pred)

    def distances_from(self, pos: torch.Tensor | None) -> torch.Tensor | None:
        if pos is None or self.y_grt is None or pos.shape != self.y_grt.shape:
            return None
        distances: torch.Tensor = (pos - self.y_grt).norm(dim=-1)
        return distances

    def y_true_fits(self, pos: torch.Tensor | None) -> bool:
        """Return whether ``y_true`` is the distance from these coordinates to ``y_grt``."""
        distances = self.distances_from(pos)
        if distances is None or self.y_true is None or self.y_true.numel() != distances.numel():
            return False
        return bool(((distances - self.y_true.view_as(distances)).abs() <= self.tolerance).all())


def _graphs_in(result: Any) -> Iterator[Data]:
    if isinstance(result, Data):
        yield result
    elif isinstance(result, list | tuple | Mapping):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _graphs_in(item)


def _follow(before: _Pose, graph: Data) -> str | None:
    """Move what a transform left behind. Return what is wrong, if that cannot mend it."""
    after = _Pose(graph)
    kept_target = after.y_grt is None or _equal(before.y_grt, after.y_grt)
    if after.pos is None or (kept_target and _equal(before.pos, after.pos)):
        return None
    # Where atoms were dropped or reordered, y_pred still tells where each of them was.
    kept_atoms = kept_target and (after.y_grt is not None or _equal(before.y_pred, after.y_pred))
    origin = before.pos if kept_atoms else after.y_pred
    is_left_behind = kept_target or _fits(before, after, origin)
    turn = _turn(origin, after.pos, after.tolerance) if is_left_behind else None
    if turn is None:
        if problem := _problem(before, after, kept_target):
            return problem
    elif origin is not None and not _equal(origin, after.pos):
        # A y_pred that was not pos is a position of its own, as in a team's converted graphs.
        kept_prediction = _equal(before.y_pred, after.y_pred)
        positions = {"y_grt": after.y_grt, "y_pred": after.y_pred if kept_prediction else None}
        for name, old in positions.items():
            if old is not None and old.shape == origin.shape:
                graph[name] = graph.pos + ((old - origin) @ turn).to(graph.pos)
    if after.y_pred is not None and _equal(before.pos, before.y_pred):
        graph.y_pred = graph.pos.clone()
    return None


def _problem(before: _Pose, after: _Pose, kept_target: bool) -> str | None:
    """Check the labels after a transform that was no plain motion of ``pos`` alone."""
    if after.y_true is None and after.rmsd is None and (after.y_grt is None or not kept_target):
        return None
    if after.y_grt is None and not _equal(before.y_true, after.y_true) and after.rmsd is None:
        return None
    if not _fits(before, after, after.pos):
        if kept_target:
            return "changes the distances between atoms"
        return "moves y_grt in another way than pos"
    old, new = before.distances_from(before.pos), after.distances_from(after.pos)
    if old is not None and new is not None and old.shape == new.shape:
        has_moved = abs(old.norm() - new.norm()) > after.tolerance * len(old) ** 0.5
        if has_moved and _equal(before.rmsd, after.rmsd):
            return "moves the ligand and leaves rmsd as it was"
    return None


def _fits(before: _Pose, after: _Pose, pos: torch.Tensor | None) -> bool:
    """Return whether ``y_grt`` is as far from these coordinates as it should be."""
    if after.y_true_fits(pos):
        return True
    if before.y_true_fits(before.pos) and after.y_true is not None:
        return False
    # Without a y_true that holds distances, each must at least be one of the earlier ones.
    old, new = before.distances_from(before.pos), after.distances_from(pos)
    if old is None or new is None:
        return False
    old = torch.cat([old.new_zeros(1), old.sort().values])  # Padding is 0.
    nearest = torch.searchsorted(old, new - after.tolerance).clamp(max=len(old) - 1)
    return bool(((old[nearest] - new).abs() <= after.tolerance).all())


def _turn(old: torch.Tensor | None, new: torch.Tensor, tolerance: float) -> torch.Tensor | None:
    """Return the rotation or reflection that, with a shift, takes ``old`` to ``new``, if any."""
    if old is None or old.shape != new.shape or new.dim() != 2 or not (old + new).isfinite().all():
        return None
    old, new = old - old.mean(dim=0), new - new.mean(dim=0)
    left, _, right = torch.linalg.svd(old.T @ new)
    turn: torch.Tensor = left @ right
    return turn if ((old @ turn - new).abs() <= tolerance).all() else None


def _same_shape(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    return first is not None and second is not None and first.shape == second.shape


def _equal(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    return first is not None and second is not None and torch.equal(first, second)
