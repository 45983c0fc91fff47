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

    def for_steps(self, section: type[Section]) -> Section:
        """Return what a workload's steps get as their settings."""
        return self.plain(section)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {key: getattr(self, key) for key in type(self).model_fields}
        return partial(type(self), **fields), ()


def table_resource(table: Section) -> Resource:
    """Build the resource for a table of the settings that has no service behind it."""
    return _resource_class(type(table))(**table.model_dump())


def without_defaults(resource: Resource) -> dg.ResourceDefinition:
    """Keep a resource's values out of the Launchpad's text. A run's config may still set each."""
    definition = resource.get_resource_definition()
    schema: Any = definition.config_schema.as_field()
    optional = {
        name: dg.Field(field.config_type, is_required=False, description=field.description)
        for name, field in schema.config_type.fields.items()
    }
    return definition.configured(lambda given: schema.default_value | given, optional)


@cache
def _resource_class(section: type[Section]) -> type[Resource]:
    name = f"{section.__name__.removesuffix('Settings')}Resource"
    return type(name, (Resource, section), {"__doc__": section.__doc__})
