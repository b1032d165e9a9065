"""Run the manual's examples as written, with small data sets and backbones, and check its links."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from itertools import pairwise
from pathlib import Path
from string import Template

import huggingface_hub
import pytest
from scipy.stats import binomtest

from embeddings.backbones.names import PRESETS
from scripts import reference
from scripts.matrix_pages import PageStyle, draw_grid, draw_page
from tests.conftest import get_shared_path
from tests.vasr.data.drawn_matrices import draw_matrix, write_table
from vasr.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FLAG_OVERRIDES = {
    "train": ["--max-steps=2"],
    "compare": ["--max-steps=2"],
    "demo": ["--max-steps=1"],
    "generate": ["--count=20"],
    "build": ["--count=600"],
    "serve": ["--port=0"],
    "reproduce": ["--budget=0.0005", "--seeds=1"],
}
PRETRAINED_CLIP = PRESETS["clip-b32"]
OUTPUT_FLAGS = ("--out", "--export", "--predictions", "--preview", "--sweep-table", "--table")
# The local directory that replaces each kind of Hub repository.
HUB_MOCKS = {"dataset": "DATA", "model": "RUN"}
# Shell scripts that imitate a one-node Slurm cluster.
SLURM_MOCKS = {
    "sbatch": 'shift 6; SLURM_JOB_NODELIST=a SLURM_JOB_NUM_NODES=1 SLURM_JOB_ID=$$ exec bash "$@"',
    "scontrol": "echo localhost",
    "srun": 'shift 3; exec "$@"',
}


def is_scored(row):
    """Return whether the row's interval is informative, and covers SciPy's for as many independent problems."""
    problem_count = row.get("labelled", row["n"])
    correct_count = round(row["accuracy"] * problem_count, 3)  # fractional with ties, or with several seeds
    max_low = binomtest(math.ceil(correct_count), problem_count).proportion_ci(method="wilson").low
    min_high = binomtest(math.floor(correct_count), problem_count).proportion_ci(method="wilson").high
    low, high = row["ci95"]
    return low <= max_low + 1e-6 and high >= min_high - 1e-6 and high - low < 1


def has_unbiased_candidates(result):
    """Return whether `candidates-only` is at chance. Probes that see A, B or C can exceed it on leak-free data."""
    (probe,) = (probe for probe in result["probes"] if probe["name"] == "candidates-only")
    return probe["ci95"][0] <= result["chance"]


# A predicate on each command's `--json` output.
RESULT_CHECKS = {
    "audit": lambda result: has_unbiased_candidates(result) and not result["findings"],
    "build": lambda result: result["problems"] == {"train": 480, "dev": 40, "test": 80},
    "cache": lambda result: result["spaces"] or result["removed"],
    "compare": lambda result: len(result["results"]) > 4 and all(map(is_scored, result["results"])),
    "demo": lambda result: "pong" in [row["reasoner"] for row in result["results"] if is_scored(row)],
    "embed": lambda result: result["images"] > 100 and not result["failed"],
    "eval": lambda result: result["labelled"] == result["n"] and is_scored(result),
    "export": lambda result: result["problems"] == 80 and Path(result["manifest"]).is_file(),
    "generate": lambda result: result["problems"] in (20, 7 * 20),
    "label": lambda result: result["images"] > 100 and len(result["facets"]) > 1,
    "pack": lambda result: result["problems"] == 60 and not result["failures"],
    "report": lambda result: result["shown"] == result["problems"] and len(result["runs"]) > 1,
    "reproduce": lambda result: result["estimate"] > 0 or any(row["values"] for row in result["rows"]),
    "serve": lambda result: result["url"].startswith("http://127.0.0.1:"),
    "solve": lambda result: len({answer["image"] for answer in result["ranking"]}) in (4, 8, 10),
    "train": lambda result: result["steps"] or result["reasoner"] in ("arithmetic", "facets"),
}


def override_flags(arguments, flags):
    """Return `arguments` with `flags`, each `--name=value`, replacing any `--name value` of the same name."""
    names = {flag.partition("=")[0] for flag in flags}
    return [argument for previous, argument in pairwise(["", *arguments]) if not names & {previous, argument}] + flags


def get_make_recipe(arguments):
    """Return the last command that a `make` call would run, as a list of arguments."""
    output = subprocess.check_output([*arguments, "--dry-run", "--no-print-directory"], cwd=ROOT, text=True)
    return output.splitlines()[-1].split()


def iter_commands(code, variables):
    """Yield each command of a shell block as a list of arguments, and record its assignments in `variables`."""
    for line in code.replace("\\\n", " ").splitlines():
        arguments = shlex.split(Template(line).substitute(variables), comments=True)
        while arguments and (assignment := re.fullmatch(r"(\w+)=(.*)", arguments[0])):
            variables[assignment[1]], arguments = assignment[2], arguments[1:]
        if arguments:
            yield arguments


def check_command(arguments, run_cli, backbone):
    """Run one shell command of the manual, shortened by `FLAG_OVERRIDES`, and check its result."""
    flags = next((flags for name, flags in FLAG_OVERRIDES.items() if name in arguments), [])
    if "reproduce" in arguments and not {"kiva", "--reasoners"} & set(arguments):
        flags = [*flags, "--reasoners=candidates-only"]  # the papers' models are tested elsewhere
    line = shlex.join(arguments)
    if arguments[0] == "vasr":
        status, stdout, stderr = run_cli(*override_flags(arguments[1:], flags), "--json")
        assert status == 0, f"{line}: {stderr}"
        assert RESULT_CHECKS[arguments[1]](json.loads(stdout)), f"{line}: {stdout}"
        if "--dry-run" not in arguments:
            assert all(Path(path).exists() for flag, path in pairwise(arguments) if flag in OUTPUT_FLAGS), line
    elif arguments[0] == "make":
        assert get_make_recipe(arguments)  # the fixture `demo_directory` runs the recipe of `make demo`
    elif arguments[0] == "source":
        assert arguments[1] == ".venv/bin/activate"
    else:
        # A launcher's processes do not inherit the patched presets, and a finished run needs `--epochs`.
        flags = [f"--backbone={backbone}", *(["--epochs=1"] if flags else [])]
        process = subprocess.run(override_flags(arguments, flags), capture_output=True, text=True)
        assert process.returncode == 0, f"{line}: {process.stderr}"
        assert re.search(r"[1-9]\d* images|\d\.\d%", process.stdout), f"{line}: {process.stdout}"


def create_inputs(text, request):
    """Create in the working directory the files and directories that the examples in `text` name."""
    photo_dataset = request.getfixturevalue("photo_dataset")
    for name, source in {"DATA": photo_dataset, "OTHER": photo_dataset, "photos": photo_dataset / "images"}.items():
        if name in text:
            shutil.copytree(source, name)
    for name, directory in zip("abc", ("cat/plain", "cat/outline", "coffee/plain"), strict=True):
        shutil.copy(photo_dataset / "images" / directory / "0.jpg", f"{name}.jpg")
    if "--matrix grid.png" in text:
        context, candidates, _ = draw_matrix()
        Path("grid.png").write_bytes(draw_grid(context, PageStyle("table")))
        draw_page(candidates[:4], 4, PageStyle("boxes")).save("options.png")
    if "puzzles" in text:
        write_table(Path("puzzles/train.csv"), range(4))
        write_table(Path("puzzles/dev.csv"), range(4, 9))
    if "make demo" in text:
        os.symlink(request.getfixturevalue("demo_directory"), "demo")
    if "neutral.tar.gz" in text:
        with tarfile.open("neutral.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(get_shared_path("pgm/attr.rel.pairs"), "neutral")
    if "--data KiVA" in text:
        os.symlink(get_shared_path("kiva"), "KiVA")
    os.symlink(ROOT / "scripts", "scripts")
    os.mkdir("bin")
    for name, script in SLURM_MOCKS.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{script}\n")
        Path("bin", name).chmod(0o755)


@pytest.fixture(scope="module")
def tiny_presets(tiny_backbone, tiny_clip_backbone):
    """Resolve every backbone preset to a small model with random weights."""
    with pytest.MonkeyPatch.context() as patch:
        for name in PRESETS:
            patch.setitem(PRESETS, name, f"timm:local-dir:{tiny_backbone}")
        patch.setitem(PRESETS, "clip-b32", f"open_clip:{tiny_clip_backbone}")
        yield


@pytest.fixture(scope="module")
def demo_directory(tiny_presets, tmp_path_factory):
    """The output of `make demo`, with one training step."""
    directory = tmp_path_factory.mktemp("make")
    program, *arguments = get_make_recipe(["make", "demo"])
    assert program == ".venv/bin/vasr"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert main([*arguments, *FLAG_OVERRIDES["demo"], "--cache=cache"]) == 0
    return directory / "demo"


@pytest.fixture
def run_examples(request, run_cli, tiny_presets, tiny_backbone, tmp_path, monkeypatch):
    """Return a function that runs a page's code blocks in order, in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for directory in (Path(sys.executable).parent, tmp_path / "bin"):
        monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    monkeypatch.setattr("reasoners.ops.chunks.MIN_PROBLEMS_TO_COMPILE", sys.maxsize)
    monkeypatch.setattr("vasr.web.serve.Server.wait", lambda server: server.wait_until_ready().stop())

    def run_page(page):
        text, variables, namespace = page.read_text(), {}, {}
        create_inputs(text, request)
        if re.search(r"^vasr label", text, re.MULTILINE):  # `build` finds no analogies in a random model's labels
            monkeypatch.setitem(PRESETS, "clip-b32", PRETRAINED_CLIP)
        if re.search(r"^vasr .*hf:", text, re.MULTILINE):
            monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda _, repo_type, **__: HUB_MOCKS[repo_type])
        for language, code in CODE_BLOCK.findall(text):
            if module_header := re.match(r"# (\w+\.py)\n", code):
                Path(module_header[1]).write_text(code)
            elif language == "python":
                exec(code, namespace)
            else:
                for arguments in iter_commands(code, variables):
                    check_command(arguments, run_cli, tiny_backbone)

    return run_page


@pytest.mark.parametrize("change", [{"accuracy": 0.6}, {"ci95": [0.49, 0.51]}, {"ci95": [0, 1]}])
def test_is_scored_rejects_inconsistent_row(change):
    row = {"n": 80, "accuracy": 0.5, "ci95": [0.38, 0.62]}
    assert is_scored(row)
    assert not is_scored(row | change)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, run_examples):
    run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_reference_matches_code():
    text = reference.render_page()
    assert reference.PAGE.read_text() == text, "run python -m scripts.reference"
    assert "| None |" not in text  # every argument has help text
