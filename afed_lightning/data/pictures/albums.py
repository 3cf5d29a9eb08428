from afed_lightning.data.pictures.containers import Container as Album  # noqa: F401
from afed_lightning.data.pictures.containers import Folder, base_name, is_picture  # noqa: F401
from afed_lightning.data.pictures.containers import container_at as album_at  # noqa: F401
