"""The declaration of the graphs workload."""

from nightbench.graphs.settings import GraphsSettings
from nightbench.workloads import StepSpec, Workload

_STEPS = [
    StepSpec(
        "docking_systems",
        "nightbench.graphs.steps:list_systems",
        description="One row is a system: a protein, its crystal ligand and its docked poses.",
        kinds=["python", "rdkit"],
        checks={"systems_are_complete": "Each system has the files that a build needs."},
    ),
    StepSpec(
        "compact_dataset",
        "nightbench.graphs.steps:build_compact_dataset",
        description="One row is a graph: a docked pose in its pocket, which is stored once.",
        kinds=["rdkit", "numpy"],
        after=["docking_systems"],
        reads=["labels"],
        checks={
            "dataset_is_intact": "Every pose is there, and matches its checksum and invariants."
        },
    ),
    StepSpec(
        "compact_dataset_report",
        "nightbench.graphs.steps:report_on_dataset",
        description="One row is a way to read the dataset, with its latency and its memory.",
        kinds=["pytorch", "slurm"],
        after=["compact_dataset"],
        timed=True,
        uses=["slurm"],
        checks={"smoke_test_passes": "Every graph and batch that was read matches the manifest."},
    ),
]

WORKLOAD = Workload(
    name="graphs",
    purpose="Storing and loading docked protein-ligand poses.",
    settings=GraphsSettings,
    steps=_STEPS,
    commands="nightbench.graphs.commands:app",
    doctor="nightbench.graphs.doctor:checks",
    importers="nightbench.graphs.importers:IMPORTERS",
    requires=["gemmi", "rdkit", "torch", "torch_geometric"],
)
