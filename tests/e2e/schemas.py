"""Schemas whose every keyword is enforced, each with values that a model must be able to write."""

import datetime
import decimal
import enum
import ipaddress
import uuid
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    UUID4,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    StringConstraints,
    TypeAdapter,
)

SCHEMAS = {}
EXAMPLES = {}
# The Python type of each schema that pydantic wrote.
ADAPTERS = {}


def case(name, schema, *examples):
    SCHEMAS[name], EXAMPLES[name] = schema, examples


def typed(name, kind, *examples):
    ADAPTERS[name] = TypeAdapter(kind)
    case(name, ADAPTERS[name].json_schema(), *examples)


def zod(name, schema, *examples, draft="https://json-schema.org/draft/2020-12/schema"):
    case("zod-" + name, {"$schema": draft} | schema, *examples)


def strict(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def text(**keywords):
    return {"type": "string"} | keywords


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"
    BLUE = "blü"


class Person(BaseModel):
    name: str = Field(min_length=1, max_length=12, description="In full")
    age: int = Field(ge=0, lt=130)
    nickname: str | None = None
    colour: Colour = Field(Colour.RED, description="A reference with siblings")


class Team(BaseModel):
    model_config = ConfigDict(extra="forbid")
    lead: Person
    members: list[Person] = Field(max_length=2)


class Tree(BaseModel):
    value: int
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    good: bool


class Sum(BaseModel):
    left: "Sum | Product | int"
    op: Literal["+"]


class Product(BaseModel):
    left: "Sum | Product | int"
    op: Literal["*"]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str
    note: bool = False


class Awkward(BaseModel):
    quoted: int = Field(alias='a "b" \\ c\n')
    foreign: bool = Field(alias="größe/~😀")


class Point(NamedTuple):
    x: float
    y: float


ANN = {"name": "Ann", "age": 129}
ID = "123e4567-e89b-42d3-a456-426614174000"
Key = Annotated[str, StringConstraints(pattern=r"^x-[a-z]+$")]

typed("person", Person, ANN, ANN | {"colour": "blü"}, ANN | {"nickname": None, "colour": "red"})
typed("team", Team, {"lead": ANN, "members": [ANN, ANN]})
typed("tree", Tree, {"value": 1, "children": [{"value": -2}, {"value": 3, "children": []}]})
typed("pet", Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "puppy", "good": True})
typed("expression", Sum, {"left": {"left": {"left": 1, "op": "+"}, "op": "*"}, "op": "+"})
typed("open", Open, {"name": "a", "nam": 1, "notes": [None], "": {}})
typed("awkward-names", Awkward, {'a "b" \\ c\n': 1, "größe/~😀": True})
typed("named-tuple", Point, [1.5, -2e-07])
typed("tuple", tuple[int, str, bool], [1, "a", False])
typed("string", str, "", '"\\/\b\f\n\r\t\x00\x7f', "é€😀")
typed("anything", Any, None, [1, {"a": [2.5, "b"]}])
typed("union", int | list[str] | None, 3, ["a"], None)
typed("literals", Literal[1, "1", True, None, 2.5], 1, "1", True, None, 2.5)
typed("set", set[Colour], [], ["red", "blü", "green"])
typed("map", dict[str, list[int]], {}, {"a": [1], "b": []})
typed("map-by-enum", dict[Colour, int], {"green": 1}, {"red": 1, "blü": 2})
typed("map-by-pattern", dict[Key, bool], {"x-a": True, "x-bc": False})
typed("small-map", Annotated[dict[str, int], Field(min_length=1, max_length=2)], {"a": 1, "b": 2})
typed("date", datetime.date, "2024-02-29", "2000-02-29", "0001-12-31")
typed("time", datetime.time, "23:59:59Z", "01:02:03.25+05:30")
typed("date-time", AwareDatetime, "1999-04-30T00:00:00Z", "2026-01-31T12:00:00.123456-08:00")
typed("duration", datetime.timedelta, "P3D", "PT1H30M", "P1Y2M3DT4H5M6S", "P2W")
typed("uuid", uuid.UUID, ID)
typed("uuid4", UUID4, ID)
typed("ipv4", ipaddress.IPv4Address, "192.0.2.255")
typed("ipv6", ipaddress.IPv6Address, "::1", "2001:db8::8a2e:370:7334", "1:2:3:4:5:6:7:8")
typed("probability", Annotated[float, Field(gt=0, lt=1)], 0.5, 0.999, 1e-05)
typed("negative", Annotated[float, Field(ge=-273.15, le=-0.001)], -273.15, -1, -0.001)
typed("multiple", Annotated[int, Field(multiple_of=15, ge=-100)], -90, 0, 123456780)
typed("quarters", Annotated[float, Field(multiple_of=0.25, le=10)], 9.75, -0.5, 10)
typed("phone", Annotated[str, Field(pattern=r"^\+?\d{1,3}[- ]\d{4}$")], "+44 1234", "1-0000")
typed("slug", Annotated[str, Field(pattern=r"^[a-z]+(-[a-z]+)*$", max_length=9)], "ab-cd-efg")
typed("long-text", Annotated[str, Field(min_length=2, max_length=100_000)], "ab", "a" * 1100)
typed("long-list", Annotated[list[bool], Field(min_length=1, max_length=5000)], [True] * 600)
case("url", TypeAdapter(HttpUrl).json_schema(), "https://example.com:8080/a%20b?c=d#e")
case("decimal", TypeAdapter(decimal.Decimal).json_schema(), 1.5, "-12.50")

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
SAFE = 9007199254740991
EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
    r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
