"""Runs the program in tmux, presses keys, and saves the screen as a PNG. Needs chromium and DejaVu fonts.

python -m assets.screenshot OUT.png 160x50 "example:digits-int8 --target acl_cl" n n : "print out" Enter
"""

import html
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tests.support.terminal import Terminal

CELL_WIDTH, CELL_HEIGHT = 9, 18


def render_html(screen):
    """Position each character in its own cell, as a terminal does, so that box-drawing characters join."""
    cells = []
    for y, line in enumerate(Text.from_ansi(screen).split("\n")):
        x = 0
        for segment in line.render(Console()):
            style = segment.style
            foreground = style.color.get_truecolor().hex if style and style.color else "#ddd"
            background = style.bgcolor.get_truecolor(foreground=False).hex if style and style.bgcolor else "#111"
            if style and style.reverse:
                foreground, background = background, foreground
            for char in segment.text:
                fill = (
                    f"linear-gradient({foreground} 50%,{background} 50%)"
                    if char == "▀"
                    else foreground
                    if char == "█"
                    else background
                )
                cells.append(
                    f'<i style="left:{x * CELL_WIDTH}px;top:{y * CELL_HEIGHT}px;'
                    f"width:{cell_len(char) * CELL_WIDTH}px;"
                    f'color:{foreground};background:{fill};font-weight:{700 if style and style.bold else 400}">'
                    f"{'' if char in '▀█' else html.escape(char)}</i>"
                )
                x += cell_len(char)
    font = f"normal 15px/{CELL_HEIGHT}px 'DejaVu Sans Mono'"
    cell = f"position:absolute;height:{CELL_HEIGHT}px;font:{font};overflow:hidden"
    rules = f"body{{margin:0;background:#111}}i{{{cell}}}"
    return f"<meta charset=utf-8><style>{rules}</style>{''.join(cells)}"


def save_screenshot(terminal, path):
    width, height = terminal.columns * CELL_WIDTH, terminal.rows * CELL_HEIGHT
    with tempfile.TemporaryDirectory() as directory:
        page = Path(directory, "screen.html")
        page.write_text(render_html(terminal.get_screen_text(colors=True)), encoding="utf-8")
        browser_flags = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
        browser_flags += ["--disable-component-update", "--disable-sync", "--hide-scrollbars"]
        sandbox_flags = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        screenshot_flags = [f"--screenshot={Path(path).resolve()}", f"--window-size={width},{height + 200}"]
        command = [
            "chromium",
            "--headless",
            *browser_flags,
            *sandbox_flags,
            f"--user-data-dir={directory}",
            *screenshot_flags,
            page.as_uri(),
        ]
        subprocess.run(command, check=True, capture_output=True)
    with Image.open(path) as image:
        image.crop((0, 0, width, height)).save(path, optimize=True)


def main(path, size, arguments, *keys):
    with Terminal(shlex.split(arguments), *map(int, size.split("x"))) as terminal:
        terminal.wait_for("step ")
        terminal.wait_until_idle()
        for key in keys:
            terminal.press(key)
            terminal.wait_until_idle()
        save_screenshot(terminal, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
