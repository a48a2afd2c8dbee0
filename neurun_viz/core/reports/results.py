"""Selects the values that are reported as a run's result, which for audio span several frames."""

from collections import defaultdict

import numpy as np

from neurun_viz.core.analysis.provenance import contains_match, is_nan
from neurun_viz.core.analysis.series import compute_min_mean_max, find_frame_end_times
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.ir import OperandRef
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.tensors.classification import is_score_vector, to_float64
from neurun_viz.core.tensors.values import is_numeric

type NamedValues = dict[OperandRef, NamedValue]


class RunResults:
    """Accumulates the outputs frame by frame, so that a long sequence needs no history."""

    def __init__(self, debugger: Debugger) -> None:
        self.debugger = debugger
        self.extents: dict[OperandRef, list[tuple[float, float, float]]] = defaultdict(list)
        """The minimum, mean and maximum of each numeric output in each recorded frame."""
        self.has_recorded_nan = False
        self._last_frame_fill = debugger.inputs.last_frame_fill
        self._audio_frame_count = 0 if self._last_frame_fill is None else len(debugger.inputs.frames)
        self._last_complete_frame: tuple[int, NamedValues] | None = None
        self._score_sums: dict[tuple[OperandRef, int], Array] = {}
        self._weight_sums: dict[tuple[OperandRef, int], float] = defaultdict(float)

    @property
    def is_end_of_audio(self) -> bool:
        """Whether the position is the end of the last frame of multi-frame audio."""
        return self.debugger.timeline.step_id.is_end and self.debugger.frame + 1 == self._audio_frame_count

    def record_frame(self) -> None:
        """Call at the end of each frame."""
        outputs, frame = self._get_current_outputs(), self.debugger.frame
        for ref, output in outputs.items():
            if is_numeric(output.value):
                self.extents[ref].append(compute_min_mean_max(output))
                self.has_recorded_nan |= contains_match(output.value, is_nan)
        if self._last_frame_fill is None:
            return
        weight = self._last_frame_fill if self.is_end_of_audio else 1.0
        if weight == 1.0:
            self._last_complete_frame = frame, outputs
        for ref, output in outputs.items():
            if is_score_vector(output.operand, output.value):
                key, scores = (ref, output.value.size), to_float64(output.operand, output.value).ravel()
                with np.errstate(all="ignore"):
                    self._score_sums[key] = self._score_sums.get(key, 0.0) + weight * scores
                self._weight_sums[key] += weight

    def record_history(self) -> None:
        """For a session, which keeps its history: record every frame if the result depends on them."""
        if self.is_end_of_audio:
            for time in find_frame_end_times(self.debugger.timeline):
                with self.debugger.timeline.seek_temporarily(time):
                    self.record_frame()

    def get_reported_frame(self) -> tuple[int, NamedValues]:
        """Return the index and values of the current frame; at the end of audio, the last unpadded one."""
        if self.is_end_of_audio and self._last_complete_frame is not None:
            return self._last_complete_frame
        return self.debugger.frame, self._get_current_outputs()

    def get_mean_scores(self, output: NamedValue) -> Array | None:
        """At the end of audio, return the mean over its frames, weighted by their unpadded fractions."""
        if not self.is_end_of_audio or output.ref is None:
            return None
        key = output.ref, output.value.size
        return self._score_sums[key] / self._weight_sums[key] if key in self._score_sums else None

    def _get_current_outputs(self) -> NamedValues:
        """Return the computed outputs, and any detector's count, which need not be an output."""
        timeline = self.debugger.timeline
        counts = [detector.count for detector in timeline.plan.model.detectors if detector.count]
        refs = (*timeline.output_refs, *counts)
        return {ref: timeline.get_operand_value(ref) for ref in refs if timeline.get_value(ref) is not None}
