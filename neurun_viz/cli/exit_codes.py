"""The exit codes of all commands."""

from enum import IntEnum


class ExitCode(IntEnum):
    SUCCESS = 0
    FINDING = 1
    """A breakpoint was hit, or a comparison diverged."""
    ERROR = 2
    INTERRUPTED = 130
