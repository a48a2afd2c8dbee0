"""Commands that control the interface. The TUI executes them immediately, even during a run."""

from typing import Any

from neurun_viz.core.console.command_table import GROUPS
from neurun_viz.core.console.session import COMMANDS, Session
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_table

THEMES = ("dark", "light")


def _register_tui_command(signature: str, summary: str, **options: Any) -> None:
    @COMMANDS.register(signature, summary, **options)
    def reject_command(session: Session, _: str) -> None:
        raise NeurunError(f"{signature.split()[0]} works only in the TUI")


_register_tui_command(
    "console", "Open the console. Tab completes a command; ↑ and ↓ recall earlier ones.", keys=":", footer="console"
)
_register_tui_command("maximize", "Maximize or restore the focused pane. Tab moves the focus.", keys="M")
_register_tui_command(
    "theme [dark|light]", "Switch between the dark and the light theme.", keys=["ctrl+t"], choices=lambda _: THEMES
)
_register_tui_command("open [FILE]", "Open another model.", is_path=True, keys=["ctrl+o"])


@COMMANDS.register(
    "help [COMMAND]",
    keys="?",
    aliases=["h", "?"],
    footer="help",
    choices=lambda _: [command.name for command in COMMANDS],
)
def _show_help(session: Session, name: str) -> list[str]:
    """List the commands and their keys, or describe one."""
    if name:
        command = COMMANDS.get_command(name)
        alternatives = [f"key: {command.key_label}", *(f"also: {alias}" for alias in command.aliases)]
        return [f"{command.name} {command.usage}".rstrip(), command.summary, ", ".join(alternatives)]
    lines = []
    for group in GROUPS:
        rows = [(f"  {c.name} {c.usage}", c.summary) for c in COMMANDS if c.group == group]
        lines += [group.capitalize(), *format_table(rows)]
    return lines


@COMMANDS.register("quit", keys="q", aliases=["q", "exit"], footer="quit")
def _close_session(session: Session, _: str) -> None:
    """Quit."""
    session.is_closed = True
