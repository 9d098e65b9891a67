"""Failures that a user can act on. Each message says what happened and what to do."""


class MultiprotoError(Exception):
    """Root of every error that is shown as a plain message, without a traceback."""


class SlideError(MultiprotoError):
    """A slide is missing, damaged or of a kind that can't be read."""


class MissingSlidesError(SlideError):
    """None of a project's slides is where it was."""


class PixelSizeError(SlideError):
    """A slide's pixel size is unknown or implausible."""


class AnnotationError(MultiprotoError):
    """Annotations, patches or classes can't be used as they are."""


class TooFewClassesError(AnnotationError):
    """Fewer than two classes have supports."""


class EmbedderError(MultiprotoError):
    """The embedder's weights or device are unavailable."""


class StorageError(MultiprotoError):
    """A project, model or result can't be read or written."""


class ClusterError(MultiprotoError):
    """A dask scheduler or its workers can't be used."""


def is_out_of_memory(error: BaseException) -> bool:
    """Of a GPU. By its text, since torch's own class is not imported here and MPS has none."""
    return isinstance(error, RuntimeError) and "out of memory" in str(error).lower()
