"""The methods, one file each. `method.py` is the base class and `settings.py` holds their keys."""
