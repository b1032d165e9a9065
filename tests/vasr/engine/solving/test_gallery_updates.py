"""`Gallery.add`, `remove` and `refresh`, as a solver that holds the gallery sees them."""

import gc
import shutil
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vasr
from embeddings.cache import index
from scripts.synthetic import write_noise_images
from vasr.engine.solving import shortlists, snapshot


@pytest.fixture(scope="module")
def extra_images(tmp_path_factory):
    """The paths of images that are in no gallery."""
    return sorted(write_noise_images(tmp_path_factory.mktemp("spare"), 12, (64, 64), seed=1).glob("*/*"))


@pytest.fixture
def image_directory(tmp_path):
    return write_noise_images(tmp_path / "shop", 8, (64, 64)) / "0"


@pytest.fixture
def open_solver(tiny_backbone):
    return lambda source, **options: vasr.Solver(source, reasoner="arithmetic", backbone=tiny_backbone, **options)


def list_answers(solver, extra_images, **options):
    """Return the base names of all the images that `solver` can answer with."""
    return sorted(Path(answer.image).name for answer in solver.solve(*extra_images[:3], top=100, **options).ranking)


def list_jpegs(*stems):
    return sorted(f"{stem}.jpg" for stem in stems)


def test_refresh_applies_added_deleted_and_replaced_files(image_directory, extra_images, open_solver):
    solver = open_solver(image_directory)
    assert list_answers(solver, extra_images) == list_jpegs(*range(8))
    shutil.copy(extra_images[3], image_directory / "new.jpg")
    shutil.copy(extra_images[4], image_directory / "1.jpg")
    (image_directory / "2.jpg").unlink()
    (image_directory / "partial.jpg").write_bytes(extra_images[5].read_bytes()[:900])
    update = solver.gallery.refresh()
    assert (update.added, update.removed, update.replaced) == (["new.jpg"], ["2.jpg"], ["1.jpg"])
    assert solver.solve(*extra_images[:3]).ranking == open_solver(image_directory).solve(*extra_images[:3]).ranking

    shutil.copy(extra_images[5], image_directory / "partial.jpg")
    assert solver.gallery.refresh().added == ["partial.jpg"]
    version = solver.gallery.version
    solver.gallery.refresh()
    assert solver.gallery.version == version


def test_add_and_remove_outlast_refresh_and_write_no_file(image_directory, extra_images, open_solver):
    solver = open_solver(image_directory)
    gallery = solver.gallery
    assert gallery.add(extra_images[3]).added == [str(extra_images[3])]
    gallery.add({"memory.jpg": Image.open(extra_images[4])})
    (unnamed,) = gallery.add(extra_images[5].read_bytes()).added
    assert gallery.remove(
        ["0.jpg", image_directory / "1.jpg", (image_directory / "2.jpg").read_bytes()]
    ).removed == list_jpegs(0, 1, 2)
    gallery.refresh()
    assert list_answers(solver, extra_images) == sorted(
        [*list_jpegs(3, 4, 5, 6, 7, "memory"), extra_images[3].name, unnamed]
    )
    assert sorted(path.name for path in image_directory.iterdir()) == list_jpegs(*range(8))
    assert gallery.add(
        [image_directory / "0.jpg", shutil.copy(extra_images[6], image_directory / "new.jpg")]
    ).added == ["0.jpg", "new.jpg"]
    (image_directory / "new.jpg").unlink()
    assert gallery.refresh().removed == ["new.jpg"]
    assert "new.jpg" not in gallery.files

    for call, message in [(gallery.remove, r"Cannot remove nope\.jpg"), (gallery.add, r"Cannot add nope\.jpg")]:
        with pytest.raises(vasr.UserError, match=message):
            call([image_directory / "3.jpg", "nope.jpg"])
    assert len(gallery) == 9
    gallery.remove(gallery.files)
    with pytest.raises(vasr.UserError, match="no images"):
        solver.solve(*extra_images[:3])
    gallery.add(image_directory)
    assert list_answers(solver, extra_images) == list_jpegs(*range(8))


def test_table_gallery_follows_rows_labels_and_files(image_directory, extra_images, open_solver):
    table = image_directory / "stock.csv"
    table.write_text("path,colour\n0.jpg,red\n1.jpg,red\n2.jpg,blue\n")
    solver = open_solver(table)
    table.write_text("path,colour\n0.jpg,red\n1.jpg,blue\n2.jpg,red\n3.jpg,red\nlater.jpg,red\n")
    (image_directory / "0.jpg").unlink()
    solver.gallery.refresh()
    assert list_answers(solver, extra_images, where={"colour": "red"}) == list_jpegs(2, 3)
    solver.gallery.add(
        pd.DataFrame(
            {"path": [str(image_directory / "2.jpg"), str(image_directory / "7.jpg")], "colour": ["blue", "red"]}
        )
    )
    shutil.copy(extra_images[3], image_directory / "later.jpg")
    solver.gallery.refresh()
    assert list_answers(solver, extra_images, where={"colour": "red"}) == list_jpegs(3, 7, "later")


