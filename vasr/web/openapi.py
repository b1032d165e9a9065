"""The OpenAPI description of the API. A test holds it against the routes and their responses."""

from typing import Any

from vasr.core.version import __version__
from vasr.web import request_bodies
from vasr.web.request_bodies import LIMITS, MAX_ITEMS, Field
from vasr.web.schemas import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    STRING,
    Schema,
    make_array,
    make_map,
    make_nullable,
    make_object,
    make_reference,
)
from vasr.web.worker import PARTIAL_HEADER

ERROR_DESCRIPTIONS = {
    400: "The request is invalid.",
    401: "The token is missing or wrong.",
    403: "The request is cross-site, or its Host header is not allowed.",
    404: "No image has this id or name.",
    413: "The body is too large.",
    503: "The gallery is still loading.",
}
ID = STRING | {"description": "The hash of the image's bytes."}
EXAMPLE = make_object(dict.fromkeys("abc", ID))
IMAGE_PROPERTIES = {"id": ID, "image": STRING | {"description": "The file name."}, "labels": make_map(STRING)}
PROBABILITY = make_nullable(NUMBER, "Among the candidates, if the reasoner is calibrated.")
ERROR_PROPERTIES = {"error": STRING, "term": STRING | {"description": "The id or name that was not found."}}


def _describe_body(fields: dict[str, Field], *required: str) -> Schema:
    properties = {key: field.schema | {"description": f"Must be {field.expected}."} for key, field in fields.items()}
    schema = make_object(properties, properties.keys() - set(required))
    return schema | {"oneOf": [{"required": ["a", "b"]}, {"required": ["change"]}]} if "change" in fields else schema


SCHEMAS = {
    "Query": _describe_body(request_bodies.SOLVE_FIELDS, "c"),
    "Feedback": _describe_body(request_bodies.FEEDBACK_FIELDS, "c", "answer", "correct"),
    "Batch": _describe_body(request_bodies.BATCH_FIELDS, "queries"),
    "Matrix": _describe_body(request_bodies.MATRIX_FIELDS, "panels"),
    "Error": make_object(ERROR_PROPERTIES, ["term"]),
    "Health": make_object({"status": STRING | {"enum": ["ok", "loading"]}}),
    "LoadingStatus": make_object({
        "ready": BOOLEAN | {"const": False},
        "progress": make_object(
            {"task": STRING, "done": INTEGER, "total": make_nullable(INTEGER, "Null if unknown."), "unit": STRING}
        ),
    }),
    "ReadyStatus": make_object({
        "ready": BOOLEAN | {"const": True},
        "photos": INTEGER,
        "pending_photos": INTEGER | {"description": "The files that are not embedded yet, and so not in the answers."},
        "version": INTEGER | {"description": "Changes whenever the gallery does."},
        "is_updating": BOOLEAN,
        "backbone": STRING,
        "reads_text": BOOLEAN,
        "reasoners": make_array(STRING) | {"description": "The first is the default."},
        "descriptions": make_map(STRING) | {"description": "One line for each reasoner."},
        "columns": make_array(STRING) | {"description": "Those that `where` can filter by."},
        "example": make_nullable(EXAMPLE, "A query to start from."),
        "accepts_feedback": BOOLEAN,
        "max_upload_bytes": INTEGER,
        "limits": make_object(dict.fromkeys(LIMITS, INTEGER)),
    }),
    "Images": make_object({"total": INTEGER, "images": make_array(make_object(IMAGE_PROPERTIES))}),
    "Changes": make_object(
        {"changes": make_array(make_object({"facet": STRING, "from": STRING, "to": STRING, "example": EXAMPLE}))}
    ),
    "Answer": make_object(IMAGE_PROPERTIES | {
        "score": NUMBER,
        "probability": PROBABILITY,
        "match": make_nullable(NUMBER, "The calibrated probability that the answer is right."),
        "correct": make_nullable(BOOLEAN, "The verdict in the feedback table."),
        "explanation": make_nullable(STRING, "`changed` and `kept` as a sentence."),
        "changed": make_map(make_array(STRING, 2)) | {"description": "For each facet, C's word and the answer's."},
        "kept": make_map(STRING),
    }),
    "Solution": make_object({
        "reasoner": STRING,
        "backbone": STRING,
        "ranking": make_array(make_reference("Answer")),
        "explanation": make_nullable(STRING, "Of the best answer."),
        "has_match": make_nullable(BOOLEAN, "Whether the best answer is probably right."),
    }),
    "BatchResults": make_object({
        "results": make_array(
            {"oneOf": [make_reference("Solution"), make_object(ERROR_PROPERTIES | {"status": INTEGER}, ["term"])]}
        )
    }),
    "MatrixSolution": make_object({
        "reasoner": STRING,
        "ranking": make_array(make_object({"index": INTEGER, "id": ID, "score": NUMBER, "probability": PROBABILITY})),
        "rules": make_array(STRING),
        "picture": ID | {"description": "The id of a drawing of the objects, the rules and the answer."},
    }),
}  # fmt: skip


