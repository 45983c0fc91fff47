"""The files that assets hand each other."""

from pathlib import Path

from nightbench.settings.tables import ArtifactsSettings
from nightbench.steps import ArtifactStore
from resources.section import Resource


class ArtifactsResource(Resource, ArtifactsSettings):
    """One folder for each asset and run, under the home folder."""

    home: str

    def store(self) -> ArtifactStore:
        return ArtifactStore(Path(self.home) / "artifacts")
