"""Seeded random use of the console and the TUI. Any exception other than a NeurunError is a bug.

A longer campaign than the tests run: python -m tests.support.monkey tui|console FIRST_SEED COUNT [MODEL...]
"""

import asyncio
import random
import sys
import tempfile
import traceback
from contextlib import chdir, suppress
from pathlib import Path

from textual import events

from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.console.session import COMMANDS
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.tui.content import build_content
from neurun_viz.tui.inspector.analysis import Viewport, build_body_rows, build_summary_rows
from neurun_viz.tui.inspector.table import SliceTable
from tests.support.driver import run_tui

EXAMPLE_MODELS = ("example:digits", "example:digits-int8", "example:digits-nan", "example:loop")

_INDICES = ("0", "1", "-1", "0,0", "0,1,2,3", "0,:,:,1", "C=1", "H=20:", "W=::-2", "...,0", "5:2", "0,9", "")
_EXPRESSIONS = ("out", "in0", "in1", "%0", "%3", "%9", "out[0]", "out[...,1]", "in0[0,2:]", "out[None]", "out>0")
_ARGUMENTS = {
    "slice": _INDICES,
    "explain": _INDICES,
    "select": ("#0", "#1", "#3", "#14", "g1#0", "g2#1", "%0", "%2", "%9", "%30", "g2%1"),
    "set": ("= 0", "out = 1", "in0 = nan", "in0[0] = 2", "in1 = 0", "out = zeros(3)"),
    "supply": ("= 0", "= in0", "= zeros((2, 2))", "= zeros(0)"),
    "break": ("nan", "#2", "out.max() > 1"),
    "find": ("conv", "add", "*"),
    "state": ("none", "lowered", "linearized", "compiled"),
    "compare": ("example:digits", ""),
}
_EXCLUDED_COMMANDS = ("quit", "open", "save", "export", "graph", "harm")
_FREQUENT_COMMANDS = ("next", "back", "into", "restart", "operand", "slice", "channel", "next-channel")
_NAVIGATION_KEYS = ("tab", "shift+tab", "enter", "escape", "up", "down", "left", "right", "pageup", "pagedown")
_SIZES = ((1, 1), (2, 60), (200, 1), (5, 5), (20, 8), (40, 50), (80, 24), (120, 40), (139, 31), (160, 50))


def make_command(rng):
    commands = [command for command in COMMANDS if command.name not in _EXCLUDED_COMMANDS]
    # Most state lives in the position and the selection, so the commands that change them come more often.
    weights = [8 if command.name in _FREQUENT_COMMANDS else 1 for command in commands]
    (command,) = rng.choices(commands, weights)
    if not command.usage or (not (command.prompts or command.is_required) and rng.random() < 0.7):
        return command.name
    default = _EXPRESSIONS if "EXPRESSION" in command.usage else ("0", "1", "2", "7")
    return f"{command.name} {rng.choice(_ARGUMENTS.get(command.name, default))}"


def run_console_monkey(config, seed, command_count):
    """Odd seeds act as the TUI's engine does, and compute what its panes would show."""
    rng, session, log = random.Random(seed), config.open_session(), []
    is_tui = bool(seed % 2)
    try:
        for _ in range(command_count):
            log.append(make_command(rng))
            with suppress(NeurunError):
                session.execute(log[-1], summary_only=is_tui)
                if rng.random() < 0.3:
                    log.append(rng.choice(session.displays))
                    session.execute(log[-1], summary_only=is_tui)
            if is_tui and (inspected := build_content(session).inspected):
                SliceTable(inspected).locate_element(inspected.element)
                build_summary_rows(inspected, 40)
                if inspected.display != "values":
                    build_body_rows(inspected, Viewport(40, 12, True))
    except Exception as error:
        error.add_note(f"{config.model}, seed {seed}, last commands: {log[-12:]}")
        raise


