"""The server's API and its guards, over real connections to loopback."""

import io
import json
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import quote, urlsplit

import httpx
import pytest
from PIL import Image
from waitress.buffers import OverflowableBuffer

import vasr
from embeddings.runtime.hashing import compute_digest
from scripts.synthetic import write_noise_images
from tests.conftest import build_command, format_flags
from vasr.web import limits, uploads

QUESTION = ("cat/plain/0.jpg", "cat/outline/0.jpg", "coffee/plain/0.jpg")


def compute_image_id(path):
    return compute_digest(path.read_bytes()).hex()


def create_client(server):
    return httpx.Client(base_url=server.url, trust_env=False, timeout=60)


def create_anonymous_client(client):
    return httpx.Client(base_url=client.base_url.join("/"), trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def run(photo_dataset, warm_cache_options, tmp_path_factory):
    """A run whose backbone differs from the server's."""
    return vasr.train(
        photo_dataset,
        reasoner="relation",
        out=tmp_path_factory.mktemp("runs") / "mine",
        max_steps=2,
        **warm_cache_options,
    ).run


@pytest.fixture(scope="module")
def client(photo_dataset, options, run):
    with vasr.serve(photo_dataset / "images/labels.csv", port=0, runs=[run], block=False, **options) as server:
        yield create_client(server.wait_until_ready())


@pytest.fixture(scope="module")
def question(photo_dataset):
    return {role: compute_image_id(photo_dataset / "images" / name) for role, name in zip("abc", QUESTION, strict=True)}


@pytest.mark.parametrize("reasoner", ["adaptive", "facets", "direction", "relation (mine)"])
def test_api_answers_match_solver(client, photo_dataset, options, run, question, reasoner):
    solver_options = (
        {"run": run, "cache": options["cache"]} if "mine" in reasoner else {"reasoner": reasoner, **options}
    )
    paths = [photo_dataset / "images" / name for name in QUESTION]
    expected = vasr.solve(
        *paths, gallery=photo_dataset / "images/labels.csv", where={"look": "outline"}, top=4, **solver_options
    )
    response = client.post("/api/solve", json=question | {"reasoner": reasoner, "top": 4, "where": {"look": "outline"}})
    assert str(photo_dataset) not in response.text
    assert response.json()["explanation"] == expected.explanation
    for answer, expected_answer in zip(response.json()["ranking"], expected.ranking, strict=True):
        assert str(photo_dataset / "images" / answer["image"]) == expected_answer.image
        assert answer["id"] == compute_image_id(photo_dataset / "images" / answer["image"])
        assert (answer["score"], answer["labels"]) == (pytest.approx(expected_answer.score), expected_answer.labels)


def test_status_listing_and_previews(client, photo_dataset):
    status = client.get("/api/status").json()
    assert status["reasoners"] == ["adaptive", "facets", "direction", "arithmetic", "relation (mine)"]
    assert (status["photos"], status["reads_text"]) == (480, True)
    assert len(client.post("/api/solve", json=status["example"]).json()["ranking"]) == 10
    page = client.get("/api/images", params={"offset": 478}).json()
    last = (photo_dataset / "images/labels.csv").read_text().splitlines()[-2:]
    assert [entry["image"] for entry in page["images"]] == [command_line.partition(",")[0] for command_line in last]
    preview = client.get(f"/images/{page['images'][0]['id']}")
    assert (preview.headers["content-type"], Image.open(preview).size) == ("image/jpeg", (224, 224))
    assert b"vasr demo" not in preview.content  # in the file's metadata
    red, blue = (client.get("/api/images", params={"q": words, "limit": 5}).json() for words in ("red", "a blue hat"))
    assert len(red["images"]) == 5
    assert red["images"] != blue["images"]


def test_solve_with_uploads_text_pairs_and_candidates(client, question):
    Image.radial_gradient("L").save(file := io.BytesIO(), "PNG")
    upload_id = client.post("/api/uploads", content=file.getvalue()).json()["id"]
    body = {"a": "text:dark", "b": "text:light", "c": upload_id, "pairs": [[question["a"], question["b"]]]}
    ranking = client.post("/api/solve", json=body | {"candidates": [upload_id, question["c"], "text:a moon"]}).json()[
        "ranking"
    ]
    names = {upload_id: "an upload", question["c"]: QUESTION[2], "text:a moon": "a moon"}
    assert {answer["id"]: answer["image"] for answer in ranking} == names
    assert client.get(f"/images/{upload_id}?size=large").status_code == 200


def test_invalid_upload_is_rejected_and_server_continues(client, photo_dataset, question):
    Image.new("1", (12_000, 12_000)).save(oversized := io.BytesIO(), "PNG")
    cases = {
        b"": (400, "it is empty"),
        b"<svg xmlns='http://www.w3.org/2000/svg'/>": (400, "not an image"),
        (photo_dataset / "images" / QUESTION[0]).read_bytes()[:2000]: (400, "damaged"),
        oversized.getvalue(): (400, "120 megapixels"),
        bytes(uploads.MAX_BYTES + 1): (413, "larger than 50 MB"),
    }
    for data, (status, message) in cases.items():
        response = client.post("/api/uploads", content=data)
        assert response.status_code == status
        assert message in response.json()["error"]
    assert client.post("/api/solve", json=question).status_code == 200


def test_oldest_upload_is_evicted(client, monkeypatch, tmp_path):
    monkeypatch.setattr(uploads, "MAX_FILE_COUNT", 2)
    files = write_noise_images(tmp_path, 3).glob("0/*")
    ids = [client.post("/api/uploads", content=path.read_bytes()).json()["id"] for path in files]
    assert [client.get(f"/images/{upload_id}").status_code for upload_id in ids] == [404, 200, 200]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"c": None}, "c must be an image id"),
        ({"c": "text: "}, "after text:"),
        ({"top": 0}, "top must be an integer"),
        ({"top": "many"}, "top must be an integer"),
        ({"pairs": [["text:a"]]}, "lists of two terms"),
        ({"where": {"look": [[3]]}}, "a label, a range"),
        ({"where": {"price": "3"}}, "no column price"),
        ({"reasoner": "os:system"}, "Choose from adaptive"),
        ({"out": "answer.png"}, "Unknown key 'out'"),
    ],
)
def test_invalid_question_returns_400(client, question, changes, message):
    response = client.post("/api/solve", json=question | changes)
    assert response.status_code == 400
    assert message in response.json()["error"]


