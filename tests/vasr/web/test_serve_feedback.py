"""Feedback in the API of `vasr serve`."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pandas as pd
import pytest

import vasr
from embeddings.runtime.hashing import compute_digest


@pytest.fixture(scope="module")
def directory(photo_dataset):
    return photo_dataset / "images/cat"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return tmp_path_factory.mktemp("feedback") / "feedback.csv"


@pytest.fixture(scope="module")
def url(directory, table, options):
    with vasr.serve(directory, feedback=table, port=0, block=False, **options) as server:
        yield server.wait_until_ready().url


def post_request(url, body, **headers):
    """Return the status and the JSON of the response."""
    try:
        response = urlopen(Request(url, body if isinstance(body, bytes) else json.dumps(body).encode(), headers))
    except HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def test_feedback_needs_token_origin_and_valid_body(url, table):
    before = table.exists() and table.read_bytes()
    body = {"a": "text:a", "b": "text:b", "c": "text:c", "answer": "text:d", "correct": True}
    assert post_request(url.partition("token/")[0] + "api/feedback", body)[0] == 401
    assert post_request(url + "api/feedback", body, Origin="http://other.invalid")[0] == 403
    for changes, status in [({"correct": "no"}, 400), ({"change": "red"}, 400), ({"answer": str(table)}, 404)]:
        assert post_request(url + "api/feedback", body | changes)[0] == status
    assert (table.exists() and table.read_bytes()) == before


def test_feedback_on_an_upload_stores_only_its_id(url, table, photo_dataset, options):
    data = next(photo_dataset.glob("images/coffee/plain/*.jpg")).read_bytes()
    question = {"c": post_request(url + "api/uploads", data)[1]["id"], "change": "blue"}
    answer = post_request(url + "api/solve", question)[1]["ranking"][-1]["id"]
    assert post_request(url + "api/feedback", question | {"answer": answer, "correct": True})[0] == 200
    solution = post_request(url + "api/solve", question)[1]
    assert (solution["ranking"][0]["id"], solution["has_match"]) == (answer, True)
    assert pd.read_csv(table).C_img.iloc[-1] == f"image-{question['c']}"
    assert not any(compute_digest(data) in path.read_bytes() for path in options["cache"].rglob("*") if path.is_file())