def test_refresh_reads_a_rewritten_zip_and_changed_embeddings(image_directory, extra_images, open_solver, tmp_path):
    def write_zip(*stems):
        with zipfile.ZipFile(tmp_path / "shop.zip", "w") as archive:
            for name in list_jpegs(*stems):
                archive.write(image_directory / name, name)
        return tmp_path / "shop.zip"

    solver = open_solver(write_zip(0, 1))
    write_zip(1, 2)
    solver.gallery.refresh()
    solver.gallery.add(image_directory / "3.jpg")
    assert list_answers(solver, extra_images) == list_jpegs(1, 2, 3)

    vectors = pd.DataFrame(np.eye(6), index=list("abcdef"))
    solver = vasr.Solver(vectors, reasoner="arithmetic")
    solver.gallery.remove("d")
    vectors.loc["g"] = np.ones(6)
    solver.gallery.refresh()
    assert sorted(answer.image for answer in solver.solve("a", "b", "c").ranking) == ["e", "f", "g"]


def test_one_image_of_a_group_of_copies_is_answered_after_updates(image_directory, extra_images, open_solver):
    solver = open_solver(image_directory)
    shutil.copy(image_directory / "0.jpg", image_directory / "same.jpg")
    Image.open(image_directory / "0.jpg").resize((200, 200)).save(image_directory / "large.jpg", quality=95)
    solver.gallery.refresh()
    assert list_answers(solver, extra_images) == list_jpegs(*range(1, 8), "large")
    assert list_answers(solver, extra_images, exclude=["0.jpg", image_directory / "1.jpg"]) == list_jpegs(*range(2, 8))
    solver.gallery.remove(["large.jpg", "0.jpg"])
    assert list_answers(solver, extra_images) == list_jpegs(*range(1, 8), "same")


def test_exclude_drops_candidates(image_directory, extra_images, open_solver):
    solver = open_solver(None)
    candidates = [image_directory / "0.jpg", image_directory / "1.jpg"]
    assert list_answers(solver, extra_images, candidates=candidates, exclude=[candidates[0].read_bytes()]) == ["1.jpg"]
    for exclude, message in [(candidates, "none of the candidates"), (candidates[0], "must be a list")]:
        with pytest.raises(vasr.UserError, match=message):
            solver.solve(*extra_images[:3], candidates, exclude=exclude)


def test_feedback_in_memory_outlasts_updates(image_directory, extra_images, open_solver):
    solver = open_solver(image_directory)
    solver.add_feedback(*extra_images[:3], image_directory / "5.jpg", correct=True)
    solver.add_feedback(*extra_images[:3], image_directory / "6.jpg", correct=False)
    solver.gallery.remove("0.jpg")
    assert solver.solve(*extra_images[:3]).ranking[0].image == str(image_directory / "5.jpg")
    assert list_answers(solver, extra_images) == list_jpegs(1, 2, 3, 4, 5, 7)


def test_queries_survive_prune_without_refresh(image_directory, extra_images, open_solver, tmp_path):
    solver = open_solver(image_directory)
    (image_directory / "0.jpg").unlink()
    data = (image_directory / "1.jpg").read_bytes()
    (image_directory / "1.jpg").unlink()
    vasr.cache(prune=True)
    (image_directory / "1.jpg").write_bytes(data)
    assert list_answers(solver, extra_images) == list_jpegs(*range(1, 8))


def test_overwritten_file_does_not_get_the_thumbnail_of_its_successor(image_directory, extra_images, open_solver):
    solver, data = open_solver(image_directory), (image_directory / "0.jpg").read_bytes()
    shutil.copy(extra_images[0], image_directory / "0.jpg")
    solver.solve(*extra_images[:3])
    (image_directory / "0.jpg").write_bytes(data)
    assert "0.jpg" in list_answers(open_solver(image_directory), extra_images)


