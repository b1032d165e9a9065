"""The entry point for `python -m vasr`, `torchrun -m vasr` and `accelerate launch -m vasr`."""

from vasr.cli import run_script

run_script()
