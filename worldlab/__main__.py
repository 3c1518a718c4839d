"""The `worldlab` command, which `python -m worldlab` starts too."""

from app.cli import cli

if __name__ == "__main__":
    cli(prog_name="worldlab")
