"""Constructors of JSON Schemas, for the OpenAPI description."""

from collections.abc import Collection
from typing import Any

Schema = dict[str, Any]

STRING, INTEGER, NUMBER, BOOLEAN = ({"type": name} for name in ("string", "integer", "number", "boolean"))


def make_array(items: Schema, max_count: int | None = None) -> Schema:
    return {"type": "array", "items": items} | ({} if max_count is None else {"maxItems": max_count})


def make_map(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def make_object(properties: dict[str, Schema], optional: Collection[str] = ()) -> Schema:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def make_nullable(schema: Schema, description: str) -> Schema:
    return {"anyOf": [schema, {"type": "null"}], "description": description}


def make_reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
