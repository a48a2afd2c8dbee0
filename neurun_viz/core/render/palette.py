"""Colors. Kind and backend colors are backgrounds for white text; the TUI lightens them for dark themes."""

from functools import lru_cache

FOREGROUND = "#1f2937"
MUTED = "#667085"
LINE = "#7b8596"
DIVIDER = "#d5dae2"
BACKGROUND = "#ffffff"
PANEL = "#f5f6f9"
ERROR = "#d92d20"
CURRENT = "#f59e0b"
SELECTED = "#0ea5e9"
DONE = "#16a34a"
FOLD = "#475467"

# Keyed by the values of ops.definition.Kind, so that the layout worker need not import it.
KINDS = {
    "convolution": "#2f5fb3",
    "dense": "#5548b8",
    "recurrent": "#8a3fa8",
    "attention": "#b0367f",
    "pooling": "#2e7d4f",
    "reduction": "#5f7d1f",
    "normalization": "#12797d",
    "activation": "#b5472f",
    "elementwise": "#46546e",
    "quantization": "#a36a0a",
    "data movement": "#7d6652",
    "control flow": "#0b74a3",
    "state": "#96455a",
    "other": "#667085",
    "unknown": "#8c2f2f",
}
BACKENDS = ("#2f5fb3", "#2e7d4f", "#b8600f", "#8a3fa8", "#12797d", "#b0367f")
EFFECTS = {"added": "#12a150", "removed": "#d92d20", "changed": "#c47f00"}
OPERANDS = ("#4c78c8", "#3f9e7a", "#d9893d", "#9467bd", "#3aa0b5", "#c9627d", "#8a9a3b")

_HEAT = ("#fdf3d0", "#fdc86b", "#f2843a", "#d13c32", "#7f1446")


@lru_cache(maxsize=1024)
def blend_colors(color: str, other: str, fraction: float) -> str:
    """Interpolate linearly from `color` (`fraction` 0) to `other` (`fraction` 1)."""
    pairs = zip(bytes.fromhex(color[1:7]), bytes.fromhex(other[1:7]), strict=True)
    return "#" + bytes(round(start + (end - start) * fraction) for start, end in pairs).hex()


def lighten_color(color: str, fraction: float = 0.7) -> str:
    return blend_colors(color, BACKGROUND, fraction)


def sample_gradient(stops: tuple[str, ...], level: float) -> str:
    """Return the color at `level` (0 to 1) of a gradient with evenly spaced `stops`."""
    position = level * (len(stops) - 1)
    lower = min(int(position), len(stops) - 2)
    return blend_colors(stops[lower], stops[lower + 1], position - lower)


def get_heat_colors(level: float) -> tuple[str, str]:
    """Return the background and text colors for an overlay `level`. NaN maps to the maximum."""
    return sample_gradient(_HEAT, max(level, 0.0) if level < 1 else 1.0), FOREGROUND if level < 0.62 else BACKGROUND
