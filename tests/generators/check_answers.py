#!/usr/bin/env python3
"""Give tests/text/constraint_test.cpp schemas, and check the random answers that it finds for them.

    check_answers.py write|check FILE

The schemas are those that Pydantic and OpenAI's SDK emit for the models below, and random ones: 100, or as many as
CHAKU_RANDOM_SCHEMAS says.
"""

import argparse
import datetime
import enum
import ipaddress
import json
import os
import random
import sys
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
from openai.lib._pydantic import to_strict_json_schema
from pydantic import UUID4, BaseModel, Field, ValidationError


class Colour(enum.Enum):
    RED = "red"
    ROSE = 'rosé "pale"'


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    colour: Colour = Field(description="of the coat")


class Owner(BaseModel):
    name: str = Field(min_length=2, max_length=12, pattern=r"^[A-Z]\w+( \w+)*$")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=1, max_length=3)
    score: float = Field(gt=0, lt=1)
    debt: int = Field(lt=-17, multiple_of=5)
    note: str | None = Field(default=None, max_length=5)
    place: tuple[float, bool]


class Tree(BaseModel):
    value: Literal[1, 12, "x", None]
    children: list["Tree"] = Field(max_length=2)


class Record(BaseModel):
    counts: dict[str, int] = Field(min_length=2, max_length=3)
    anything: Any


class Formats(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    clock: datetime.time
    span: datetime.timedelta
    key: uuid.UUID
    random_key: UUID4
    old_address: ipaddress.IPv4Address
    new_address: ipaddress.IPv6Address
    email: str = Field(json_schema_extra={"format": "email"})
    host: str = Field(json_schema_extra={"format": "hostname"})
    link: str = Field(json_schema_extra={"format": "uri"}, max_length=40)


MODELS: dict[str, type[BaseModel]] = {model.__name__: model for model in (Owner, Tree, Record, Formats)}
VALUES = [None, True, 0, 1, 1.0, -2.5, 12, "", "a", "ab", "é\n", [], [1], ["a", 1], {}, {"a": 1}, {"b": [], "a": "a"}]
BOUNDS = [-100, -1.5, 0, 0.1, 1e-7, 1, 9, 10, 255, 2**53 + 1, 1e18, 1e20]
SETS = ["a", "é", ".", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", "[a-c]", r"[^a\d]", r"[^\W_]", r"[\s\S]", r"\n", '"']


def random_pattern(bits: random.Random, depth: int = 0) -> str:
    parts = []
    for _ in range(bits.randint(1, 2)):
        is_group = depth == 0 and bits.random() < 0.3
        atom = f"({random_pattern(bits, 1)}|{random_pattern(bits, 1)})" if is_group else bits.choice(SETS)
        parts.append(atom + bits.choice(["", "", "?", "{2}", "{0,2}"] + ([] if is_group else ["*", "+", "{2,}"])))
    return "^" * (bits.random() < 0.6 - depth / 2) + "".join(parts) + "$" * (bits.random() < 0.6 - depth / 2)


def random_schema(bits: random.Random, depth: int = 0, may_refer: bool = False) -> Any:
    """A `$ref` stands only within an item or a property, so that it cannot go in a circle."""
    if depth > 2 or (depth > 0 and bits.random() < 0.1):
        return bits.choice([True, False, {"type": "null"}, {"$ref": "#"} if may_refer else {}])

    def part() -> Any:
        return random_schema(bits, depth + 1, True)

    def branches() -> list[Any]:
        return [random_schema(bits, depth + 1, may_refer) for _ in range(2)]

    def counts(*names: str) -> dict[str, int]:
        return {name: bits.randint(0, 2) + 2 * name.startswith("max") for name in names}

    kind = bits.choice(["integer", "number", "string", "array", "object"])
    keywords: dict[str, Any]
    if kind == "string":
        keywords = counts("minLength", "maxLength") | {"pattern": random_pattern(bits)}
    elif kind == "array":
        keywords = counts("minItems", "maxItems") | {"items": part(), "prefixItems": [part(), part()]}
    elif kind == "object":
        keywords = counts("minProperties", "maxProperties") | {"required": bits.sample(["a", "b", "c"], 1)}
        keywords |= {"properties": {name: part() for name in ("b", "a", "ab")}, "additionalProperties": part()}
    else:
        keywords = {name: bits.choice(BOUNDS[:6]) for name in ("minimum", "exclusiveMinimum")}
        keywords |= {name: bits.choice(BOUNDS[3:]) for name in ("maximum", "exclusiveMaximum")}
        keywords |= {"multipleOf": bits.choice([2, 3, 70])}
    schema = {name: value for name, value in keywords.items() if bits.random() < 0.6}
    if bits.random() < 0.8:
        schema["type"] = kind
    if bits.random() < 0.1:
        schema["enum"] = bits.sample(VALUES, 8)
    if bits.random() < 0.3:
        schema[bits.choice(["anyOf", "anyOf", "allOf", "oneOf"])] = branches()
    return schema


def cases(count: int) -> list[dict[str, Any]]:
    """A schema is text, which keeps the order of its keys."""
    bits = random.Random(1)
    emitted = [
        {"model": name, "schema": json.dumps(schema), "count": 3}
        for name, model in MODELS.items()
        for schema in (model.model_json_schema(), to_strict_json_schema(model))
    ]
    return emitted + [{"schema": json.dumps(random_schema(bits)), "count": 2} for _ in range(count)]


def problems_of(case: dict[str, Any]) -> list[str]:
    validator_type = jsonschema.Draft202012Validator
    validator = validator_type(json.loads(case["schema"]), format_checker=validator_type.FORMAT_CHECKER)
    model = MODELS.get(case.get("model") or "")
    problems = ["no answer was finished"] if model and "answers" not in case else []
    for answer in case.get("answers", []):
        problems += [f"{answer!r}: {error.message}" for error in validator.iter_errors(json.loads(answer))]
        try:
            if model:
                model.model_validate_json(answer)
        except ValidationError as error:
            problems.append(f"{answer!r}: {error}")
    return [f"{case['schema']}: {problem}" for problem in problems]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["write", "check"])
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "write":
        arguments.file.write_text(json.dumps(cases(int(os.environ.get("CHAKU_RANDOM_SCHEMAS", "100")))))
        return
    answered = json.loads(arguments.file.read_text())
    problems = [problem for case in answered for problem in problems_of(case)]
    answers = sum(len(case.get("answers", [])) for case in answered)
    print(*problems, f"checked {answers} answers to {len(answered)} schemas", sep="\n")
    sys.exit(1 if problems or answers < len(answered) else 0)


if __name__ == "__main__":
    main()
