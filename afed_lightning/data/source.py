from afed_lightning.data.raw import RawData as Source  # noqa: F401
