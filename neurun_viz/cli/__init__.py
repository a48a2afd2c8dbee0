"""The command line. Heavy imports stay inside the commands, so that --help and completion are quick."""

import os
import signal
import sys

from neurun_viz.cli.exit_codes import ExitCode


def main() -> None:
    # Runs use one BLAS thread anyway; without this, importing numpy starts one for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Unwinding, unlike the default action, removes half-written files and ends the workers.
    for signal_number in signal.Signals:
        if signal_number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda signal_number, _: sys.exit(128 + signal_number))
    for name in ("stdin", "stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115 - replaces a closed stream
        elif hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        sys.exit(_run_program())
    except KeyboardInterrupt:
        sys.exit(ExitCode.INTERRUPTED)


def _run_program() -> int:
    """Run the command, and convert any exception to a message and an exit code."""
    import click

    from neurun_viz.cli.commands import format_cli_option, program
    from neurun_viz.cli.output import print_message
    from neurun_viz.core.support.errors import NeurunError, convert_kernel_error
    from neurun_viz.core.support.files import open_protection_scope
    from neurun_viz.core.support.options import option_formatter

    with option_formatter.set(format_cli_option), open_protection_scope(set()):
        try:
            return program.main(prog_name="neurun-viz", standalone_mode=False) or ExitCode.SUCCESS
        except click.Abort:
            return ExitCode.INTERRUPTED
        except click.ClickException as error:
            print_message(f"error: {error.format_message()}")
        except (NeurunError, MemoryError) as error:
            print_message(f"error: {convert_kernel_error(error)}")
        except Exception as error:
            print_message(f"error: {_describe_bug(error)}")
    return ExitCode.ERROR


def _describe_bug(error: Exception) -> str:
    return (
        f"internal error ({type(error).__name__}: {error}). "
        "This is a bug in neurun-viz; please report it with the output of --traceback."
    )
