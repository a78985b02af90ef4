"""What a neural network computes exactly, and how far floats stray from that.

The public names are listed in `__init__.pyi` and imported on first use, so `import exact` costs little.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("strategies")  # it needs Hypothesis, which `import *` may not find
