"""Measure the noise of analog and photonic neural hardware, and predict what it does to a network."""

import pkgutil

import lazy_loader

# Inside a checkout this folder hides the installed one, which alone holds calibration, drivers and emulator.
__path__ = pkgutil.extend_path(__path__, __name__)

# The names are listed in __init__.pyi. Through the plugin, every pytest run on the machine imports this file.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
