"""Drives the TUI through Textual's Pilot, and waits for its threads instead of sleeping."""

import time
from contextlib import asynccontextmanager

from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.tui.app import DebuggerApp


def get_pane_text(pane):
    """Return all the text of a TextPane, including the rows that are scrolled off."""
    return "\n".join("".join(span.text for span in row) for row in pane.rows)


class TuiDriver:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def session(self):
        return self.app.engine.session

    @property
    def debugger(self):
        return self.session.debugger

    @property
    def message(self):
        return " ".join(get_pane_text(self.app.message).split())

    async def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, f"timed out on this screen:\n{self.get_screen_text()}"
            await self.pilot.pause(0.005)

    async def wait_until_idle(self):
        app = self.app
        # Twice: a pending message from the engine can start more work in the panes.
        for _ in range(2):
            await self.pilot.pause(0)
            await self.wait_until(
                lambda: not app.engine.is_busy and app.content and app.value.is_settled and app.graph.is_settled
            )

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.wait_until_idle()

    async def execute_command(self, line):
        await self.pilot.press(":")
        self.app.command_line.value = line
        await self.press("enter")

    async def click(self, widget, text):
        """Click the first occurrence of `text` in `widget`."""
        region = widget.region
        rows = self.get_screen_text().splitlines()[region.y : region.bottom]
        y, x = next((y, x) for y, row in enumerate(rows) if (x := row.find(text, region.x, region.right)) >= 0)
        await self.pilot.click(offset=(x, region.y + y))
        await self.wait_until_idle()

    def get_visible_text(self, widget):
        """Return the visible text of `widget`."""
        return "\n".join(widget.render_line(y).text.rstrip() for y in range(widget.size.height)).rstrip()

    def get_screen_text(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())


@asynccontextmanager
async def run_tui(source, size=(160, 50), **options):
    """`source` is a Session, or a model with the fields of a LaunchConfig as `options`."""
    app = DebuggerApp(source if hasattr(source, "debugger") else LaunchConfig(str(source), **options))
    async with app.run_test(size=size) as pilot:
        driver = TuiDriver(app, pilot)
        await driver.wait_until_idle()
        yield driver
