"""AFed: train one fair classifier across sites that cannot pool their data.

`__init__.pyi` lists the public names. They load on first use, so importing the package is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# It needs an extra, and `import *` must work without.
__all__ = [name for name in __all__ if name != "FairClassifier"]
