"""The `vasr` command: parse the arguments, call the function of the same name, and print its result."""

import atexit
import dataclasses
import gc
import io
import json
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NoReturn

import vasr
from embeddings.runtime.process import configure, get_world_size, is_main_process
from vasr.cli.arguments import build_parser

QUIET_ENVIRONMENT = {"WANDB_SILENT": "true", "PYTHONWARNINGS": "ignore"}  # for the tracker and worker processes


def run_script() -> NoReturn:
    """Run `main` as the process's entry point, and exit with its status."""
    # Importing torch creates so many objects that garbage collection would dominate a short command.
    gc.set_threshold(200_000)
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # run operators that MPS lacks on the CPU
    configure(distributed=True)
    distributed = get_world_size() > 1
    status = None
    # Registered first, so that it runs last: after threads are joined, and after the libraries' handlers.
    atexit.register(lambda: status is None or _exit_without_teardown(status))
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; the exit would try to flush again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except Exception:
        if not distributed:
            raise
        traceback.print_exc()
        status = 1
    if status and distributed:  # exit now: an orderly shutdown would deadlock with the other ranks
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _exit_without_teardown(status: int) -> NoReturn:
    """Flush open files and end the process. Destroying torch's modules would take seconds."""
    for candidate in gc.get_objects():
        if type(candidate) in (io.TextIOWrapper, io.BufferedWriter):  # such as a log of a user's reasoner
            with suppress(OSError, ValueError):  # it is closed, or its pipe is broken
                candidate.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    is_main = is_main_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name can be any bytes
    try:
        arguments = vars(build_parser().parse_args(argv))
        command, as_json, quiet = arguments.pop("command"), arguments.pop("json", False), arguments.pop("quiet", False)
        with (
            _log_to_stderr(logging.INFO if is_main else logging.WARNING),
            _suppress_output() if quiet else nullcontext(),
        ):
            if command == "serve":  # its address is printed first
                result = vasr.serve(**arguments, block=False)
                _print_result(command, result, as_json)
                result.wait()
                return 0
            if "queries" in arguments and "out" not in arguments:
                raise vasr.UserError("--queries needs --out F.csv, for the table of answers.")
            result = getattr(vasr, command)(**arguments)
    except (vasr.UserError, PermissionError) as error:
        print(f"vasr: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("vasr: stopped. Run the same command to resume from the saved state.", file=sys.stderr)
        return 130
    if is_main:
        _print_result(command, result, as_json)
    return 0


def _print_result(command: str, result: Any, as_json: bool) -> None:
    if as_json:
        print(json.dumps(dataclasses.asdict(result), indent=2), flush=True)
    else:
        from vasr.cli.display import show_result

        show_result(command, result)


@contextmanager
def _suppress_output() -> Iterator[None]:
    """Suppress all warnings, logs and progress bars. Errors are still logged."""
    added = {name: value for name, value in QUIET_ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        for name in added:
            os.environ.pop(name, None)


@contextmanager
def _log_to_stderr(level: int) -> Iterator[None]:
    log, handler = logging.getLogger("vasr"), logging.StreamHandler()
    log.setLevel(level)
    log.addHandler(handler)
    log.propagate = False  # a library may give the root logger a handler, which would repeat each line
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
