"""The `itersolve` command. Exit status: 0 converged, 1 not converged, 2 bad input."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack

import typer

from itersolve.cli import across_ranks
from itersolve.cli.commands import app
from itersolve.cli.report import print_message, warnings_as_lines
from itersolve.errors import Error
from itersolve.support.terminal import silent_if

__all__ = ["main"]

_BAD_INPUT = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141

# Typer does not export this class, and its module differs between versions.
_UsageError: type[Exception] = typer.BadParameter.__mro__[1]


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal can spell µs
    with ExitStack() as until_reported:
        return _run(arguments, until_reported)


def _run(arguments: list[str], until_reported: ExitStack) -> int:
    try:
        if "--mpi" in arguments:  # before they are parsed, so that a typo too is reported only once
            until_reported.enter_context(silent_if(across_ranks.world().rank != 0))
        with warnings_as_lines():
            command = typer.main.get_command(app).main(arguments, prog_name="itersolve", standalone_mode=False)
            status: int = command if isinstance(command, int) else command.run()  # --help gives a status
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print_message("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (ValueError, TypeError, OSError, MemoryError, Error, _UsageError) as error:
        print_message(f"error: {_cause(error)}")
        return _BAD_INPUT


def _cause(error: Exception) -> str:
    if hasattr(error, "format_message"):
        return f"{error.format_message()} (--help lists the options)"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return str(error)
