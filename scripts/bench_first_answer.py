"""The time to a first answer from an empty cache, with the weights on disk: from the shell, and on the page."""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from scripts import harness
from scripts.bench_embed import write_images
from scripts.harness import print_metric
from scripts.serving import BenchmarkGallery, ServerProcess

IMAGE_SIZE = (320, 240)
TIMEOUT_MS = 600_000


def benchmark_shell(images: Path, backbone: str) -> None:
    with TemporaryDirectory() as first_cache, TemporaryDirectory() as second_cache:
        embed = harness.measure_command("embed", images, backbone=backbone, cache=first_cache)
        terms = sorted(images.iterdir())[:3]
        solve = harness.measure_command("solve", *terms, gallery=images, backbone=backbone, cache=second_cache)
    print_metric("vasr embed", embed.seconds, "s")
    print_metric("  without start-up and loading", embed.result["embedded"] / embed.result["images_per_second"], "s")
    print_metric("vasr solve", solve.seconds, f"s: {solve.seconds / embed.seconds:.2f}× vasr embed")


def benchmark_page(images: Path, backbone: str, seconds: float) -> None:
    """Time the page's first answer, and then the embedding that continues for `seconds` while the page is open."""
    with TemporaryDirectory() as cache, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium-headless-shell")).new_page()
        start = time.perf_counter()
        with ServerProcess(BenchmarkGallery(images, {"backbone": backbone, "cache": cache}), wait=False) as server:
            page.goto(server.url)
            page.locator(".answer").first.wait_for(timeout=TIMEOUT_MS)
            print_metric("the page's first answer", time.perf_counter() - start, "s")
            first_count = server.fetch_json("status")["progress"]["done"]
            print_metric("  embedded by then", first_count, "images")
            page.wait_for_timeout(1000 * seconds)
            last_count = server.fetch_json("status")["progress"]["done"]
            print_metric("  embedding continues at", (last_count - first_count) / seconds, "images/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="clip-b32")
    parser.add_argument("--shell-count", type=int, default=500, help="images for `vasr solve`")
    parser.add_argument("--page-count", type=int, default=100_000, help="images for `vasr serve`")
    parser.add_argument("--seconds", type=float, default=60, help="for which the page stays open")
    parser.add_argument("--directory", type=Path, help="keeps the images for later runs")
    arguments = parser.parse_args()
    print(harness.describe_machine())
    with TemporaryDirectory() as scratch:
        directory = (arguments.directory or Path(scratch)).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        for count in (arguments.shell_count, arguments.page_count):
            if not (directory / str(count)).exists():
                write_images(directory / str(count), count, IMAGE_SIZE)
        benchmark_shell(directory / str(arguments.shell_count), arguments.backbone)
        benchmark_page(directory / str(arguments.page_count), arguments.backbone, arguments.seconds)


if __name__ == "__main__":
    main()
