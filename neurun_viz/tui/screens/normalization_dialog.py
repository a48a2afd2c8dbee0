"""The dialog that chooses an image's normalization, and the trial runs whose results it shows."""

import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import OptionList, Static

from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.console.normalization_trials import run_candidates
from neurun_viz.core.inputs.normalization import NormalizationCandidate
from neurun_viz.core.support.text import escape_unprintable
from neurun_viz.tui.engine import CommandFailed
from neurun_viz.tui.screens.modal import Modal


class TrialFinished(Message):
    pass


class NormalizationTrials:
    """Runs the candidates in a thread. It outlives the dialog, so that reopening that repeats no run."""

    def __init__(
        self, config: LaunchConfig, candidates: Sequence[NormalizationCandidate], post: Callable[[Message], object]
    ) -> None:
        self.config, self.candidates = config, candidates
        self.results: dict[NormalizationCandidate, str] = {}
        self._post, self._is_cancelled = post, False
        # A daemon, since a run must not delay quitting.
        threading.Thread(target=self._run_trials, name="trials", daemon=True, context=copy_context()).start()

    def cancel(self) -> None:
        """Start no further run."""
        self._is_cancelled = True

    def _run_trials(self) -> None:
        try:
            for candidate, result in run_candidates(self.config, self.candidates):
                if self._is_cancelled:
                    return
                self.results[candidate] = result
                self._post(TrialFinished())
        except MemoryError:
            self.results = dict.fromkeys(self.candidates, "out of memory") | self.results
            self._post(TrialFinished())
        except Exception as error:
            self._post(CommandFailed(error))


class NormalizationDialog(Modal[NormalizationCandidate]):
    DEFAULT_CSS = """
    NormalizationDialog { align-vertical: bottom; }
    NormalizationDialog Vertical {
        height: auto; max-height: 100%;
        padding: 0 1; border: round $accent; background: $background;
    }
    NormalizationDialog Static { margin-bottom: 1; padding: 0 1; }
    NormalizationDialog OptionList, NormalizationDialog OptionList:focus {
        height: auto; max-height: 75vh; padding: 0; border: none;
        min-width: 8; min-height: 1; /* Textual cannot page through a list that has no cell. */
        background: $background; background-tint: transparent;
        scrollbar-size: 1 1; text-wrap: nowrap; text-overflow: ellipsis;
    }
    NormalizationDialog OptionList > .option-list--option { padding: 0 1; }
    NormalizationDialog OptionList:focus > .option-list--option-highlighted {
        color: $foreground; background: $primary 35%; text-style: none;
    }
    """
    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def __init__(self, trials: NormalizationTrials) -> None:
        super().__init__()
        self._trials = trials
        self._options = OptionList(*(self._format_row(c, is_highlighted=False) for c in trials.candidates))

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title = "Choose the image's normalization"
            frame.border_subtitle = "Enter chooses, Esc browses without inputs"
            yield Static("The model does not specify one. Each row shows its options and its result.")
            yield self._options

    def update_rows(self) -> None:
        for index, candidate in enumerate(self._trials.candidates):
            row = self._format_row(candidate, is_highlighted=index == self._options.highlighted)
            self._options.replace_option_prompt_at_index(index, row)

    def on_option_list_option_highlighted(self) -> None:
        self.update_rows()

    def on_option_list_option_selected(self, message: OptionList.OptionSelected) -> None:
        self.dismiss(self._trials.candidates[message.option_index])

    def _format_row(self, candidate: NormalizationCandidate, *, is_highlighted: bool) -> Content:
        width = max(len(other.description) for other in self._trials.candidates)
        result = self._trials.results.get(candidate)
        return Content.assemble(
            (f"{'▸' if is_highlighted else ' '} {candidate.description:<{width}}  ", "bold"),
            (candidate.arguments, "$text-accent"),
            "\n" + " " * (width + 4),
            ("running…", "dim") if result is None else escape_unprintable(result),
        )
