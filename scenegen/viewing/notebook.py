"""`scenegen.show`: the figure of one example. matplotlib is imported only when it is called."""

from __future__ import annotations

from typing import TYPE_CHECKING, SupportsIndex

from scenegen.datasets.examples import Examples
from scenegen.streams.blending import Blend
from scenegen.support.errors import ScenegenError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from scenegen.scene.records import Scene


def show(data: Examples, index: int | Scene = 0) -> Figure:
    """Return a matplotlib figure of one scene, window or recording: its room, maps, spectrogram and timeline.

    For a simulation, `index` may also be an edited `Scene`. A notebook displays the returned figure automatically.

    >>> scenegen.show(scenegen.open_store("out/demo.zarr"), 17).savefig("scene.png")
    """
    from scenegen.viewing.scene_figure import draw_scene_figure, list_figure_fields

    if not isinstance(data, Examples):
        raise ScenegenError(f"show: data must be a store, a simulation or windows, got {type(data).__name__}")
    if isinstance(data, Blend) and isinstance(index, SupportsIndex):  # array shapes may differ between its parts
        part, part_example_index = data.locate_example(data.normalize_index(index))
        return show(data.parts[part], part_example_index)
    examples = data.with_fields(list_figure_fields(data))
    if isinstance(index, SupportsIndex):
        return draw_scene_figure(data, examples[index], f"Scene {index}")
    if not hasattr(examples, "render"):
        raise ScenegenError(
            f"show: index must be an integer, got {type(index).__name__}; "
            "index may be a Scene only if data is from scenegen.simulate"
        )
    return draw_scene_figure(data, examples.render(index), "Scene")
