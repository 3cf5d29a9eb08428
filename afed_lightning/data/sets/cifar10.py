"""CIFAR-10 (Krizhevsky 2009): ten classes and no groups. As class folders, or in either of its official forms."""

import io
import pickle
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from afed_lightning.config import DataConfig
from afed_lightning.data.images.containers import Container, base_name
from afed_lightning.data.raw import RawData
from afed_lightning.data.sets.images import Layout, in_class_folders
from afed_lightning.errors import InputError

_WHERE = "Download cifar-10-python.tar.gz or cifar-10-binary.tar.gz from cs.toronto.edu/~kriz/cifar.html."
_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_SHAPE, _BYTES = (3, 32, 32), 3072


def cifar10(data: DataConfig) -> RawData:
    layout = Layout(data, _WHERE, lambda files: files if files.images else _Batches(files))
    return in_class_folders(layout.container, data)


class _Batches(Container):
    """The official batches, seen as class folders."""

    def __init__(self, files: Container) -> None:
        super().__init__(files.path)
        self._files = files
        self._batches = sorted(name for name in files.names if _BATCH.fullmatch(base_name(name)))

    @cached_property
    def _pixels(self) -> dict[str, np.ndarray]:
        images = {}
        for position, content in self._files.read(self._batches):
            batch = base_name(self._batches[position]).removesuffix(".bin")
            split = "test" if batch == "test_batch" else "train"
            for number, (label, pixels) in enumerate(self._records(self._batches[position], content)):
                images[f"{split}/{label}/{batch}_{number}.bmp"] = pixels
        return images

    def _records(self, name: str, content: bytes) -> list[tuple[str, np.ndarray]]:
        try:
            if name.endswith(".bin"):
                records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _BYTES)
                labels, pixels = records[:, 0].tolist(), records[:, 1:]
            else:
                batch = _PlainValues(io.BytesIO(content), encoding="bytes").load()
                labels, array = (batch.get(key.encode(), batch.get(key)) for key in ("labels", "data"))
                pixels = np.frombuffer(array.content, np.uint8)
            classes = [_CLASSES[label] for label in labels]
            return list(zip(classes, pixels.reshape(-1, *_SHAPE).transpose(0, 2, 3, 1), strict=True))
        # A damaged pickle raises all kinds of errors.
        except Exception as error:
            raise InputError(f"{self.path / name} is not a batch of CIFAR-10 ({error}). Download it again.") from None

    def state(self, names: Sequence[str]) -> list[tuple[int, ...]]:
        return self._files.state(self._batches)

    def _list(self) -> list[str]:
        return list(self._pixels)

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        for position, name in enumerate(names):
            Image.fromarray(self._pixels[name]).save(file := io.BytesIO(), "BMP")
            yield position, file.getvalue()


class _Array:
    """Stands in for NumPy's objects in a pickle, and keeps only the bytes that they would be made of."""

    def __init__(self, *arguments: Any) -> None:
        self.__setstate__(arguments)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.content = max((part for part in state if isinstance(part, bytes | bytearray)), key=len, default=b"")


class _PlainValues(pickle.Unpickler):
    """It imports nothing, so a pickle can call no code but these two stand-ins."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Array
        # This is how Python 3 writes bytes in the protocol of Python 2.
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: str.encode(text, "latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never run")
