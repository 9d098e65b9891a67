"""Keeping napari's own controls from loading or allocating a whole level of a slide."""

import math
from typing import Any

import numpy as np
from napari.layers import Labels, Shapes
from napari.utils.notifications import show_info, show_warning

from ..geometry import halvings, shape_at
from .layers import role_of

LOADED_PIXELS = 50_000_000
NEW_LABELS_SIDE_PX = 8192


def guard_viewer(viewer: Any) -> None:
    """It lasts as long as the viewer, since the slide's layers outlive the dock."""
    if "_new_labels" in vars(viewer):
        return
    unguarded = viewer._new_labels

    def new_labels() -> None:
        slide = _large_slide(viewer)
        unguarded() if slide is None else _add_coarse_labels(viewer, slide)

    object.__setattr__(viewer, "_new_labels", new_labels)
    button = viewer.window._qt_viewer.layerButtons.newLabelsButton
    button.clicked.disconnect()
    button.clicked.connect(lambda: new_labels())
    viewer.layers.events.inserted.connect(lambda event: _guard_layer(viewer, event.value))
    for layer in viewer.layers:
        _guard_layer(viewer, layer)


def _large_slide(viewer: Any) -> Any:
    slides = (each for each in viewer.layers if role_of(each) == "slide")
    return next((each for each in slides if max(each.data.shape) > NEW_LABELS_SIDE_PX), None)


def _add_coarse_labels(viewer: Any, slide: Any) -> None:
    step = halvings(slide.data.shape, NEW_LABELS_SIDE_PX)[-1]
    labels = np.zeros(shape_at(slide.data.shape, step), np.uint8)
    place = {"scale": slide.scale * step, "translate": slide.scale * (step - 1) / 2, "units": slide.units}
    viewer.add_layer(Labels(labels, name=f"{slide.name} - Labels", **place))
    show_info(
        f"To fit in memory, this layer has a pixel for every {step}. The dock's brush has no such limit."
    )


def _guard_layer(viewer: Any, layer: Any) -> None:
    if isinstance(layer, Shapes) and "to_labels" not in vars(layer):
        to_labels = layer.to_labels

        def bounded_to_labels(labels_shape: Any = None) -> Any:
            if (
                labels_shape is not None
                and math.prod(labels_shape) > LOADED_PIXELS
                and _large_slide(viewer) is not None
            ):
                raise MemoryError(
                    "Labels of this size would fill the memory. Use Import in the dock instead."
                )
            return to_labels(labels_shape)

        layer.to_labels = bounded_to_labels
    elif role_of(layer) and getattr(layer, "multiscale", False) and "refresh" not in vars(layer):
        refresh = layer.refresh

        def bounded_refresh(*arguments: Any, **options: Any) -> None:
            # napari loads a locked level before it announces the lock.
            level = layer.locked_data_level
            if level is not None and math.prod(layer.level_shapes[level][-2:].tolist()) > LOADED_PIXELS:
                show_warning("That level is too large to load whole. Zoom in to see it.")
                layer.corner_pixels, layer.locked_data_level = np.zeros_like(layer.corner_pixels), None
            else:
                refresh(*arguments, **options)

        layer.refresh = bounded_refresh
