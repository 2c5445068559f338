"""Plans, acquisition and estimation. The names are in `__init__.pyi`, so that a check need not import numba."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
