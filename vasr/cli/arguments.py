"""The argument parser. An omitted option is not passed on, so defaults are defined only in the functions."""

import argparse
from typing import Any

import vasr
from vasr.cli.actions import (
    CommandParser,
    KeyValueAction,
    OptionalPathsAction,
    StoreOnceAction,
    TextPairAction,
    WhereAction,
    WordListAction,
)
from vasr.cli.options import BACKBONE_FLAGS, DATA_FLAGS, LIST_OPTION, OPTIONS, TRAIN_FLAGS


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vasr", description="A is to B as C is to ? Start with `vasr demo`.")
    parser.add_argument("--version", action="version", version=f"vasr {vasr.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=CommandParser)

    def add_command(name: str, summary: str, *shared_flags: str, required: tuple[str, ...] = ()) -> Any:
        subparser = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
        subparser.register("action", None, StoreOnceAction)
        subparser.register("action", "keywords", KeyValueAction)
        subparser.register("action", "word_lists", WordListAction)
        groups: dict[str, Any] = dict.fromkeys(DATA_FLAGS, subparser.add_argument_group("reading images and data"))
        groups |= dict.fromkeys(("--json", "--quiet"), subparser.add_argument_group("output"))
        for flag in (*shared_flags, "--json", "--quiet"):
            groups.get(flag, subparser).add_argument(
                flag, **OPTIONS[flag], **({"required": True} if flag in required else {})
            )
        return subparser.add_argument

    add_argument = add_command(
        "demo", "Solve analogies among sample images, then train and compare", *BACKBONE_FLAGS, "--max-steps"
    )
    add_argument("task", nargs="?", metavar="raven", help="solve generated Raven matrices from pixels instead")
    add_argument("--out", metavar="DIR", help="save the result image, the sample images and the runs here")

    add_argument = add_command(
        "embed",
        "Cache the vectors of a directory, a zip, tar shards or a data set",
        *BACKBONE_FLAGS,
        "--images",
        "--variant",
        "--omit",
    )
    add_argument("path", metavar="PATH", help="the images, or a data set that names them")
    add_argument("--export", metavar="F.npz", help="also write `names` and `vectors` to this file")
    add_argument("--part", metavar="I/N", help="embed only part I of N, for caches that are merged afterwards")

    add_argument = add_command(
        "train", "Train a reasoner, or resume its run", "data", *TRAIN_FLAGS, *DATA_FLAGS, required=("--reasoner",)
    )
    add_argument("--out", required=True, metavar="RUN", help="the run's directory")

    scoring_flags = "--split", "--include-seen", *DATA_FLAGS
    add_argument = add_command(
        "eval",
        "Score a run, a training-free reasoner, or another system's answers",
        "data",
        "--run",
        "--reasoner",
        "--option",
        "--facet",
        *scoring_flags,
    )
    add_argument("--answers", metavar="F.csv", help="score this table of problem ids and choices or scores")
    add_argument("--gallery", action="store_true", help="also search all the split's images for each answer")
    add_argument(
        "--labels", metavar="F.csv", help="labels that define a correct search result (default: the data's labels.csv)"
    )
    add_argument("--predictions", metavar="F.csv", help="write each problem's prediction here")
    add_argument("--submission", metavar="F.csv", help="write VASR's leaderboard file: a column B' of 1-based choices")

    redefined_flags = "--backbone", "--reasoner", "--option", "--seed"
    shared_flags = (flag for flag in (*TRAIN_FLAGS, *scoring_flags) if flag not in redefined_flags)
    add_argument = add_command("compare", "Train and score several reasoners beside the controls", *shared_flags)
    add_argument("data", nargs="+", **OPTIONS["data"])
    add_argument("--backbone", action="append", help=OPTIONS["--backbone"]["help"] + "; repeatable")
    add_argument(
        "--option", **OPTIONS["--option"] | {"help": "for each reasoner that has it, or as NAME.KEY=VALUE for one"}
    )
    add_argument(
        "--runs",
        "--run",
        metavar="RUN",
        help="also score these finished runs, directories of runs, or tables of answers",
        **LIST_OPTION,
    )
    add_argument("--table", action="append", metavar="FILE", help="write the table as .csv, .md or .tex; repeatable")
    add_argument("--seeds", type=int, metavar="N", help="train with this many consecutive seeds")
    add_argument("--seed", **OPTIONS["--seed"] | {"help": "the first seed (default: 0)"})
    add_argument(
        "--sweep",
        action="word_lists",
        metavar="NAME=V1,V2…",
        help="try these values of a reasoner's option or a training setting, and select on dev; repeatable",
    )
    add_argument(
        "--sweep-table", action="append", metavar="FILE", help="write every setting's dev accuracy, as --table does"
    )
    add_argument(
        "--name",
        dest="names",
        action=TextPairAction,
        metavar="OLD=NEW",
        help="rename a row, backbone or data set in the tables; repeatable",
    )
    add_argument("--reasoners", "--reasoner", metavar="NAME", help="default: all that support the data", **LIST_OPTION)
    add_argument("--out", metavar="DIR", help="save the runs here, so that the command can resume")

    add_argument = add_command(
        "export",
        "Write each problem as an image and a prompt, for a model or for people",
        "data",
        "--images",
        "--variant",
        "--omit",
        "--cache",
    )
    add_argument("--split", help="the split to export (default: test)")
    add_argument("--out", required=True, metavar="DIR", help="a new directory for the problems and the answer key")

    add_argument = add_command(
        "solve",
        "Answer an analogy, a table of them, or a matrix",
        "--run",
        "--reasoner",
        "--option",
        "--facet",
        "--feedback",
        *BACKBONE_FLAGS,
        "--embeddings",
        "--images",
    )
    add_argument(
        "a", metavar="A", help="an image or text:WORDS, as B and C are; or alone, a Raven matrix's npz file"
    ).required = False
    for name in "bc":  # nargs="?" would not allow an option between the positionals
        add_argument(name, metavar=name.upper(), help="an image or text:WORDS").required = False
    add_argument(
        "candidates", nargs="*", action="extend", metavar="CANDIDATE", help="the images to choose from"
    ).required = False
    add_argument("--change", metavar="WORDS", help="the change in words; omit A and B, and give C first")
    add_argument(
        "--matrix",
        metavar="IMAGE",
        help="one image of a matrix, or its 3 or 8 panels; then the candidates, as files or as one strip",
        **LIST_OPTION,
    )
    add_argument(
        "--candidates", metavar="IMAGE", help="the candidates, where --matrix would take them for panels", **LIST_OPTION
    )
    add_argument(
        "--queries", metavar="F.csv", help="a table with A_img, B_img and C_img, or C_img and change; needs --out"
    )
    add_argument(
        "--gallery",
        metavar="DIR",
        help="search this directory, zip, shards, table of labels or embeddings file instead of given candidates",
    )
    add_argument(
        "--pair", dest="pairs", nargs=2, action="append", metavar=("A2", "B2"), help="another example; repeatable"
    )
    add_argument(
        "--where",
        action=WhereAction,
        metavar="COLUMN=LABEL,LABEL…",
        help="filter the gallery by a column or by date_taken; also price=10..50 and 'price<50'; repeatable",
    )
    add_argument("--exclude", metavar="IMAGE", help="never answer with these images or their copies", **LIST_OPTION)
    add_argument(
        "--top",
        type=int,
        metavar="N",
        help="number of answers (default: all candidates, 10 from a gallery, 1 with --queries)",
    )
    add_argument(
        "--shortlist", type=int, metavar="N", help="images in each shortlist of a large gallery (default: 200)"
    )
    add_argument("--out", metavar="F.png", help="draw the analogy and the answers; with --queries, the table F.csv")

    add_argument = add_command(
        "serve", "Serve an interactive page and a JSON API", "--facet", "--feedback", *BACKBONE_FLAGS, "--images"
    )
    add_argument("photos", metavar="PHOTOS", help="a directory, a zip, tar shards or a table of labels")
    add_argument("--port", type=int, metavar="N", help="default: 8765; 0 selects a free port")
    add_argument("--host", metavar="ADDRESS", help="listen on this address instead of 127.0.0.1")
    add_argument("--token", help="default: $VASR_TOKEN, else a random one")
    add_argument("--allow-host", action="append", metavar="NAME", help="also accept this Host header; repeatable")
    add_argument("--runs", "--run", metavar="RUN", help="also offer these runs, or directories of runs", **LIST_OPTION)
    add_argument(
        "--reasoners", "--reasoner", metavar="NAME", help="also offer these, such as correspondence", **LIST_OPTION
    )

    add_argument = add_command(
        "label", "Label images with a text model, for `build`", "--facet", *BACKBONE_FLAGS, "--embeddings", "--images"
    )
    add_argument("photos", metavar="PHOTOS", help="a directory, a zip, tar shards or a table of paths")
    add_argument("--out", required=True, metavar="F.csv", help="the table of labels")
    add_argument(
        "--min-confidence",
        type=float,
        metavar="P",
        help="omit labels with a lower probability (default: slightly above chance)",
    )

    add_argument = add_command("build", "Build analogies from labelled images", "--images", "--seed", "--cache")
    add_argument(
        "labels", metavar="LABELS", help="a table with a `path` column and labels, or directories named by label"
    )
    add_argument("--out", required=True, metavar="DIR", help="output directory for the train, dev and test tables")
    add_argument("--count", type=int, metavar="N", help="analogies over all three splits (default: 15,000)")
    add_argument("--distractors", choices=("difficult", "random"), help="default: difficult")
    add_argument("--columns", metavar="NAME", help="the labels to use (default: all)", **LIST_OPTION)
    add_argument(
        "--group-by", metavar="COLUMN", help="put rows with equal values in one split (default: `label`'s group)"
    )

    add_command("audit", "Find leaks, near-duplicates and shortcuts in a data set", "data", *DATA_FLAGS)

    add_argument = add_command("report", "Write one self-contained page to browse results", *scoring_flags)
    add_argument("--reasoners", "--reasoner", metavar="NAME", help="custom reasoners that the runs use", **LIST_OPTION)
    add_argument("runs", nargs="+", metavar="RUN", help="a run, a directory of runs, or a table of answers")
    add_argument("--out", required=True, metavar="F.html", help="the output page")
    add_argument("--data", help="default: the data that the first run trained on")
    add_argument("--limit", type=int, metavar="N", help="problems to show as images (default: 2,000)")

    add_argument = add_command("generate", "Generate Raven matrices", "--seed", "--omit", "--size")
    add_argument(
        "kind", metavar="KIND", help="i-raven, i-raven-mesh, or an A-I-RAVEN regime such as a-color or a-color-p"
    )
    add_argument("--out", required=True, metavar="DIR", help="output directory")
    add_argument("--count", type=int, metavar="N", help="problems per configuration (default: 10,000)")
    add_argument("--configurations", metavar="NAME", help="some of: center 2x2 3x3 l-r u-d o-ic o-ig", **LIST_OPTION)
    add_argument(
        "--format", choices=("store", "raven"), help="a panel store (default), or the published npz and XML files"
    )
    add_argument("--preview", metavar="F.png", help="draw some of the matrices")

    add_argument = add_command("pack", "Pack published npz files or their archive into a panel store", "--size")
    add_argument("path", metavar="PATH", help="a directory of npz files, or its archive")
    add_argument("--out", required=True, metavar="DIR", help="the store's directory")

    embedding_flags = ("--backbone", "--fast", "--images", "--cache", "--device")
    add_argument = add_command(
        "reproduce", "Reproduce a paper's table, beside its published results", "--log-with", *embedding_flags
    )
    add_argument(
        "table", metavar="TABLE", help="i-raven, a-i-raven, pgm, vap, vasr, ablations, rule-omission, kiva, or all"
    )
    add_argument("--data", metavar="DIR", help="the published data sets; Raven sets that are not there are generated")
    add_argument("--out", metavar="DIR", help="for the generated data, the runs and the tables (default: runs/papers)")
    add_argument(
        "--budget", type=float, metavar="FRACTION", help="use this fraction of the data and epochs, such as 0.05"
    )
    add_argument("--seeds", type=int, metavar="N", help="default: 3, and 1 for rule-omission")
    add_argument(
        "--reasoners",
        metavar="NAME",
        help="measure only these; a reasoner that is not in the table adds a row",
        **LIST_OPTION,
    )
    add_argument(
        "--dry-run", action="store_true", help="estimate the time and show what is finished, but train nothing"
    )

    add_argument = add_command("cache", "List the vector cache, or prune it", "--cache")
    add_argument(
        "--prune",
        nargs="*",
        action=OptionalPathsAction,
        metavar="PATH",
        help="delete the vectors of deleted or changed files, and of these missing directories",
    )
    add_argument("--remove", metavar="ID", help="delete all vectors of these ids or backbones", **LIST_OPTION)
    add_argument("--merge", metavar="DIR", help="add the vectors of these other caches", **LIST_OPTION)
    add_argument("--dry-run", action="store_true", help="count the changes without applying them")
    return parser
