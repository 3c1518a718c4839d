"""The `worldlab` command, which `python -m worldlab` starts too."""

import gc

from app.cli import cli

# At Python's default of 700, a fifth of the time to import torch goes to collecting garbage.
gc.set_threshold(10_000)

if __name__ == "__main__":
    cli(prog_name="worldlab")
