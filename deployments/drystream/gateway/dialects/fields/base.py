"""A JSON object of a request, at any depth, and the keys in it that nothing reads."""

from collections.abc import Iterator, Mapping, Set
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    model_validator,
)

from drystream.core.messages import Json


class Lack(NamedTuple):
    """A key that another server reads, and we do not."""

    idle_values: tuple[Any, ...] = ()
    """These ask for nothing, or for what we do anyway."""
    reason: str = "drystream does not support it"


class UnreadKey(NamedTuple):
    path: str
    """Where its object lies, such as `messages[0].`."""
    name: str
    value: Any
    owner: "Fields"


class Fields(BaseModel):
    """`null` means absent. Any key that is not read is named in a warning."""

    model_config = ConfigDict(frozen=True)

    harmless: ClassVar[Set[str]] = frozenset()
    """These cannot change a reply, so they need no warning."""
    lacking: ClassVar[dict[str, Lack]] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _read_as_sent(
        cls, sent: Any, validate: ModelWrapValidatorHandler[Self]
    ) -> Self:
        if not isinstance(sent, dict):
            return validate(sent)
        keys = sent.keys() & cls.own_keys(sent)
        present = {key: sent[key] for key in keys if sent[key] is not None}
        fields = validate(cls._normalise(present))
        vars(fields)["sent"] = sent  # a private attribute would double the cost
        return fields

    @classmethod
    def own_keys(cls, sent: Json) -> Set[str]:
        """The keys that are read. They may depend on the object's `type`."""
        return declared_keys(cls)

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        """Lets a subclass rewrite those keys before they are validated."""
        return body

    @cached_property
    def sent(self) -> Json:
        """The object as it came."""
        return {}

    @property
    def is_left_out(self) -> bool:
        """Then the whole object gets a warning, and its keys need none."""
        return False

    def unread_keys(self, path: str = "") -> Iterator[UnreadKey]:
        """Its own, and then those of the objects in it."""
        if self.is_left_out:
            return
        sent = self.sent
        own = self.own_keys(sent)
        for name, value in sent.items():
            if name not in own and name not in self.harmless and value is not None:
                yield UnreadKey(path, name, value, self)
        for name, value in vars(self).items():
            if isinstance(value, Fields):
                yield from value.unread_keys(f"{path}{name}.")
            elif isinstance(value, list) and value and type(value[0]) is not int:
                for index, each in enumerate(value):
                    if isinstance(each, Fields):
                        yield from each.unread_keys(f"{path}{name}[{index}].")


class TypedFields(Fields):
    """Any of several kinds of object, which may use the same key differently."""

    members: ClassVar[Mapping[str, tuple[str, ...]]]
    """The keys that each type has. An object of another type is left out."""

    type: str

    @classmethod
    def own_keys(cls, sent: Json) -> Set[str]:
        kind = sent.get("type") or cls.model_fields["type"].default
        return {"type", *cls.members.get(str(kind), ())}

    @property
    def is_left_out(self) -> bool:
        return self.type not in self.members


@cache
def declared_keys(schema: type[Fields]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in schema.model_fields.items())
