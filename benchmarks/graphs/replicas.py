"""More systems from a few. Each replica is moved, so that the store can share nothing."""

import re
from collections.abc import Iterator
from pathlib import Path

from nightbench.graphs.build import build_dataset
from nightbench.graphs.settings import BuildOptions

_SDF_X = re.compile(r"^[ \d-]{5}\.\d{4}(?=(?:[ \d-]{5}\.\d{4}){2} [A-Z])", re.MULTILINE)
_PDB_X = re.compile(r"^((?:ATOM  |HETATM).{24})(.{8})", re.MULTILINE)


def replicate_files(systems: Path, folder: Path, replicas: int) -> Path:
    for path in systems.glob("*/*"):
        text = path.read_text()
        for replica in range(replicas):
            copy = folder / f"{path.parent.name}-{replica}" / path.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(_moved(text, path.suffix, 1.5 * replica))
    return folder


def _moved(text: str, suffix: str, shift: float) -> str:
    if suffix == ".pdb":
        return _PDB_X.sub(lambda found: f"{found[1]}{float(found[2]) + shift:8.3f}", text)
    return _SDF_X.sub(lambda found: f"{float(found[0]) + shift:10.4f}", text)


def build_replicas(systems: Path, folder: Path, replicas: int) -> Path:
    source = replicate_files(systems, folder / "systems", replicas)
    build_dataset(source, folder / "compact", BuildOptions())
    return folder / "compact"


def replicate_graphs(compact: Path, replicas: int) -> Iterator[object]:
    """Far quicker than reading the structures again."""
    from nightbench.graphs import CompactGraphDataset

    dataset = CompactGraphDataset(compact, strict=False)
    system_ids = dataset.system_ids()
    for replica in range(replicas):
        for graph, system_id in zip(dataset, system_ids, strict=True):
            for coordinates in (graph.pos, graph.y_pred, graph.y_grt):
                coordinates += 1.5 * replica
            graph.system_id = f"{system_id}-{replica}"
            yield graph