UUID = (
    "^([0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[1-8][0-9a-fA-F]{3}-[89abAB][0-9a-fA-F]{3}-[0-9a-fA-F]{12}"
    "|00000000-0000-0000-0000-000000000000)$"
)
INTEGER = {"type": "integer"}

zod("int", INTEGER | {"minimum": -SAFE, "maximum": SAFE}, SAFE, -SAFE, 0, 42)
zod("positive", INTEGER | {"exclusiveMinimum": 0, "maximum": SAFE}, 1, SAFE)
zod("email", text(format="email", pattern=EMAIL), "a.b+c@mail.example.org")
zod("uuid", text(format="uuid", pattern=UUID), ID)
zod("includes", text(allOf=[{"pattern": "^a.*"}, {"pattern": r"\"|\\"}]), 'ab"c', "a\\")
zod("record", {"propertyNames": text(maxLength=3), "additionalProperties": INTEGER}, {"abc": 1})
zod(
    "recursive", strict(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}), {"next": {"next": None}}
)
zod(
    "discriminated",
    {"oneOf": [strict(tag=text(const="a"), n=INTEGER), strict(tag=text(const="b"), s=text())]},
    {"tag": "b", "s": "x"},
)
zod(
    "intersection",
    {
        "allOf": [
            {"type": "object", "properties": {"a": {"minimum": 2}}, "required": ["a"]},
            {"type": "object", "properties": {"a": INTEGER, "b": text()}, "required": ["b"]},
        ]
    },
    {"a": 2, "b": ""},
)
zod("nullable", {"type": ["string", "null"], "maxLength": 3}, None, "abc", draft=DRAFT_7)
zod("optional", {"anyOf": [{"not": {}}, text(enum=["a", "b"])]}, "b", draft=DRAFT_7)
zod(
    "tuple-with-rest",
    {"type": "array", "minItems": 1, "items": [text()], "additionalItems": INTEGER},
    ["a"],
    ["a", 1, 2],
    draft=DRAFT_7,
)
zod(
    "reused",
    strict(a=text(format="hostname"), b={"$ref": "#/properties/a"}),
    {"a": "example.com", "b": "a-b"},
    draft=DRAFT_7,
)

case(
    "draft-4-bounds",
    {"$schema": "http://json-schema.org/draft-04/schema#"}
    | {"type": "number", "minimum": 1.5, "exclusiveMinimum": True, "maximum": 20},
    1.51,
    20,
    20.0,
)
case("any-object", {"type": "object"}, {}, {"a": {"b": [1]}})
case("big-enum", {"enum": [f"item {i * i}" for i in range(6000)]}, "item 0", "item 35988001")
case("constant", {"const": {"a": [1, None]}})
case("narrowed-enum", text(enum=["a", "bb", "Cc", 7], minLength=2, pattern="^[a-z]"), "bb")
case("required-only", {"type": "object", "required": ["id"]}, {"id": 1, "idea": 2})
case(
    "some-of-four",
    {"properties": dict.fromkeys("abcd", INTEGER), "minProperties": 2, "maxProperties": 3},
    {"a": 1, "d": 2},
    {"b": 1, "c": 2, "d": 3},
)
case(
    "one-or-the-other",
    {"type": "object", "properties": {"path": text(), "url": text(format="uri")}}
    | {"oneOf": [{"required": ["path"]}, {"required": ["url"]}]},
    {"path": "a"},
    {"url": "mailto:a@example.com"},
)
case(
    "anchor",
    {"items": {"$ref": "#bit"}, "$defs": {"bit": {"$anchor": "bit", "enum": [0, 1]}}},
    [0, 1, 1],
)
