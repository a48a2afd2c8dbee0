"""Diagrams of a Plan: one scene description, laid out by Graphviz, drawn as SVG or as terminal cells.

Each name is imported on first use, so that the layout worker starts without heavy imports.
"""

from typing import TYPE_CHECKING

from neurun_viz.core.support.imports import create_lazy_exports

if TYPE_CHECKING:
    from neurun_viz.core.render.file_export import check_destination as check_destination
    from neurun_viz.core.render.file_export import export as export
    from neurun_viz.core.render.file_export import export_all as export_all
    from neurun_viz.core.render.file_export import get_export_warnings as get_export_warnings
    from neurun_viz.core.render.file_export import render_svg as render_svg
    from neurun_viz.core.render.layout.worker import start_layout_worker as start_layout_worker
    from neurun_viz.core.render.scene.elements import Zoom as Zoom
    from neurun_viz.core.render.scene.view import Marks as Marks
    from neurun_viz.core.render.scene.view import View as View
    from neurun_viz.core.render.terminal.diagram import render_text as render_text
else:
    __getattr__, __dir__ = create_lazy_exports(__name__)
