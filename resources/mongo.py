"""The resource for the team's shared copy of the history in MongoDB."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from dagster_nightbench.resources.section import Resource
from nightbench.history.mongo.endpoint import configured_endpoint
from nightbench.settings.tables import HistorySettings, MongoSettings

if TYPE_CHECKING:
    from nightbench.history.mongo.outbox import Delivery
    from nightbench.history.mongo.shared_copy import SharedCopy


class MongoResource(Resource, MongoSettings):
    """The team's shared copy of the history. NIGHTBENCH_MONGO_URI holds the connection string."""

    home: str
    """The folder that holds the outbox."""

    def settings(self) -> MongoSettings:
        return self.plain(MongoSettings)

    def shared_copy(self) -> "SharedCopy | None":
        """Return the shared copy, or None when export is off."""
        endpoint = configured_endpoint(self.settings())
        if endpoint is None:
            return None
        from nightbench.history.mongo.shared_copy import SharedCopy  # pymongo is slow to import.

        return SharedCopy(Path(self.home), endpoint, self.settings())

    def bring_uploads(self, settings: HistorySettings, checkout: Path) -> int:
        """Add what DBExporter uploaded to the history, if the settings ask. Return the count."""
        copy = self.shared_copy() if self.import_uploads else None
        return copy.pull_uploads(settings, checkout).runs if copy else 0

    def push(self, budget_s: float = math.inf) -> "Delivery | None":
        """Send what waits in the outbox. Return None when export is off."""
        copy = self.shared_copy()
        if copy is None:
            return None
        from nightbench.history.mongo.shared_copy import push_all

        return push_all(copy.home, copy.endpoint, copy.settings, budget_s=budget_s)
