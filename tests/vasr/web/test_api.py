"""The API as a developer uses it. Every response is validated against the server's own OpenAPI description."""

import io
import json
import re

import httpx
import pandas as pd
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from PIL import Image, ImageDraw

import vasr
from vasr.web import request_bodies
from vasr.web.api import create_app
from vasr.web.name_search import find_names

QUESTION = {"a": "cat/plain/0.jpg", "b": "cat/outline/0.jpg", "c": "coffee/plain/0.jpg"}
PREFIX = "/shop/vasr"


def validate_json(value, schema, description):
    Draft202012Validator(schema | {"components": description["components"]}).validate(value)


class PrefixProxy(httpx.HTTPTransport):
    """Forwards https://shop.test/PREFIX/PATH to the local server's /PATH, and rewrites Host, as nginx does."""

    def __init__(self, server):
        super().__init__()
        self.server_url = httpx.URL(server.url)

    def handle_request(self, request):
        path = request.url.raw_path.decode()
        assert path.startswith(f"{PREFIX}/")
        url = self.server_url.join(path.removeprefix(PREFIX))
        headers = dict(request.headers) | {"host": url.netloc.decode()}
        return super().handle_request(httpx.Request(request.method, url, headers=headers, content=request.read()))


@pytest.fixture(scope="module")
def table(photo_dataset, tmp_path_factory):
    """Three subjects, with a price and a column that is unrelated to the pixels."""
    frame = pd.read_csv(photo_dataset / "images/labels.csv").query("subject in ('cat', 'coffee', 'rocket')")
    frame = frame.assign(price=range(len(frame)), warehouse=["north", "south"] * (len(frame) // 2))
    frame.to_csv(path := tmp_path_factory.mktemp("shop") / "stock.csv", index=False)
    return path


@pytest.fixture(scope="module")
def server(table, photo_dataset, options):
    feedback, images = table.with_name("feedback.csv"), photo_dataset / "images"
    with vasr.serve(table, images=images, feedback=feedback, port=0, block=False, **options) as server:
        yield server.wait_until_ready()


@pytest.fixture(scope="module")
def description(server):
    return httpx.get(server.url + "api/openapi.json", trust_env=False).json()


@pytest.fixture(scope="module")
def client(server, description):
    def validate_response(response):
        response.read()
        path = re.sub("^/images/.*", "/images/{image_id}", response.url.path)
        operation = description["paths"][path][response.request.method.lower()]
        content = operation["responses"][str(response.status_code)]["content"][response.headers["content-type"]]
        if "schema" in content:
            validate_json(response.json(), content["schema"], description)

    return httpx.Client(
        base_url=httpx.URL(server.url).join("/"),
        headers={"Authorization": f"Bearer {server.token}"},
        event_hooks={"response": [validate_response]},
        trust_env=False,
        timeout=60,
    )


def post_query(client, **changes):
    return client.post("/api/solve", json=QUESTION | changes).raise_for_status().json()


def list_names(solution):
    return [answer["image"] for answer in solution["ranking"]]


def test_description_is_valid_and_matches_the_routes(server, description):
    validate(description)
    routes = {
        (re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule), method.lower(), rule.endpoint)
        for rule in create_app(server.worker).url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
        if rule.endpoint not in ("static", "get_page")
    }
    paths = description["paths"]
    assert routes == {(path, method, paths[path][method]["operationId"]) for path in paths for method in paths[path]}


@pytest.mark.parametrize(
    ("changes", "is_valid"),
    [
        ({"where": {"price": {"min": 5, "below": 90}, "subject": ["cat", "rocket"]}, "top": 2}, True),
        ({"where": {"price": ["..5", 70]}, "pairs": [["cat/plain/1.jpg", "cat/outline/1.jpg"]]}, True),
        ({"where": {"price": {"under": 5}}}, False),
        ({"change": "red"}, False),
        ({"exclude": "cat/plain/1.jpg"}, False),
        ({"facets": {str(index): ["a", "b"] for index in range(request_bodies.MAX_FACETS + 1)}}, False),
        ({"facets": {"size": list(map(str, range(request_bodies.MAX_FACET_WORDS + 1)))}}, False),
        ({"facets": {"size": ["a", "b" * (request_bodies.MAX_WORD_LENGTH + 1)]}}, False),
    ],
)
def test_description_accepts_the_queries_that_the_server_accepts(client, description, changes, is_valid):
    validator = Draft202012Validator(description["components"]["schemas"]["Query"])
    assert validator.is_valid(QUESTION | changes) == is_valid
    assert client.post("/api/solve", json=QUESTION | changes).status_code == (200 if is_valid else 400)


@pytest.mark.parametrize(
    "changes",
    [
        {"facets": {"size": ["only"]}},
        {"facets": {"size": ["a", "b"]}, "reasoner": "arithmetic"},
        {"facets": {"\ud800": ["\ud800", "b"]}},
        {"where": {"price": {"min": True}}},
        {"where": {"price": []}},
        {"where": {"date_taken": "2024"}},
        {"a": "\0\ud800"},
        {"candidates": [QUESTION["a"]], "exclude": [QUESTION["a"]]},
    ],
)
def test_unusual_query_is_answered_or_explained(client, changes):
    assert client.post("/api/solve", content=json.dumps(QUESTION | changes)).status_code in (200, 400, 404)


def test_status_describes_reasoners_columns_and_limits(client):
    status = client.get("/api/status").json()
    assert list(status["descriptions"]) == status["reasoners"]
    assert len(set(status["descriptions"].values())) == len(status["reasoners"])
    assert status["columns"][-3:] == ["price", "warehouse", "date_taken"]
    assert status["limits"]["batch_queries"] == request_bodies.MAX_BATCH_QUERIES


def test_only_the_health_check_needs_no_token(client, description):
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            response = client.request(method, path, headers={"Authorization": "Bearer wrong"})
            assert response.status_code == (200 if operation.get("security") == [] else 401), path
    assert client.get("/api/health", headers={"Host": "balancer.test"}).json() == {"status": "ok"}


def test_file_names_and_ids_are_interchangeable(client):
    ids = {
        role: client.get("/api/images", params={"q": name}).json()["images"][0]["id"] for role, name in QUESTION.items()
    }
    assert post_query(client, **ids) == post_query(client)
    by_name, by_id = (client.get(f"/images/{term}") for term in (QUESTION["a"], ids["a"]))
    assert by_name.content == by_id.content
    assert "no-cache" in by_name.headers["cache-control"]
    unlisted = "coins/plain/0.jpg"  # in the directory, but not in the table
    response = client.post("/api/solve", json=QUESTION | {"b": unlisted})
    assert (response.status_code, response.json()["term"]) == (404, unlisted)
    assert client.get(f"/images/{unlisted}").status_code == 404


def test_name_search_puts_the_exact_file_first(client):
    names = ["a/150178.jpg", "b/50178.jpg.png", "c/50178.JPG", "red.jpg", "Tu\u0308r.jpg"]
    assert find_names(names, "50178", names_only=False) == [2, 0, 1]
    assert find_names(names, "tür.jpg", names_only=False) == [4]
    assert (find_names(names, "red", names_only=False), find_names(names, "red", names_only=True)) == ([], [3])
    assert client.get("/api/images", params={"name": "rocket"}).json()["total"] == 60


def test_exclusions_filters_and_facets_apply_to_one_query(client):
    solution = post_query(client)
    first, second, *others = solution["ranking"]
    filtered = post_query(client, exclude=[first["id"], second["image"], "sold-out.jpg"], top=len(others))
    assert list_names(filtered) == [answer["image"] for answer in others]
    prices = [int(answer["labels"]["price"]) for answer in post_query(client, where={"price": "170..172"})["ranking"]]
    assert sorted(prices) == [170, 171, 172]
    with_facets = post_query(client, reasoner="facets", facets={"finish": ["matte", "glossy"]})
    assert with_facets["ranking"] != post_query(client, reasoner="facets")["ranking"]
    assert post_query(client) == solution


def test_batch_accounts_for_every_query(client):
    change = {"c": QUESTION["c"], "change": "blue", "top": 2}
    queries = [QUESTION, QUESTION | {"a": "gone.jpg"}, change, [], QUESTION | {"top": 0}]
    results = client.post("/api/batch", json={"queries": queries}).json()["results"]
    assert [result.get("status") for result in results] == [None, 404, None, 400, 400]
    assert [results[0], results[2]] == [post_query(client), client.post("/api/solve", json=change).json()]
    response = client.post("/api/batch", json={"queries": [QUESTION] * (request_bodies.MAX_BATCH_QUERIES + 1)})
    assert "up to 100 queries" in response.json()["error"]


def test_feedback_by_file_name_changes_the_answer(client):
    question = QUESTION | {"c": "rocket/plain/3.jpg"}
    answer = list_names(post_query(client, **question))[-1]
    assert client.post("/api/feedback", json=question | {"answer": answer, "correct": True}).json() == {"saved": True}
    assert list_names(post_query(client, **question))[0] == answer


def test_changes_are_visible_and_their_examples_show_them(client):
    labels = {image["id"]: image["labels"] for image in client.get("/api/images?limit=1000").json()["images"]}
    changes = client.get("/api/changes").json()["changes"]
    assert {change["facet"] for change in changes} & {"look", "price", "warehouse"} == {"look"}
    for change in changes:
        a, b, c = (labels[change["example"][role]] for role in "abc")
        assert len(set(change["example"].values())) == 3
        if change["facet"] == "look":
            assert (a["look"], b["look"], c["look"]) == (change["from"], change["to"], change["from"])
            assert a["subject"] == b["subject"] != c["subject"]


def test_matrix_is_solved_from_uploads(client):
    def upload_discs(count):
        image = Image.new("RGB", (160, 160), "white")
        for index in range(count):
            ImageDraw.Draw(image).circle((30 + 50 * (index % 3), 30 + 50 * (index // 3)), 16, "navy")
        image.save(file := io.BytesIO(), "PNG")
        return client.post("/api/uploads", content=file.getvalue()).json()["id"]

    panels, candidates = (list(map(upload_discs, counts)) for counts in ((1, 2, 3, 2, 3, 4, 3, 4), (2, 7, 5, 4)))
    solution = client.post("/api/matrix", json={"panels": panels, "candidates": candidates}).json()
    assert solution["ranking"][0]["index"] == 2
    assert solution["rules"]
    for image_id in (solution["picture"], solution["ranking"][0]["id"]):
        assert client.get(f"/images/{image_id}").status_code == 200
    assert client.post("/api/matrix", json={"panels": [upload_discs(0)]}).status_code == 400


def test_browser_without_the_token_gets_a_page(server):
    url = httpx.URL(server.url).join("/token/stale/")
    response = httpx.get(url, headers={"Accept": "text/html,*/*;q=0.8"}, trust_env=False)
    assert (response.status_code, response.headers["content-type"]) == (401, "text/html; charset=utf-8")
    assert url.join(re.search('action="(.*)"', response.text)[1]).path == "/"


def test_page_and_api_work_under_a_proxys_path_prefix(server):
    root = f"https://shop.test{PREFIX}/"
    with httpx.Client(transport=PrefixProxy(server), trust_env=False, follow_redirects=True) as browser:
        page = browser.get(f"{root}token/{server.token}/?view=1")
        assert (page.status_code, page.url) == (200, f"{root}?view=1")
        assert [cookie.path for cookie in browser.cookies.jar] == [PREFIX]
        links = re.findall(r'(?:src|href)="([^"#]+)"', page.text)
        assert {browser.get(page.url.join(link)).status_code for link in links} == {200}
        for site, status in (("same-origin", 200), ("cross-site", 403)):
            headers = {"Origin": "https://shop.test", "Sec-Fetch-Site": site}
            assert browser.post(f"{root}api/solve", json=QUESTION, headers=headers).status_code == status
