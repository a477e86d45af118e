"""Looks into the types of `settings`, for the reader of files and the writer of the reference."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import inspect

from spamd.config.settings import Config
from spamd.config.values import Form

KeyPath = tuple[str | int, ...]


class Shape(NamedTuple):
    """What may stand at one place in the file."""

    types: tuple[inspect.Type, ...]
    notes: dict[str, Any]  # from `about` and `written_as`

    @classmethod
    def of(cls, declared: inspect.Type) -> "Shape":
        if isinstance(declared, inspect.Metadata):
            inner = cls.of(declared.type)
            return cls(inner.types, inner.notes | (declared.extra or {}))
        if isinstance(declared, inspect.UnionType):
            options = [cls.of(option) for option in declared.types]
            return cls(
                tuple(kind for option in options for kind in option.types),
                {name: note for option in options for name, note in option.notes.items()},
            )
        return cls((declared,), {})

    def allows(self, kind: type[inspect.Type]) -> bool:
        return any(isinstance(option, kind) for option in self.types)

    @property
    def form(self) -> Form | None:
        return self.notes.get("form")

    @property
    def section(self) -> inspect.StructType | None:
        return next((kind for kind in self.types if isinstance(kind, inspect.StructType)), None)

    @property
    def settings(self) -> dict[str, "Shape"]:
        """By name. Empty, unless this is a section."""
        return {field.name: Shape.of(field.type) for field in self.section.fields} if self.section else {}

    @property
    def item(self) -> "Shape | None":
        """What a list here holds."""
        lists = (kind for kind in self.types if isinstance(kind, inspect.VarTupleType))
        return next((Shape.of(kind.item_type) for kind in lists), None)

    @property
    def entry(self) -> "tuple[Shape, Shape] | None":
        """The names and values of a map whose names the operator chooses."""
        maps = (kind for kind in self.types if isinstance(kind, inspect.DictType))
        return next(((Shape.of(kind.key_type), Shape.of(kind.value_type)) for kind in maps), None)

    @property
    def choices(self) -> list[str]:
        literals = (kind for kind in self.types if isinstance(kind, inspect.LiteralType))
        return [str(value) for kind in literals for value in kind.values]


@functools.cache
def whole_file() -> Shape:
    return Shape.of(inspect.type_info(Config))


class Setting(NamedTuple):
    name: str  # with its sections, as in "learn.grace"
    shape: Shape
    default: object


def settings_in(section: Shape, prefix: str = "") -> Iterator[Setting]:
    """Every setting, through all sections. A list of sections counts as one setting."""
    for field in section.section.fields if section.section else ():
        shape = Shape.of(field.type)
        if shape.section:
            yield from settings_in(shape, f"{prefix}{field.name}.")
        else:
            has_factory = callable(field.default_factory)
            yield Setting(
                prefix + field.name, shape, field.default_factory() if has_factory else field.default
            )
