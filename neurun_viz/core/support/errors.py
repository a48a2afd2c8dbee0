"""The errors that are reported to the user as one line."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from neurun_viz.core.support.options import format_option

# numpy rejects a corrupt model's operands with these, so they do not prove a bug.
_OPERAND_ERRORS = (ValueError, IndexError, ArithmeticError, TypeError, RuntimeWarning)

error_log: ContextVar[list[Exception] | None] = ContextVar("error_log", default=None)
"""If set, collects the reported errors so that their tracebacks can be printed."""


class NeurunError(Exception):
    """Shown as one line, without a traceback."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message.rstrip('.')}. {self.hint}" if self.hint else self.message

    def __reduce__(self) -> tuple[Any, ...]:
        # Bypasses __init__, whose parameters differ from `args` in subclasses.
        return type(self).__new__, (type(self), *self.args), vars(self)


class ModelError(NeurunError):
    """The model cannot be read, or violates an invariant of the IR."""


class InputError(NeurunError):
    """An input value is incompatible with the model."""


class KernelError(NeurunError):
    """An operation's operands or attributes violate its definition."""


class UnsupportedError(KernelError):
    """A valid operation, attribute or type that cannot be computed correctly."""


class LimitError(NeurunError):
    """One of the `Limits` would be exceeded."""


class InternalError(NeurunError):
    """An exception that none of our checks anticipated. Its `__cause__` has the traceback."""


def convert_kernel_error(error: Exception) -> NeurunError:
    """Return the error to report for an exception raised while building or evaluating an operation."""
    if isinstance(error, NeurunError):
        return error
    if isinstance(error, MemoryError):
        hint = f"If the machine has more, use {format_option('limits.memory', ...)}."
        return LimitError("out of memory", hint=hint)
    cause = "invalid operands or internal error" if isinstance(error, _OPERAND_ERRORS) else "internal error"
    converted = InternalError(f"{cause} ({type(error).__name__}: {error})")
    converted.__cause__ = error
    return converted


@contextmanager
def suppress_operand_errors() -> Iterator[None]:
    """For speculative evaluation: ignore errors that a model can cause, but raise InternalError for a bug."""
    try:
        yield
    except Exception as error:
        converted = convert_kernel_error(error)
        if isinstance(converted, InternalError) and not isinstance(converted.__cause__, _OPERAND_ERRORS):
            raise converted from converted.__cause__


def log_error(error: Exception) -> None:
    if (errors := error_log.get()) is not None:
        errors.append(error)


class UnknownNameError(NeurunError):
    """An unknown name. The hint suggests the closest known name."""

    def __init__(self, kind: str, name: str, known_names: Iterable[str], *, location: str = "") -> None:
        import difflib

        choices = {choice.lower(): choice for choice in known_names}
        hint = None
        if close_matches := difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5):
            hint = f"Did you mean {choices[close_matches[0]]!r}?"
        elif 0 < len(choices) <= 12:
            hint = f"Choose from {', '.join(choices.values())}."
        super().__init__(f"{location}{': ' if location else ''}unknown {kind} {name!r}", hint=hint)


def parse_choice(text: str, kind: str, choices: Collection[str], *, location: str = "") -> str:
    """Match `text` case-insensitively against `choices`, which are lowercase."""
    if text.lower() not in choices:
        raise UnknownNameError(kind, text, choices, location=location)
    return text.lower()
