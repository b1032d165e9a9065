"""Embedding speed against a plain batched loop, ONNX Runtime and OpenVINO. All timings exclude model loading."""

import argparse
import time
from collections.abc import Callable
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import skimage.data
import torch
from PIL import Image
from torch.utils.data import DataLoader

from embeddings.backbones import names as backbone_names
from embeddings.backbones.encoder import Encoder
from embeddings.runtime.threads import count_process_cores, create_torch_pool
from scripts import harness, runtimes, synthetic
from scripts.harness import print_metric

GPU = torch.cuda.is_available()
BASELINE_BATCH_SIZE = 8
CALIBRATION_BATCHES = 2
MIN_BASELINE_COSINE = 0.98  # a less accurate runtime is printed, but not compared with

Transform = Callable[[Image.Image], torch.Tensor]


class Job(NamedTuple):
    backbone: str
    architecture: str | None  # the timm architecture, used with random weights
    size: tuple[int, int]  # (width, height) of the image files
    cpu_images: int
    gpu_images: int


JOBS = {
    "clip": Job("clip-b32", "vit_base_patch32_clip_quickgelu_224", (320, 240), 192, 30_000),
    "clip-12mp": Job("clip-b32", "vit_base_patch32_clip_quickgelu_224", (4000, 3000), 48, 2000),
    "siglip": Job("siglip2-b16", "vit_base_patch16_siglip_224", (320, 240), 48, 30_000),
    "siglip-12mp": Job("siglip2-b16", "vit_base_patch16_siglip_224", (4000, 3000), 32, 2000),
    "vit-l": Job("vit-l32", "vit_large_patch32_384.orig_in21k_ft_in1k", (512, 384), 32, 60_000),
    "tiny": Job("", None, (64, 48), 16, 16),  # for a smoke test
}


def write_images(directory: Path, count: int, size: tuple[int, int]) -> Path:
    """Write crops of real photos. Added noise gives them a camera's file size, about 3 MB at 12 megapixels."""
    rng = np.random.default_rng(0)
    sources = [
        Image.fromarray(image()) for image in (skimage.data.coffee, skimage.data.chelsea, skimage.data.astronaut)
    ]
    grain = rng.normal(0, 5, (*size[::-1], 1)).astype(np.int16)
    directory.mkdir()
    for i in range(count):
        if i < 200:
            image, (x, y) = sources[i % 3], rng.uniform(0, 100, 2)
            crop = np.asarray(image.resize(size, box=(x, y, image.width - y / 2, image.height - x / 2)))
            Image.fromarray((crop + grain).clip(0, 255).astype(np.uint8)).save(directory / f"{i:06}.jpg", quality=92)
        else:  # trailing bytes give a JPEG a new hash without encoding it again
            (directory / f"{i:06}.jpg").write_bytes((directory / f"{i % 200:06}.jpg").read_bytes() + str(i).encode())
    return directory


def load_baseline_model(backbone: str) -> tuple[Any, Transform]:
    request = backbone_names.parse_backbone(backbone)
    if request.library == "open_clip":
        import open_clip

        model, transform = open_clip.create_model_from_pretrained(*request.source.split("/"))
        return model.visual.eval(), transform
    import timm

    model = timm.create_model(f"local-dir:{request.source}", pretrained=True, num_classes=0).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def read_batch(paths: Any, transform: Transform) -> torch.Tensor:
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])


def time_baseline_loop(model: Any, transform: Transform, paths: Any) -> tuple[float, np.ndarray]:
    """Return images per second and the vectors. On a GPU it uses worker processes, pinned memory and autocast."""
    device = "cuda" if GPU else "cpu"
    workers: dict[str, Any] = (
        {"num_workers": count_process_cores(), "pin_memory": True, "multiprocessing_context": "fork"} if GPU else {}
    )
    loader = DataLoader(
        paths, 128 if GPU else 32, collate_fn=lambda batch_paths: read_batch(batch_paths, transform), **workers
    )
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, GPU):
        model.to(device)(read_batch(paths[:2], transform).to(device))
        start = time.perf_counter()
        vectors = torch.cat([model(batch.to(device, non_blocking=True)) for batch in loader]).float().cpu()
    return len(paths) / (time.perf_counter() - start), vectors.numpy()