def test_files_outside_the_gallery_are_inaccessible(client, photo_dataset, question, tmp_path):
    outside = shutil.copy(photo_dataset / "images" / QUESTION[0], tmp_path / "private.jpg")
    for term in (str(outside), "labels.csv", f"../images/{QUESTION[0]}", "0" * 32):
        assert client.post("/api/solve", json=question | {"c": term}).status_code == 404
        assert client.get(f"/images/{quote(term, safe='')}", follow_redirects=True).status_code == 404
    assert client.get("/page/%2e%2e/serve.py").status_code == 404
    assert client.post("/api/solve", content="[" * 100_000).status_code == 400


def test_cross_site_requests_and_unknown_hosts_are_rejected(client, question):
    port = client.base_url.port
    rejected_headers = [
        {"Host": f"photos.example:{port}"},
        {"Origin": "http://photos.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in rejected_headers:
        assert client.get(f"/images/{question['a']}", headers=headers).status_code == 403, headers
        assert client.post("/api/solve", json=question, headers=headers).status_code == 403, headers
    same_origin_headers = {
        "Host": f"localhost:{port}",
        "Origin": f"http://localhost:{port}",
        "Sec-Fetch-Site": "same-origin",
    }
    assert client.post("/api/solve", json=question, headers=same_origin_headers).status_code == 200
    link_headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    link = client.get("/", headers=link_headers, follow_redirects=True)
    assert link.status_code == 200
    assert "default-src 'self'" in link.headers["content-security-policy"]


def test_token_is_required_by_default(client):
    _, token = client.base_url.path.strip("/").split("/")
    assert len(token) > 30
    anonymous = create_anonymous_client(client)
    for path in ("/", "/api/status", "/page/icon.svg", "/?token=wröng", "/token/wröng/api/status", "/token//"):
        assert anonymous.get(path).status_code == 401
    bearer = {"Authorization": f"Bearer {token}"}
    assert anonymous.get("/api/status", headers=bearer).status_code == 200
    assert anonymous.get("/api/status", headers=bearer | {"Host": "photos.example"}).status_code == 403
    for address in (f"/token/{token}/", f"/?token={token}"):
        browser = create_anonymous_client(client)
        opened = browser.get(address, follow_redirects=True)
        assert (opened.status_code, opened.url.raw_path) == (200, b"/")
        assert browser.get("/api/status").status_code == 200  # by its cookie


def test_body_without_token_or_over_the_limit_is_not_buffered(client, monkeypatch):
    buffered_sizes, append = [], OverflowableBuffer.append
    monkeypatch.setattr(
        OverflowableBuffer, "append", lambda self, data: buffered_sizes.append(len(data)) or append(self, data)
    )
    anonymous = create_anonymous_client(client)
    assert anonymous.post("/api/uploads", content=bytes(20 << 20)).status_code == 401
    assert anonymous.post("/api/uploads", content=iter([bytes(1 << 20)] * 2)).status_code == 401  # chunked
    assert client.post("/api/uploads", content=bytes(uploads.MAX_BYTES + 1)).status_code == 413
    assert 0 < sum(buffered_sizes) < 10_000  # the responses
    assert "not an image" in client.post("/api/uploads", content=bytes(uploads.MAX_BYTES)).json()["error"]


@pytest.mark.parametrize(
    ("owner", "hook"), [(limits.HTTPChannel, "parser_class"), (limits.TokenParser, "parse_header")]
)
def test_incompatible_waitress_is_rejected(owner, hook, photo_dataset, options, monkeypatch):
    monkeypatch.delattr(owner, hook)
    with pytest.raises(vasr.UserError, match="cannot limit request bodies with waitress"):
        vasr.serve(photo_dataset / "images", port=0, block=False, **options)


def test_upload_is_never_written_to_disk(client, options, question, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))  # spooling would fail
    Image.effect_noise((1200, 1200), 64).save(file := io.BytesIO(), "PNG")
    upload_id = client.post("/api/uploads", content=file.getvalue()).json()["id"]
    monkeypatch.undo()
    for reasoner in client.get("/api/status").json()["reasoners"]:
        first, second = (
            client.post("/api/solve", json=question | {"c": upload_id, "reasoner": reasoner}).json() for _ in range(2)
        )
        assert first["ranking"] == second["ranking"]
    stored = (options["cache"] / "vectors.sqlite").read_bytes()
    assert bytes.fromhex(question["a"]) in stored
    assert bytes.fromhex(upload_id) not in stored


def test_concurrent_requests_match_sequential_requests(client):
    ids = [entry["id"] for entry in client.get("/api/images").json()["images"]]
    questions = [{"a": a, "b": b, "c": c} for a, b, c in zip(ids[:20], ids[20:40], ids[40:], strict=True)]

    def post_question(question):
        return client.post("/api/solve", json=question).raise_for_status().json()

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(post_question, questions * 2)) == list(map(post_question, questions)) * 2


