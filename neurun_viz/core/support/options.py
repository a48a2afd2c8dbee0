"""Names an option in a message, in the syntax of the interface that the user is calling."""

from collections.abc import Callable
from contextvars import ContextVar

type OptionFormatter = Callable[[str, object], str]


def _format_python_argument(name: str, value: object) -> str:
    group, _, field = name.rpartition(".")
    argument = field if value is None else f"{field}={'...' if value is ... else repr(value)}"
    return f"Limits({argument})" if group == "limits" else argument


option_formatter: ContextVar[OptionFormatter] = ContextVar("option_formatter", default=_format_python_argument)


def format_option(name: str, value: object = None) -> str:
    """`name` is the Python parameter, such as sample_rate or limits.steps. `...` stands for any value."""
    return option_formatter.get()(name, value)
