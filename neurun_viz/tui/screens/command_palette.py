"""The command table as entries of the command palette."""

from functools import partial

from textual.command import CommandList, CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from neurun_viz.core.console.command_table import Command
from neurun_viz.core.console.session import COMMANDS, Session
from neurun_viz.tui.screens.modal import Modal
from neurun_viz.tui.styled_text import CommandRequested


class CommandPaletteScreen(CommandPalette, Modal[None]):
    def __init__(self) -> None:
        super().__init__([CommandProvider], id="--command-palette")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Textual raises a KeyError when it pages through a list that has no visible cell."""
        return action != "command_list" or bool(self.query_one(CommandList).scrollable_content_region)


class CommandProvider(Provider):
    async def discover(self) -> Hits:
        for command in COMMANDS:
            yield DiscoveryHit(_format_entry(command), partial(self._request_command, command), text=command.name)

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for command in COMMANDS:
            in_summary = 0.01 * (query.lower() in command.summary.lower())
            if score := matcher.match(command.name) or in_summary:
                yield Hit(score, _format_entry(command), partial(self._request_command, command), text=command.name)

    def _request_command(self, command: Command[Session]) -> None:
        self.app.post_message(CommandRequested(command.name))


def _format_entry(command: Command[Session]) -> Content:
    return Content.assemble(
        (command.name, "bold"),
        f" {command.usage}  ",
        (command.key_label, "$text-accent"),
        (f"\n{command.summary}", "not bold dim"),
    )
