"""The console outside the TUI: commands from the command line, a pipe or a prompt."""

import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from neurun_viz.cli.exit_codes import ExitCode
from neurun_viz.cli.output import print_message, print_result
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.completion import complete_line
from neurun_viz.core.console.session import Session
from neurun_viz.core.console.status_text import format_comparison_notes, format_position
from neurun_viz.core.debug.stops import Stop
from neurun_viz.core.reports.info import format_caveats
from neurun_viz.core.support.errors import NeurunError, log_error
from neurun_viz.core.support.hangup import exit_on_hangup

# '#' followed by a digit is an operation number.
_BLANK_OR_COMMENT = re.compile(r"\s*(?:#(?![0-9])|$)")


def run_console(session: Session, lines: Iterable[str]) -> int:
    print_message(*session.plan.notes, *session.debugger.notes, *format_caveats(session.plan.model))
    print_message(*format_comparison_notes(session))
    if lines or not sys.stdin.isatty():
        return _run_script(session, lines or sys.stdin)
    print_result([format_position(session), "Type help for the commands."])
    with exit_on_hangup(0):
        for line in _read_commands(session):
            try:
                print_result(_execute_interruptibly(session, line).lines)
            except NeurunError as error:
                log_error(error)
                print_message(f"error: {error}")
            if session.is_closed:
                break
    return ExitCode.SUCCESS


def _run_script(session: Session, lines: Iterable[str]) -> int:
    """Stop at the first invalid command. The exit code reflects breakpoints and a failed run."""
    exit_code = ExitCode.SUCCESS
    for line in (line for text in lines for line in re.split("[\r\n]", text.removeprefix("\ufeff"))):
        if _BLANK_OR_COMMENT.match(line):
            continue
        reply = session.execute(line)
        print_result(reply.lines)
        if isinstance(reply.value, Stop) and reply.value.kind == "breakpoint":
            exit_code = ExitCode.FINDING
        if session.is_closed:
            break
    stop = session.debugger.stopped
    return ExitCode.ERROR if stop is not None and stop.kind == "failure" else exit_code


def _execute_interruptibly(session: Session, line: str) -> Reply:
    previous = signal.signal(signal.SIGINT, lambda *_: session.debugger.pause())
    try:
        return session.execute(line)
    finally:
        signal.signal(signal.SIGINT, previous)


def _read_commands(session: Session) -> Iterator[str]:
    """An empty line repeats the last command."""
    with suppress(ImportError):
        import readline

        readline.set_completer_delims("")
        readline.set_completer(lambda text, match_index: [*complete_line(session, text), None][match_index])
        readline.parse_and_bind("bind ^I rl_complete" if readline.backend == "editline" else "tab: complete")
    line = ""
    while True:
        try:
            entered_line = input("(nv) ").strip()
        except KeyboardInterrupt:
            print()
            continue
        except EOFError:
            print()
            return
        if not _BLANK_OR_COMMENT.match(line := entered_line or line):
            yield line
