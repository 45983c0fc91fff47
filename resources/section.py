"""Lets a table of the settings file serve as a resource's config, which the Launchpad shows."""

from functools import cache, partial
from typing import Any, TypeVar

import dagster as dg

from nightbench.settings.section import Section

SectionType = TypeVar("SectionType", bound=Section)


class Resource(dg.ConfigurableResource):  # type: ignore[type-arg]
    def plain(self, section: type[SectionType]) -> SectionType:
        """Return the settings without Dagster's classes, for the library or a child process."""
        return section.model_validate({key: getattr(self, key) for key in section.model_fields})

    def backend(self, service: type[SectionType]) -> SectionType:
        """Return the object whose methods a step's process calls.

        This is the plain service, so that the process need not import Dagster. A subclass of the
        resource may override methods, so it is sent itself.
        """
        assert isinstance(self, service)
        return self.plain(service) if service in type(self).__bases__ else self

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {key: getattr(self, key) for key in type(self).model_fields}
        return partial(type(self), **fields), ()


def table_resource(table: Section) -> Resource:
    """Build the resource for a table of the settings that has no service behind it."""
    return _resource_class(type(table))(**table.model_dump())


@cache
def _resource_class(section: type[Section]) -> type[Resource]:
    name = f"{section.__name__.removesuffix('Settings')}Resource"
    return type(name, (Resource, section), {"__doc__": section.__doc__})
