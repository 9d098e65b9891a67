"""For `python -m napari_multiproto`, which is how torchrun starts it."""

from .cli import main

main()
