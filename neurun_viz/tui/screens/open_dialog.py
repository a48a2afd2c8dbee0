"""The dialog that selects a model to open."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.widgets import DirectoryTree, Input

from neurun_viz.core.support.text import escape_unprintable
from neurun_viz.tui.screens.modal import Modal

_SUFFIXES = (".tflite", ".circle", ".onnx", ".zip", ".nnpkg", ".lite", ".bin")


class _ModelTree(DirectoryTree):
    ICON_NODE, ICON_NODE_EXPANDED, ICON_FILE = "▸ ", "▾ ", "  "

    def filter_paths(self, paths: Iterable[Path]) -> Iterable[Path]:
        visible = (path for path in paths if not path.name.startswith("."))
        return [path for path in visible if path.suffix.lower() in _SUFFIXES or self._safe_is_dir(path)]

    def process_label(self, label: str | Text) -> Text:
        return Text(escape_unprintable(label)) if isinstance(label, str) else label


class OpenDialog(Modal[str]):
    DEFAULT_CSS = """
    OpenDialog { align: center middle; }
    OpenDialog Vertical {
        width: 90; max-width: 100%; height: 80%; border: round $accent; background: $background;
    }
    OpenDialog _ModelTree { height: 1fr; margin-top: 1; background: $background; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss"), ("down", "app.focus_next")]

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title, frame.border_subtitle = "Open a model", "Enter opens, Esc closes"
            yield Input(placeholder="a file, a directory to browse (.. goes up), or example:digits-nan", compact=True)
            yield _ModelTree(self._directory)

    def on_input_submitted(self, message: Input.Submitted) -> None:
        message.stop()
        tree, text = self.query_one(_ModelTree), message.value.strip()
        path = Path(tree.path, Path(text).expanduser())
        if path.is_dir() and not (path / "metadata").is_dir():
            tree.path, message.input.value = path.resolve(), ""
            tree.focus()
        else:
            self.dismiss(str(path) if path.exists() else text)

    def on_directory_tree_file_selected(self, message: DirectoryTree.FileSelected) -> None:
        self.dismiss(str(message.path))
