"""The `distkern` command. It holds no numerics."""

from importlib import import_module
from typing import Any

import click

from distkern.version import __version__

# Each command's module in this package, which is imported only when it is needed.
_COMMANDS = {
    "sum": "sums",
    "plan": "sums",
    "distortion": "sums",
    "kde": "density",
    "mmd": "discrepancy",
    "mmd-test": "discrepancy",
    "mmd-flow": "discrepancy",
    "thin": "coresets",
    "sparsify": "quadrature",
    "spectrum": "spectral",
    "fit": "fourier",
    "predict": "fourier",
    "ingest": "files",
    "info": "files",
    "demo": "demo",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"distkern.cli.{_COMMANDS[cmd_name]}"), f"{cmd_name.replace('-', '_')}_command"
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort):  # These are RuntimeErrors too.
            raise
        except (ValueError, TypeError, OSError, MemoryError, FloatingPointError, RuntimeError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(__version__)
def main() -> None:
    """Kernel computations on point sets larger than memory."""