def time_threaded_loop(infer: runtimes.Infer, transform: Transform, paths: list[Path]) -> tuple[float, np.ndarray]:
    """Return images per second and the vectors, with one thread per core that decodes and embeds whole batches."""
    batches = list(batched(paths, BASELINE_BATCH_SIZE))
    with create_torch_pool(count_process_cores()) as pool:
        warmup_batch = read_batch(batches[0], transform).numpy()
        list(pool.map(infer, [warmup_batch] * count_process_cores()))
        start = time.perf_counter()
        vectors = np.concatenate(
            list(pool.map(lambda batch_paths: infer(read_batch(batch_paths, transform).numpy()), batches))
        )
    return len(paths) / (time.perf_counter() - start), vectors


def run_benchmark(title: str, backbone: str, directory: Path, converted: Path | None) -> None:
    """Time `vasr embed` and the baselines on the images in `directory`.

    `converted` is the directory for the other runtimes' models. If it is None, the plain loop is the only baseline.
    """
    paths = sorted(directory.iterdir())
    model, transform = load_baseline_model(backbone)
    speed, expected = time_baseline_loop(model, transform, paths)
    print_metric(f"{title}: the plain loop", speed, "images/s")
    fastest = {"fp32": speed, "any precision": speed}

    def compute_cosines(vectors: np.ndarray) -> torch.Tensor:
        return torch.cosine_similarity(torch.from_numpy(vectors), torch.from_numpy(expected))

    def format_cosines(vectors: np.ndarray) -> str:
        return f"cosine {compute_cosines(vectors).mean():.5f}, at least {compute_cosines(vectors).min():.5f}"

    if converted:
        samples = [
            read_batch(batch_paths, transform).numpy()
            for batch_paths in list(batched(paths, BASELINE_BATCH_SIZE))[:CALIBRATION_BATCHES]
        ]
        for runtime in runtimes.RUNTIMES:
            if infer := runtimes.load_runtime(runtime, model, samples, converted):
                speed, vectors = time_threaded_loop(infer, transform, paths)
                print_metric(f"  {runtime.library}, {runtime.precision}", speed, f"images/s, {format_cosines(vectors)}")
                if compute_cosines(vectors).mean() >= MIN_BASELINE_COSINE:
                    for key in fastest.keys() & {runtime.precision, "any precision"}:
                        fastest[key] = max(speed, fastest[key])

    for flags in [[], ["--fast"], ["--precision=fp32"]] if converted else [[]]:
        with TemporaryDirectory() as scratch:
            export = Path(scratch, "vectors.npz")
            measurement = harness.measure_command(
                "embed", directory, *flags, backbone=backbone, cache=scratch, export=export
            )
            speed = measurement.result["images_per_second"]
            ratios = ", ".join(f"{speed / best:.2f}× {precision}" for precision, best in fastest.items())
            details = f"images/s: {ratios}; {format_cosines(np.load(export)['vectors'])}"
            print_metric(f"  vasr embed {' '.join(flags)}", speed, details)


def time_decoded(backbone: str) -> None:
    encoder = Encoder(backbone_names.parse_backbone(backbone))
    encoder.compile_if_large_job(10**6)
    pixels = torch.randint(256, (encoder.batch_size, *encoder.loaded.size, 3), dtype=torch.uint8, device=encoder.device)
    print_metric(
        "  ours from decoded tensors",
        harness.measure_throughput(lambda: encoder.forward(pixels), len(pixels), warmup_calls=3),
        "images/s",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", default=[job for job in JOBS if job != "tiny"], metavar="JOB", help=", ".join(JOBS)
    )
    parser.add_argument("--offline", action="store_true", default=GPU, help="the architectures, with random weights")
    parser.add_argument("--plain-only", action="store_true", default=GPU, help="only our default and the plain loop")
    parser.add_argument("--converted", type=Path, help="directory that caches the other runtimes' models")
    arguments = parser.parse_args()
    print(harness.describe_machine())
    for name in arguments.jobs:
        job = JOBS[name]
        with TemporaryDirectory() as scratch:
            backbone = job.backbone
            if arguments.offline or name in ("vit-l", "tiny"):
                backbone = str(
                    synthetic.write_random_backbone(Path(scratch, job.architecture or name), job.architecture)
                )
            directory = write_images(Path(scratch, "photos"), job.gpu_images if GPU else job.cpu_images, job.size)
            converted = Path(arguments.converted or scratch, "converted", Path(backbone).name)
            run_benchmark(name, backbone, directory, None if arguments.plain_only else converted)
            if GPU:
                time_decoded(backbone)


if __name__ == "__main__":
    main()