def post_mouse_event(app, event_type, x, y, button=1):
    """Post it as the terminal driver does, so that scrollbars, capture and click chains all take part."""
    app.post_message(event_type(None, x, y, 0, 0, button, False, False, False, screen_x=x, screen_y=y))


def _choose_point(rng, app):
    """Half of all points lie on the edge of a widget, where borders and scrollbars are."""
    region = rng.choice([app.screen, *app.screen.query("*")]).region or app.screen.region
    x = rng.choice([region.x, region.right - 2, region.right - 1, *[rng.randint(region.x, region.right)] * 3])
    y = rng.choice([region.y, region.bottom - 2, region.bottom - 1, *[rng.randint(region.y, region.bottom)] * 3])
    return max(0, x), max(0, y)


async def _perform_action(rng, tui):
    app, pilot = tui.app, tui.pilot
    (action,) = rng.choices(("click", "drag", "wheel", "key", "command", "resize"), (6, 2, 2, 6, 2, 2))
    match action:
        case "click":
            point, button = _choose_point(rng, app), rng.choice((1, 1, 1, 2, 3))
            for event_type in (events.MouseDown, events.MouseUp) * rng.choice((1, 1, 2)):
                post_mouse_event(app, event_type, *point, button)
        case "drag":
            post_mouse_event(app, events.MouseDown, *_choose_point(rng, app))
            for event_type in (events.MouseMove, events.MouseMove, events.MouseUp):
                post_mouse_event(app, event_type, *_choose_point(rng, app))
        case "wheel":
            vertical = (events.MouseScrollDown, events.MouseScrollUp)
            event_type = rng.choice((*vertical, events.MouseScrollLeft, events.MouseScrollRight))
            point = _choose_point(rng, app)
            for _ in range(rng.choice((1, 8))):
                post_mouse_event(app, event_type, *point, 0)
        case "key":
            command_keys = [key for command in COMMANDS if command.name != "quit" for key in command.keys]
            keys = rng.choice((command_keys, (*_NAVIGATION_KEYS, "home", "end", "ctrl+p")))
            key = rng.choice(keys)
            app.post_message(events.Key(key, key if len(key) == 1 else None))
        case "command":
            app.post_message(events.Key("escape", None))
            app.execute_command(make_command(rng))
        case "resize":
            size = rng.choice((*_SIZES, *[(rng.randint(1, 170), rng.randint(1, 60))] * 6))
            await pilot.resize_terminal(*size)
    # Without a pause, the next action races with this one's repaint.
    if rng.random() < 0.6:
        await pilot.pause(0.01)


async def run_tui_monkey(model, seed, action_count, **options):
    """Call it in a temporary working directory: typed commands may write files."""
    rng = random.Random(seed)
    async with run_tui(model, size=rng.choice(_SIZES[-5:]), **options) as tui:
        for _ in range(action_count):
            await _perform_action(rng, tui)
            # A click on the footer or the help can quit.
            if tui.app.return_code is not None:
                break
        else:
            # Quit as a user does: `run_test` alone would unmount the panes under the queued events.
            tui.app.exit(tui.app.return_value)
        while tui.app.is_running:
            await asyncio.sleep(0.01)
    if tui.app.return_value is not None:
        raise tui.app.return_value


def main(kind, first_seed, seed_count, *models):
    models = [str(Path(model).resolve()) for model in models] or EXAMPLE_MODELS
    failure_count = 0
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for seed in range(int(first_seed), int(first_seed) + int(seed_count)):
            model, target = models[seed // 2 % len(models)], random.Random(seed).choice((None, "acl_cl"))
            try:
                if kind == "tui":
                    asyncio.run(run_tui_monkey(model, seed, 150, target=target))
                else:
                    run_console_monkey(LaunchConfig(model, target=target), seed, 300)
            except Exception:
                failure_count += 1
                print(f"FAILED {model}, seed {seed}\n{traceback.format_exc(limit=-5)}", flush=True)
    print(f"{failure_count} of {seed_count} seeds failed")
    return bool(failure_count)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