def _describe_json(schema: Schema | str) -> dict[str, Any]:
    return {"application/json": {"schema": make_reference(schema) if isinstance(schema, str) else schema}}


def _describe_parameter(name: str, schema: Schema, description: str, location: str = "query") -> dict[str, Any]:
    return {"name": name, "in": location, "required": location == "path", "description": description, "schema": schema}


def _describe_operation(
    operation_id: str, summary: str, content: dict[str, Any], *statuses: int, **fields: Any
) -> dict[str, Any]:
    responses = {"200": {"description": "Success.", "content": content}} | {
        str(status): {"description": ERROR_DESCRIPTIONS[status], "content": _describe_json("Error")}
        for status in sorted({*statuses, 401, 403})
    }
    return {"operationId": operation_id, "summary": summary, "responses": responses} | fields


def _describe_get(operation_id: str, summary: str, result: Schema | str, *statuses: int, **fields: Any) -> Any:
    return {"get": _describe_operation(operation_id, summary, _describe_json(result), *statuses, **fields)}


def _describe_post(operation_id: str, summary: str, body: str | None, result: Schema | str) -> dict[str, Any]:
    """`body` names a schema, or is None for the bytes of a file."""
    request_body = {"required": True, "content": _describe_json(body) if body else {"application/octet-stream": {}}}
    statuses = (400, 404, 413, 503) if body else (400, 413, 503)
    return {
        "post": _describe_operation(operation_id, summary, _describe_json(result), *statuses, requestBody=request_body)
    }


def build_description() -> dict[str, Any]:
    """Return the OpenAPI document."""
    health = {"content": _describe_json("Health")}
    health_responses = {"200": health | {"description": "Ready."}, "503": health | {"description": "Not ready."}}
    status = {"oneOf": [make_reference("LoadingStatus"), make_reference("ReadyStatus")]}
    list_parameters = [
        _describe_parameter("q", STRING, "Words, or a file name."),
        _describe_parameter("name", STRING, "Part of a file name."),
        _describe_parameter("offset", INTEGER | {"minimum": 0}, "The number of images to skip."),
        _describe_parameter("limit", INTEGER | {"minimum": 1, "maximum": MAX_ITEMS}, "The page size."),
    ]
    image_parameters = [
        _describe_parameter("image_id", STRING, "An id, or a file name of the gallery.", "path"),
        _describe_parameter("size", STRING | {"enum": ["small", "large"]}, "Up to 256 or 1,200 pixels a side."),
    ]
    get_image = _describe_operation(
        "get_image", "An image without metadata", {"image/jpeg": {}}, 400, 404, 503, parameters=image_parameters
    )
    paths = {
        "/api/health": _describe_get("get_health", "Readiness", "Health", security=[], responses=health_responses),
        "/api/status": _describe_get("get_status", "The gallery, the reasoners and the limits", status),
        "/api/openapi.json": _describe_get("get_description", "This document", {"type": "object"}),
        "/api/images": _describe_get("list_images", "List or search", "Images", 400, 503, parameters=list_parameters),
        "/images/{image_id}": {"get": get_image},
        "/api/changes": _describe_get("list_changes", "The changes that the gallery can show", "Changes", 503),
        "/api/uploads": _describe_post("upload_image", "Hold an image in memory", None, make_object({"id": ID})),
        "/api/solve": _describe_post("solve_analogy", "Answer one query", "Query", "Solution"),
        "/api/batch": _describe_post("solve_batch", "Answer each query, or give its error", "Batch", "BatchResults"),
        "/api/feedback": _describe_post("add_feedback", "Mark an answer", "Feedback", make_object({"saved": BOOLEAN})),
        "/api/matrix": _describe_post("solve_matrix", "Solve a matrix from images", "Matrix", "MatrixSolution"),
    }
    partial = _describe_parameter(
        PARTIAL_HEADER, STRING | {"enum": ["true"]}, "Accept answers from the images embedded so far.", "header"
    )
    for path in ("status", "images", "changes", "uploads", "solve", "batch", "feedback", "matrix"):
        for operation in paths[f"/api/{path}"].values():
            operation.setdefault("parameters", []).append(partial)
    return {
        "openapi": "3.1.0",
        "info": {"title": "vasr", "version": __version__},
        "servers": [{"url": ".."}],  # relative to this document, so that it holds under any path prefix
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
