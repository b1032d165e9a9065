"""The page's files and the JSON API, as a Flask application."""

import functools
from typing import Any

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from embeddings.images.decode import ImageDecodeError
from embeddings.images.preview import encode_preview
from embeddings.runtime.errors import UserError
from vasr.web import request_bodies, uploads
from vasr.web.access_control import HEALTH_PATH
from vasr.web.gallery_description import ChangeList, describe_reasoner, list_columns
from vasr.web.gallery_service import ImageNotFoundError
from vasr.web.matrix_api import solve_uploaded_matrix
from vasr.web.openapi import build_description
from vasr.web.request_bodies import MAX_ITEMS, parse_fields, parse_integer, parse_question, read_json_body
from vasr.web.worker import Worker

PREVIEW_SIZES = {"small": 256, "large": 1200}  # the longer side, in pixels
MAX_CACHED_PREVIEWS = 1000  # of the small size
PAGE_SIZE = 60
MAX_JSON_BYTES = 1 << 20


def create_app(worker: Worker) -> Flask:
    app = Flask(__name__, static_folder="page", static_url_path="/page", template_folder=".")
    app.config["MAX_CONTENT_LENGTH"] = MAX_JSON_BYTES
    app.url_map.merge_slashes = False  # its redirect would lose a proxy's path prefix
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.register_error_handler(UserError, _describe_error)
    app.register_error_handler(HTTPException, _describe_error)
    _add_status_routes(app, worker)
    _add_image_routes(app, worker)
    _add_query_routes(app, worker)
    return app


def _describe_error(error: Exception) -> tuple[dict[str, Any], int]:
    """Return the JSON body and the status of an `HTTPException` or a `UserError`."""
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 500
    if isinstance(error, ImageNotFoundError):
        return {"error": str(error), "term": error.term}, 404
    return {"error": str(error)}, 400


def _add_status_routes(app: Flask, worker: Worker) -> None:
    change_list = ChangeList()

    @app.get("/")
    def get_page() -> Response:
        return app.send_static_file("serve.html")

    @app.get(HEALTH_PATH)
    def get_health() -> tuple[dict[str, str], int]:
        return ({"status": "ok"}, 200) if worker.is_ready else ({"status": "loading"}, 503)

    @app.get("/api/status")
    def get_status() -> dict[str, Any]:
        if not worker.can_answer_request:
            return {"ready": False, "progress": worker.get_progress()}
        service = worker.service
        return {
            "ready": True,
            **service.get_status(),
            "descriptions": {name: describe_reasoner(solver) for name, solver in service.solvers.items()},
            "columns": list_columns(service.gallery),
            "max_upload_bytes": uploads.MAX_BYTES,
            "limits": request_bodies.LIMITS,
        }

    @app.get("/api/changes")
    def list_changes() -> dict[str, Any]:
        return {"changes": change_list.get_changes(worker.service.gallery)}

    @app.get("/api/openapi.json")
    def get_description() -> dict[str, Any]:
        return build_description()


def _add_image_routes(app: Flask, worker: Worker) -> None:
    @app.get("/api/images")
    def list_images() -> dict[str, Any]:
        offset = parse_integer("offset", request.args.get("offset", "0"), 0, 10**9)
        limit = parse_integer("limit", request.args.get("limit", PAGE_SIZE), 1, MAX_ITEMS)
        return worker.service.list_images(request.args.get("q", ""), offset, limit, request.args.get("name", ""))

    def encode_jpeg(term: str, side: int) -> bytes:
        """Re-encode an image, which strips metadata such as its GPS position."""
        try:
            return encode_preview(worker.service.read_image(term), side)
        except ImageDecodeError as error:
            raise ImageNotFoundError(f"Cannot show the image {term}: {error}.", term) from error

    encode_cached_jpeg = functools.lru_cache(MAX_CACHED_PREVIEWS)(encode_jpeg)

    @app.get("/images/<path:image_id>")
    def get_image(image_id: str) -> Response:
        size = request.args.get("size", "small")
        if size not in PREVIEW_SIZES:
            abort(400, f"size must be {' or '.join(PREVIEW_SIZES)}, got {size!r:.40}.")
        image = worker.service.find_image(image_id)
        # A name may stand for other bytes later, so it is never cached. Nor is a deleted image served from the cache.
        is_id = image.digest.hex() == image_id if image else image_id in worker.service.uploads.files
        data = (encode_cached_jpeg if is_id and size == "small" else encode_jpeg)(image_id, PREVIEW_SIZES[size])
        cache_control = "private, max-age=86400" if is_id else "private, no-cache"
        return Response(data, mimetype="image/jpeg", headers={"Cache-Control": cache_control})

    @app.post("/api/uploads")
    def upload_image() -> dict[str, str]:
        request.max_content_length = uploads.MAX_BYTES
        return {"id": worker.service.uploads.add_image(request.get_data())}


def _add_query_routes(app: Flask, worker: Worker) -> None:
    @app.post("/api/solve")
    def solve_analogy() -> dict[str, Any]:
        return worker.service.solve(**parse_question(read_json_body(), request_bodies.SOLVE_FIELDS))

    @app.post("/api/batch")
    def solve_batch() -> dict[str, Any]:
        service, results = worker.service, []
        for query in parse_fields(read_json_body(), request_bodies.BATCH_FIELDS, "queries")["queries"]:
            try:
                results.append(service.solve(**parse_question(query, request_bodies.SOLVE_FIELDS)))
            except (UserError, HTTPException) as error:
                body, status = _describe_error(error)
                results.append(body | {"status": status})
        return {"results": results}

    @app.post("/api/feedback")
    def add_feedback() -> dict[str, bool]:
        keywords = parse_question(read_json_body(), request_bodies.FEEDBACK_FIELDS, "answer", "correct")
        worker.service.add_feedback(**keywords)
        return {"saved": True}

    @app.post("/api/matrix")
    def solve_matrix() -> dict[str, Any]:
        keywords = parse_fields(read_json_body(), request_bodies.MATRIX_FIELDS, "panels")
        return solve_uploaded_matrix(worker.service, **keywords)
