"""Training scenes for sound event localization and acoustic imaging."""

import lazy_loader

__version__ = "0.4.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so that the command line
# and programs that only read stores do not spend time importing the renderer.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
