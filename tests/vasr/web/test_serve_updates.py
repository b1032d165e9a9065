"""`serve` follows its directory or table."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pandas as pd
import pytest

import vasr
from embeddings.runtime.hashing import compute_digest
from scripts.synthetic import write_noise_images
from vasr.engine.solving.query import Question
from vasr.web import gallery_service, gallery_watcher, solver_set
from vasr.web.query_batcher import QueryBatcher

TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def extra_images(tmp_path_factory):
    return sorted(write_noise_images(tmp_path_factory.mktemp("spare"), 6, (64, 64), seed=1).glob("*/*"))


@pytest.fixture
def image_directory(tmp_path):
    return write_noise_images(tmp_path / "shop", 6, (64, 64)) / "0"


@pytest.fixture
def start_client(tiny_backbone, monkeypatch):
    """Start a server, which rescans only when it starts a watch, so that the tests depend on events."""
    monkeypatch.setattr(gallery_watcher, "MIN_RESCAN_INTERVAL_SECONDS", 1e6)
    with ExitStack() as stack:

        def start_client(source, **options):
            server = stack.enter_context(vasr.serve(source, port=0, block=False, backbone=tiny_backbone, **options))
            return stack.enter_context(httpx.Client(base_url=server.wait_until_ready().url, trust_env=False))

        yield start_client


def get_id(path):
    return compute_digest(path.read_bytes()).hex()


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def list_images(client):
    return {image["image"]: image["id"] for image in client.get("api/images").json()["images"]}


def wait_until_listed(client, directory, names):
    expected = {name: get_id(directory / name) for name in names}
    wait_until(lambda: list_images(client) == expected)


def solve_analogy(client, **options):
    query = {"a": "0.jpg", "b": "1.jpg", "c": "2.jpg", "reasoner": "arithmetic"} | options
    return client.post("api/solve", json=query).raise_for_status().json()["ranking"]


def test_server_follows_its_directory(image_directory, extra_images, start_client, monkeypatch):
    for module in (gallery_service, solver_set):  # batch and precompute, as for a large gallery
        monkeypatch.setattr(module, "MAX_EXHAUSTIVE_SIZE", 0)
    client, kept = start_client(image_directory), ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]
    old_ids = list_images(client)
    (image_directory / "partial.jpg").write_bytes(extra_images[0].read_bytes()[:900])
    (image_directory / ".hidden.jpg").write_bytes(extra_images[1].read_bytes())
    shutil.copy(extra_images[2], image_directory / "3.jpg")
    assert client.get(f"images/{old_ids['3.jpg']}").status_code == 404
    (image_directory / "4.jpg").unlink()
    (image_directory / "new").mkdir()
    (image_directory / "5.jpg").rename(image_directory / "new/5.jpg")
    wait_until_listed(client, image_directory, [*kept, "new/5.jpg"])
    vasr.cache(prune=True)
    assert {answer["image"] for answer in solve_analogy(client)} == {"3.jpg", "new/5.jpg"}
    assert client.post("api/solve", json=dict.fromkeys("abc", old_ids["4.jpg"])).status_code == 404

    with (image_directory / "partial.jpg").open("ab") as file:
        file.write(extra_images[0].read_bytes()[900:])
    (image_directory / "new").rename(image_directory / "moved")
    wait_until_listed(client, image_directory, [*kept, "moved/5.jpg", "partial.jpg"])
    wait_until(lambda: not client.get("api/status").json()["is_updating"])


def test_server_follows_a_directory_that_is_replaced(image_directory, extra_images, start_client):
    client = start_client(image_directory)
    shutil.rmtree(image_directory)
    wait_until_listed(client, image_directory, [])
    assert client.get("api/status").json()["example"] is None
    shutil.copytree(extra_images[0].parent, image_directory)
    wait_until_listed(client, image_directory, [path.name for path in extra_images])
    (image_directory / "5.jpg").unlink()
    wait_until_listed(client, image_directory, [path.name for path in extra_images[:5]])
    wait_until(lambda: client.get("api/status").json()["example"])


def test_server_follows_its_table_and_restarts_with_its_feedback(
    image_directory, extra_images, start_client, tmp_path, caplog
):
    table, feedback = image_directory / "stock.csv", tmp_path / "feedback.csv"
    rows = "path,colour\n0.jpg,red\n1.jpg,red\n2.jpg,red\n3.jpg,red\n"
    table.write_text(rows)
    client, kept = start_client(table, feedback=feedback), ["0.jpg", "1.jpg", "2.jpg"]
    table.write_text("pa")
    (image_directory / "3.jpg").unlink()
    wait_until_listed(client, image_directory, kept)
    wait_until(lambda: "keeps its list of files" in caplog.text)
    table.write_text(rows + "4.jpg,blue\nlater.jpg,red\n")
    wait_until_listed(client, image_directory, [*kept, "4.jpg"])
    shutil.copy(extra_images[0], image_directory / "later.jpg")
    wait_until_listed(client, image_directory, [*kept, "4.jpg", "later.jpg"])
    assert [answer["image"] for answer in solve_analogy(client, where={"colour": "red"})] == ["later.jpg"]

    last = solve_analogy(client)[-1]["id"]
    verdict = {"a": "0.jpg", "b": "1.jpg", "c": "2.jpg", "answer": last, "correct": True}
    client.post("api/feedback", json=verdict).raise_for_status()
    assert solve_analogy(start_client(table, feedback=feedback))[0]["id"] == last  # the first server is not stopped


def test_rescan_finds_a_change_without_an_event(image_directory, extra_images, start_client, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery_watcher, "MIN_RESCAN_INTERVAL_SECONDS", 0.2)
    (image_directory / "link.jpg").symlink_to(shutil.copy(extra_images[0], tmp_path / "target.jpg"))
    client = start_client(image_directory)
    for path in extra_images[1:3]:
        shutil.copy(path, tmp_path / "next.jpg")
        (tmp_path / "next.jpg").replace(tmp_path / "target.jpg")
        wait_until_listed(client, image_directory, [file.name for file in image_directory.iterdir()])


def test_batched_queries_get_their_own_answers_and_errors(image_directory, tiny_backbone):
    solver, paths = (
        vasr.Solver(image_directory, reasoner="arithmetic", backbone=tiny_backbone),
        sorted(image_directory.iterdir()),
    )
    terms = [paths[:3], paths[1:4], [*paths[:2], image_directory / "nope.jpg"], paths[2:5], paths[3:]]
    tops, release_event = [2, 2, 2, 1, 1], threading.Event()
    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(len(terms)) as clients:
        pool.submit(release_event.wait, TIMEOUT_SECONDS)
        batcher = QueryBatcher(pool)
        futures = [
            clients.submit(batcher.solve_question, solver, Question.from_terms(*query), {"top": top})
            for query, top in zip(terms, tops, strict=True)
        ]
        wait_until(lambda: len(batcher._pending) == len(terms))
        release_event.set()
    with pytest.raises(vasr.UserError, match=r"nope\.jpg is not a file"):
        futures[2].result()
    for index in (0, 1, 3, 4):
        expected = solver.solve(*terms[index], top=tops[index]).to_frame()
        pd.testing.assert_frame_equal(futures[index].result().to_frame(), expected, atol=1e-5)