@pytest.mark.parametrize("max_exact_size", [50_000, 100], ids=["exact", "quantised"])
def test_updated_large_gallery_answers_as_a_fresh_one(max_exact_size, tiny_clip_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_EXACT_SEARCH_SIZE", max_exact_size)
    monkeypatch.setattr(snapshot, "SAMPLE_SIZE", 100)
    monkeypatch.setattr(shortlists, "SAMPLE_SIZE", 16)
    monkeypatch.setattr(shortlists, "MAX_EXHAUSTIVE_SIZE", 0)
    paths = list(write_noise_images(tmp_path / "shop", 200).glob("*/*"))
    queries = np.random.default_rng(0).choice(paths[20:], (20, 3)).tolist()
    solver = vasr.Solver(tmp_path / "shop", shortlist=20, backbone=tiny_clip_backbone)
    before = solver.solve_batch(queries, top=1).to_frame()
    write_noise_images(tmp_path / "shop/new", 40, seed=1)
    for path in paths[:20]:
        path.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "open_index", None)  # the index must be updated, and not rebuilt
        solver.gallery.refresh()
        after = solver.solve_batch(queries, top=1).to_frame()
    fresh = vasr.Solver(tmp_path / "shop", shortlist=20, backbone=tiny_clip_backbone)
    pd.testing.assert_frame_equal(after, fresh.solve_batch(queries, top=1).to_frame())
    assert after.image.tolist() != before.image.tolist()


def test_concurrent_queries_see_whole_updates(image_directory, extra_images, open_solver):
    solver, names = open_solver(image_directory), list_jpegs(0, 1, 2, 3)
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(list_answers, solver, extra_images) for _ in range(12)]
        while not futures[-1].done():
            solver.gallery.remove(names)
            solver.gallery.add([image_directory / name for name in names])
    assert all(future.result() in (list_jpegs(*range(8)), list_jpegs(4, 5, 6, 7)) for future in futures)


def test_superseded_snapshot_is_freed_without_the_garbage_collector(image_directory, extra_images, tiny_clip_backbone):
    solver = vasr.Solver(image_directory, backbone=tiny_clip_backbone)
    solver.gallery.remove("0.jpg")
    gc.disable()
    try:
        solver.solve(*extra_images[:3])
        solver.edit(extra_images[0], "red")
        reference = weakref.ref(solver.gallery.snapshot)
        solver.gallery.remove("1.jpg")
        solver.solve(*extra_images[:3])
        assert reference() is None
    finally:
        gc.enable()


def test_update_of_single_paths_lists_what_a_fresh_scan_does(image_directory, extra_images, tiny_backbone):
    shutil.copy(extra_images[0], image_directory / "0.dng")  # hidden by 0.jpg, as a RAW file beside its JPEG is
    gallery = vasr.Gallery(image_directory, backbone=tiny_backbone)
    (image_directory / "0.jpg").unlink()
    (image_directory / "notes.txt").write_text("not an image")
    shutil.copy(extra_images[1], image_directory / "no-suffix")
    shutil.copytree(extra_images[0].parent, image_directory / "1")
    shutil.copytree(extra_images[0].parent, image_directory / "@eaDir")
    gallery.update_paths([str(image_directory / name) for name in ("0.jpg", "notes.txt", "no-suffix", "1", "@eaDir")])
    assert gallery.files == vasr.Gallery(image_directory, backbone=tiny_backbone).files
    assert {"no-suffix", "1/0.jpg"} <= set(gallery.files)


def test_update_with_a_time_limit_applies_deletions_before_its_backlog(image_directory, tiny_backbone):
    gallery = vasr.Gallery(image_directory, backbone=tiny_backbone)
    write_noise_images(image_directory / "bulk", 70, seed=2)
    gallery.update_paths([str(image_directory / "bulk")], time_limit=0)
    (image_directory / "0.jpg").unlink()
    gallery.update_paths([str(image_directory / "0.jpg")], time_limit=0)
    assert ("0.jpg" in gallery.names, gallery.pending_count) == (False, 6)
    gallery.update_paths([], time_limit=0)
    assert len(gallery) == 77


def test_gallery_with_a_time_limit_starts_from_its_cached_images(tmp_path, tiny_backbone, monkeypatch):
    monkeypatch.setattr("embeddings.images.source.TIMESTAMP_RESOLUTION_NS", 0)  # new files get signatures
    directory = write_noise_images(tmp_path / "images", 110, seed=3)
    for number in range(40):  # they are listed first, and fill a batch
        (directory / f"0/-{number}.jpg").write_text(f"damaged {index}")
    gallery = vasr.Gallery(directory, backbone=tiny_backbone, time_limit=0)
    assert (len(gallery), gallery.pending_count) == (24, 86)
    assert not gallery.find_changed_paths()

    vasr.embed(sorted(directory.glob("0/[3-9]*.jpg")), backbone=tiny_backbone)
    restarted = vasr.Gallery(directory, backbone=tiny_backbone, time_limit=0)
    assert {*gallery.names, *(f"0/{number}.jpg" for number in range(30, 100))} <= set(restarted.names)
    assert len(gallery.refresh().added) == 86
    assert (len(gallery), gallery.pending_count) == (110, 0)
