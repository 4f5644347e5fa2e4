#!/usr/bin/env python3
"""Give tests/grammar/schema_property_test.cpp schemas and values, and check the random answers that it finds.

    check_answers.py write|check FILE

The schemas are those of emitted_schemas.py, and random ones: 100, or as many as CHAKU_RANDOM_SCHEMAS says. The
`jsonschema` package says which values and answers are valid.
"""

import argparse
import json
import os
import random
import sys
from fractions import Fraction
from pathlib import Path
from typing import Any

import jsonschema
import rfc3339_validator  # noqa: F401 (without these two, jsonschema takes any string for a date-time or a uri)
import rfc3986_validator  # noqa: F401
from emitted_schemas import READERS, emitted_schemas
from pydantic import ValidationError

VALUES = [None, True, 0, 1, 1.0, -2.5, 12, "", "a", "ab", "\n€", [], [1], ["a", 1], {}, {"a": 1}, {"b": [], "a": "a"}]
BOUNDS = [-100, -1.5, 0, 0.1, 1e-7, 1, 9, 10, 255, 2**53 + 1, 1e18, 1e20]
NUMBERS = [*BOUNDS, -0.0, 0.5, 2, 3, 6, 7.5, 70, 140, 2**53, 10**30, 1.5e300, -1e-300]
KEYS = ["a", "b", "c", "ab", "", "€/"]
# ECMA-262 and Python agree on these characters, but for a line feed at the end.
LETTERS = 'aabc7_ \n"€😀'
SETS = ["a", "€", ".", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", "[a-c]", r"[^a\d]", r"[^\W_]", r"[\s\S]", r"\n", '"']


def random_pattern(bits: random.Random, depth: int = 0) -> str:
    parts = []
    for _ in range(bits.randint(1, 2)):
        is_group = depth == 0 and bits.random() < 0.3
        atom = f"({random_pattern(bits, 1)}|{random_pattern(bits, 1)})" if is_group else bits.choice(SETS)
        parts.append(
            bits.choice([""] * 15 + [r"\b"])
            + atom
            + bits.choice(["", "", "?", "{2}", "{0,2}"] + ([] if is_group else ["*", "+", "{2,}"]))
        )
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
        if bits.random() < 0.4:
            keywords = counts("minItems") | {"uniqueItems": True, "items": part()}
    elif kind == "object":
        keywords = counts("minProperties", "maxProperties") | {"required": bits.sample(["a", "b", "c"], 1)}
        keywords |= {"properties": {name: part() for name in ("b", "a", "ab")}, "additionalProperties": part()}
        rare = {
            "patternProperties": {random_pattern(bits): part(), "^a": part()},
            "propertyNames": bits.choice(
                [{"enum": KEYS[:4]}, {"pattern": "^[a-c]$"}, {"maxLength": 1}, {"not": {"const": "c"}}]
            ),
            "dependentRequired": {"a": ["b"]},
            "dependentSchemas": {"b": branches()[0]},
        }
        keywords |= {name: value for name, value in rare.items() if bits.random() < 0.3}
    else:
        keywords = {name: bits.choice(BOUNDS[:6]) for name in ("minimum", "exclusiveMinimum")}
        keywords |= {name: bits.choice(BOUNDS[3:]) for name in ("maximum", "exclusiveMaximum")}
        keywords |= {"multipleOf": bits.choice([2, 3, 70, 0.5, 0.1])}
    schema = {name: value for name, value in keywords.items() if bits.random() < 0.6}
    if bits.random() < 0.8:
        schema["type"] = kind
    if bits.random() < 0.1:
        schema["enum"] = bits.sample(VALUES, 8)
    if bits.random() < 0.3:
        schema[bits.choice(["anyOf", "anyOf", "allOf", "oneOf"])] = branches()
    if bits.random() < 0.1:
        schema["not"] = branches()[0]
    if bits.random() < 0.05:
        schema |= dict(zip(("if", "then", "else"), branches() + branches(), strict=False))
    return schema


def random_value(bits: random.Random, schema: Any, depth: int = 0) -> Any:
    """It follows the schema only loosely, so that some values are valid and some are not."""
    schema = schema if isinstance(schema, dict) else {}
    kind = schema.get("type") or bits.choice(["number", "string", "array", "object", None])
    if kind in ("integer", "number"):
        return bits.choice(NUMBERS)
    if kind == "string":
        return "".join(bits.choices(LETTERS, k=bits.randint(0, 4))).rstrip("\n")
    if kind == "array" and depth < 3:
        parts = schema.get("prefixItems", []) + [schema.get("items")] * 3
        return [random_value(bits, part, depth + 1) for part in parts[: bits.randint(0, 3)]]
    if kind == "object" and depth < 3:
        named, other = schema.get("properties", {}), schema.get("additionalProperties")
        return {
            key: random_value(bits, named.get(key, other), depth + 1) for key in bits.sample(KEYS, bits.randint(0, 3))
        }
    return bits.choice(VALUES)


def mutated(bits: random.Random, value: Any) -> Any:
    """The value with one part changed, repeated or left out."""
    if isinstance(value, dict) and value:
        key = bits.choice(list(value))
        rest = {name: part for name, part in value.items() if name != key}
        return bits.choice([rest, value | {"other": value[key]}, *[rest | {key: mutated(bits, value[key])}] * 4])
    if isinstance(value, list) and value:
        return bits.choice([value[1:], [*value, value[0]], [mutated(bits, value[0]), *value[1:]]])
    return bits.choice([None, True, 0.25, -1, 4, [], {}])


def respelled(bits: random.Random, value: Any) -> str:
    """JSON with its keys shuffled, and its numbers, escapes and white space in any of their spellings."""
    gap = bits.choice(["", " ", "\r\n\t"])
    if isinstance(value, dict):
        items = [f"{respelled(bits, key)}{gap}:{gap}{respelled(bits, part)}" for key, part in value.items()]
        return "{" + f",{gap}".join(bits.sample(items, len(items))) + gap + "}"
    if isinstance(value, list):
        return "[" + gap + f",{gap}".join(respelled(bits, part) for part in value) + "]"
    if isinstance(value, str):
        escaped = "".join(f"\\u{ord(letter):04X}" if letter < "\uffff" else letter for letter in value)
        return bits.choice(
            [json.dumps(value), json.dumps(value, ensure_ascii=False).replace("/", "\\/"), f'"{escaped}"']
        )
    if type(value) is int and 0 < abs(value) < 10**20:
        return bits.choice([f"{value}", f"{value}.0", f"{value}0E-1", f"{value}e+00"])
    return json.dumps(value)


def exactly(text: str) -> Any:
    """As doubles, 0.3 would be no multiple of 0.1."""

    def number(spelling: str) -> Fraction | int:
        value = Fraction(spelling)
        return int(value) if value.denominator == 1 else value

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        assert len(dict(pairs)) == len(pairs), f"a key comes twice in {text}"
        return dict(pairs)

    return json.loads(text, parse_float=number, object_pairs_hook=members)


def validator_of(schema: str) -> Any:
    parsed = exactly(schema)
    kind = jsonschema.validators.validator_for(parsed)
    return kind(parsed, format_checker=kind.FORMAT_CHECKER)


def case_of(bits: random.Random, schema: Any, values: list[Any], is_emitted: bool) -> dict[str, Any]:
    """A schema is text, which keeps the order of its keys."""
    case: dict[str, Any] = {"schema": json.dumps(schema), "is_emitted": is_emitted, "valid": [], "invalid": []}
    validator = validator_of(case["schema"])
    for text in (respelled(bits, value) for value in values):
        case["valid" if validator.is_valid(exactly(text)) else "invalid"].append(text)
    return case


def cases(count: int) -> list[dict[str, Any]]:
    bits = random.Random(1)
    made = []
    for schema, values in emitted_schemas():
        assert not case_of(bits, schema, values, True)["invalid"], schema
        made.append(case_of(bits, schema, values * 3 + [mutated(bits, value) for value in (values * 30)[:30]], True))
    for schema in (random_schema(bits) for _ in range(count)):
        made.append(case_of(bits, schema, [random_value(bits, schema) for _ in range(30)], False))
    return made


def problems_of(case: dict[str, Any]) -> list[str]:
    validator = validator_of(case["schema"])
    problems = ["no answer was finished"] if case["is_emitted"] and "answers" not in case else []
    for answer in case.get("answers", {}).values():
        problems += [f"{answer!r}: {error.message}" for error in validator.iter_errors(exactly(answer))]
    if case["is_emitted"] and "strict" in case.get("answers", {}):
        try:
            if model := READERS.get(json.loads(case["schema"]).get("title")):
                model.model_validate_json(case["answers"]["strict"])
        except ValidationError as error:
            problems.append(str(error))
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
