"""What the methods share: the base class, their settings, penalties and measurements."""
