"""Time from launch to the first drawn graph, for neurun-viz and for Netron."""

import shutil
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.models import LARGE_MODELS, ModelCatalog
from benchmarks.report import MissingRequirementError, Section, format_seconds, format_table, require_packages
from benchmarks.terminal import TimedTerminal

SAMPLE_SIZE = 20
TIMEOUT_SECONDS = 20.0
_POLL_SECONDS = 0.02
_LOOPBACK = "127.0.0.1"
_CHROMIUM_ARGUMENTS = (
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {_LOOPBACK}",
)
# Netron draws nothing until consent is recorded.
_RECORD_CONSENT = "document.cookie = `consent=${localStorage.consent = Date.now()}`"
# A large graph shows a notice during its layout. The notice's button cancels the layout: never click it.
_IS_GRAPH_DRAWN = "!!document.querySelector('body.default #nodes > *')"


class LaunchTimes(NamedTuple):
    """In seconds. None is a timeout."""

    product: float | None
    netron: float | None
    browser_startup: float
    """The part of `netron` before the page is requested."""

    @property
    def speedup(self) -> float | None:
        return None if self.product is None or self.netron is None else self.netron / self.product


def measure_launch(catalog: ModelCatalog) -> Section:
    require_packages("netron", "playwright")
    if (chromium := shutil.which("chromium")) is None:
        raise MissingRequirementError("chromium is not on PATH")
    paths = catalog.find_models(".tflite", ".circle", ".onnx")
    sample = select_sample([name for name in paths if name not in LARGE_MODELS])
    results = {}
    for name in [*sample, *(name for name in paths if name in LARGE_MODELS)]:
        # Netron does not serve a symlink that leaves its directory, as those of the Hugging Face cache do.
        path = shutil.copyfile(paths[name], catalog.temporary_directory / paths[name].name)
        results[name] = LaunchTimes(_time_product(path), *_time_netron(path, chromium))
    return summarize_launches(results)


def select_sample(names: Sequence[str]) -> list[str]:
    """Return up to SAMPLE_SIZE evenly spaced items of `names`."""
    count = min(SAMPLE_SIZE, len(names))
    return [names[index * len(names) // count] for index in range(count)]


def summarize_launches(results: Mapping[str, LaunchTimes]) -> Section:
    """A launch that timed out is shown as a bound, and has no ratio."""
    rows = [
        [
            name,
            *(format_seconds(seconds, TIMEOUT_SECONDS) for seconds in times),
            "" if times.speedup is None else f"{times.speedup:.1f}",
        ]
        for name, times in results.items()
    ]
    table = format_table(["Model", "neurun-viz, s", "Netron, s", "Of which browser startup", "Speedup"], rows)
    speedups = [times.speedup for times in results.values() if times.speedup is not None]
    headline = "no launch finished in both programs"
    if speedups:
        headline = (
            f"{statistics.geometric_mean(speedups):.1f} times as fast as Netron with its browser's startup "
            f"(geometric mean of {len(speedups)} models; {min(speedups):.1f} to {max(speedups):.1f})"
        )
    summary = f"Result: {headline}. Models left out for a timeout: {len(results) - len(speedups)}."
    return Section(f"{summary}\n\n{table}", headline)


def _time_product(path: Path) -> float | None:
    try:
        with TimedTerminal(path, timeout=TIMEOUT_SECONDS) as terminal:
            return terminal.launch_seconds
    except TimeoutError:
        return None


def _time_netron(path: Path, chromium: str) -> tuple[float | None, float]:
    """Return the seconds to the first drawn node (None on timeout), and to the start of the page load."""
    import netron
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        start_time = time.perf_counter()
        _, port = netron.start(str(path), address=(_LOOPBACK, 0), browse=False)
        url = f"http://{_LOOPBACK}:{port}/"
        try:
            with playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_ARGUMENTS) as browser:
                page = browser.new_page()
                page.route(lambda request_url: not request_url.startswith(url), lambda route: route.abort())
                page.add_init_script(_RECORD_CONSENT)
                # page.evaluate needs eval, which Netron disables, and wait_for_selector polls too slowly.
                devtools = page.context.new_cdp_session(page)
                startup_seconds = time.perf_counter() - start_time
                page.goto(url)
                while True:
                    reply = devtools.send("Runtime.evaluate", {"expression": _IS_GRAPH_DRAWN})
                    if (seconds := time.perf_counter() - start_time) >= TIMEOUT_SECONDS:
                        return None, startup_seconds
                    if reply["result"].get("value"):
                        return seconds, startup_seconds
                    time.sleep(_POLL_SECONDS)
        finally:
            netron.stop()
