"""Sanitizes, truncates and measures label text. All text from a model must pass through `sanitize_label`."""

import re
import unicodedata
from functools import lru_cache

from neurun_viz.core.support.text import escape_unprintable, truncate_start

# Helvetica's advance widths for the characters 32 to 126, in thousandths of the font size.
_ADVANCES = dict(
    zip(
        map(chr, range(32, 127)),
        (
            *(278, 278, 355, 556, 556, 889, 667, 191, 333, 333, 389, 584, 278, 333, 278, 278),
            *(556,) * 10,
            *(278, 278, 584, 584, 584, 556, 1015, 667, 667, 722, 722, 667, 611, 778, 722, 278, 500, 667),
            *(556, 833, 722, 778, 667, 778, 722, 667, 611, 722, 667, 944, 667, 667, 611, 278, 278, 278),
            *(469, 556, 333, 556, 556, 500, 556, 556, 278, 556, 556, 222, 222, 500, 222, 833, 556, 556),
            *(556, 556, 333, 500, 278, 556, 500, 722, 500, 500, 500, 334, 260, 334, 584),
        ),
        strict=True,
    )
) | {"×": 584, "·": 333, "−": 584}
_BOLD_WIDTH_FACTOR = 1.08
# Terminals disagree on how these change the width of the preceding character.
_VARIATION_SELECTORS = dict.fromkeys(range(0xFE00, 0xFE10))
# Hangul vowels, final consonants and fillers, and emoji modifiers, join the preceding character's cells.
_CONJOINING = re.compile(r"[\u1160-\u11ff\u3164\ud7b0-\ud7ff\uffa0\U0001f3fb-\U0001f3ff]")


def sanitize_label(text: str, width: int = 40, *, keep_end: bool = False) -> str:
    """Escape `text` and truncate it to `width` cells, dropping its start if `keep_end` and else its end."""
    if len(text) <= width and text.isascii() and text.isprintable():
        return text
    # Truncating first bounds the cost of very long names; the factor 2 allows for combining marks.
    max_length = 2 * width
    if len(text) > max_length:
        text = truncate_start(text, max_length) if keep_end else f"{text[:max_length]}…"
    text = escape_unprintable(text).translate(_VARIATION_SELECTORS)
    if measure_cell_width(text) <= width:
        return text
    while text and measure_cell_width(text) >= width:
        text = text[1:] if keep_end else text[:-1]
    return f"…{text}" if keep_end else f"{text}…"


def wrap_label(text: str, width: int, max_lines: int) -> list[str]:
    """Wrap `text` into at most `max_lines` sanitized lines, truncating the last one."""
    lines = [""]
    for word in text[: 2 * width * max_lines].split(" "):
        if lines[-1] and measure_cell_width(f"{lines[-1]} {word}") > width and len(lines) < max_lines:
            lines.append(word)
        else:
            lines[-1] = f"{lines[-1]} {word}".lstrip()
    return [sanitize_label(line, width) for line in lines]


def measure_cell_width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_measure_character, text))


@lru_cache(maxsize=8192)
def measure_text_width(text: str, size: float, bold: bool = False) -> float:
    """Return the width in points from Helvetica's metrics, overestimated for non-Latin scripts."""
    thousandths = sum(_ADVANCES.get(char) or (0, 760, 1020)[_measure_character(char)] for char in text)
    return thousandths * size / 1000 * (_BOLD_WIDTH_FACTOR if bold else 1)


@lru_cache(maxsize=4096)
def _measure_character(char: str) -> int:
    if unicodedata.category(char).startswith("M") or _CONJOINING.match(char):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1