def test_status_reports_progress_while_embedding(tiny_backbone, tmp_path, monkeypatch):
    from embeddings.backbones.encoder import Encoder

    started, resume, encode = threading.Event(), threading.Event(), Encoder.__call__
    monkeypatch.setattr(
        Encoder, "__call__", lambda *arguments: (started.set(), resume.wait(60), encode(*arguments))[-1]
    )
    with vasr.serve(write_noise_images(tmp_path / "new", 30), backbone=tiny_backbone, port=0, block=False) as server:
        client = create_client(server)
        assert started.wait(60)
        progress = {"task": "Embedding", "done": 0, "total": 30, "unit": "images"}
        assert client.get("/api/status").json() == {"ready": False, "progress": progress}
        assert [client.get(path).status_code for path in ("/api/images", "/api/health")] == [503, 503]
        resume.set()
        server.wait_until_ready()
        assert [entry["image"] for entry in client.get("/api/images?q=/29.").json()["images"]] == ["0/29.jpg"]


def test_command_rejects_invalid_arguments(run_cli, client, photo_dataset, warm_cache_options, tmp_path):
    (tmp_path / "empty").mkdir()
    cases = {
        (tmp_path / "nowhere",): "does not exist",
        (tmp_path / "empty", "--port", 0): "holds no images",
        (photo_dataset / "images", "--port", client.base_url.port): "Choose another --port",
        (photo_dataset / "images", "--token", "short"): "8 to 200",
    }
    for arguments, message in cases.items():
        status, _, error = run_cli("serve", *arguments, *format_flags(warm_cache_options))
        assert status == 2
        assert message in error


@pytest.mark.slow
def test_command_prints_url_and_exits_on_sigint(photo_dataset, warm_cache_options):
    command_line = build_command(
        "serve", photo_dataset / "images", "--port", 0, "--json", *format_flags(warm_cache_options)
    )
    restore_sigint = partial(
        signal.signal, signal.SIGINT, signal.default_int_handler
    )  # a background job's children ignore it
    with subprocess.Popen(
        command_line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as process:
        try:
            url = json.loads("".join(process.stdout.readline() for _ in range(4)))["url"]
            assert urlsplit(url).hostname == "127.0.0.1"
            assert httpx.get(url, trust_env=False, timeout=60, follow_redirects=True).status_code == 200
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
