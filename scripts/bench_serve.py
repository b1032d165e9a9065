"""`vasr serve` on a large gallery: the throughput of concurrent clients, and the page's latency in a browser."""

import shutil
import statistics
import time
from itertools import cycle
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from scripts import harness, serving
from scripts.harness import print_metric

ROUNDS, WARMUP_SECONDS, QUERY_COUNT = 10, 3, 100_000
IMAGES_LOADED = "[...document.querySelectorAll('#photos img')].filter(image => image.naturalWidth).length >= 12"
TIME_THIRD_CLICK = """button => new Promise(resolve => {
    const start = performance.now();
    const shown = () => document.querySelector(".answer img")?.naturalWidth;
    const check = () => shown() ? resolve(performance.now() - start) : requestAnimationFrame(check);
    button.click();
    check();
})"""


def time_page(url: str) -> None:
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(bypass_csp=True)
        start = time.perf_counter()
        page.goto(url)
        page.wait_for_function(IMAGES_LOADED)
        print_metric("The first images", time.perf_counter() - start, "s")
        page.wait_for_selector(".answer")
        buttons, times = page.locator("#photos button"), []
        for first in range(0, 3 * ROUNDS, 3):
            page.get_by_role("button", name="Start over").click()
            buttons.nth(first).click()
            buttons.nth(first + 1).click()
            times.append(buttons.nth(first + 2).evaluate(TIME_THIRD_CLICK))
        print_metric(
            "From the third click to the first answer's image",
            statistics.median(times),
            f"ms (max {max(times):.0f})",
        )


def measure_throughput(title: str, server: serving.ServerProcess, seconds: float) -> float:
    """Return the queries a second for the default reasoner. The terms are random, so no query is repeated."""
    queries = cycle(serving.draw_queries(sorted(server.list_ids().values()), QUERY_COUNT))
    server.wait_until_idle()

    def send_query(client: serving.Client) -> None:
        status, content = client.send_request("solve", next(queries))
        assert status == 200, content

    server.run_clients(send_query, WARMUP_SECONDS)
    start, cpu_start = time.perf_counter(), server.get_cpu_seconds()
    latencies = server.run_clients(send_query, seconds)
    rate = len(latencies) / (time.perf_counter() - start)
    reasoner = server.fetch_json("status")["reasoners"][0]
    print_metric(f"{title} ({reasoner}), {serving.CLIENT_COUNT} clients", rate, "queries/s")
    print_metric("  95th percentile", 1000 * np.quantile(latencies, 0.95), "ms")
    print_metric("  CPU time for a query", 1000 * (server.get_cpu_seconds() - cpu_start) / len(latencies), "ms")
    print_metric("  memory", server.process.memory_info().rss / 1e6, "MB")
    return rate


def main() -> None:
    parser = serving.create_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--baseline", type=Path, help="a checkout of another version to compare with")
    parser.add_argument("--page", action="store_true", help="also time the page, in Chromium")
    arguments = parser.parse_args()
    print(harness.describe_machine())
    with serving.open_benchmark_gallery(arguments) as gallery:
        with serving.ServerProcess(gallery) as server:
            rate = measure_throughput("This version", server, arguments.seconds)
            if arguments.page:
                time_page(server.url)
        if arguments.baseline:
            with serving.ServerProcess(gallery, checkout=arguments.baseline.absolute()) as server:
                print_metric("Speed-up", rate / measure_throughput("The baseline", server, arguments.seconds), "x")


if __name__ == "__main__":
    main()
