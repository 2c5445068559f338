"""The bytes of an ONNX file: its model and its tensors, within limits and within its folder."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import FileError, InputError
from hwnoise.io.atomic import PathLike, reason
from hwnoise.networks.formats.chain import MAX_WEIGHTS

MAX_BYTES = 2 << 30
MAX_NODES = 10_000
_PASSES = 4  # over each weight of an ordinary model
NOTES_KEY, NOTES_VERSION = "hwnoise", 2
"""The entry of a model's metadata that holds its `Analog` layers and its classes."""


def import_onnx() -> Any:
    try:
        import onnx
    except ModuleNotFoundError as error:
        raise FileError("ONNX files need: pip install onnx") from error
    return onnx


class OnnxFile:
    def __init__(self, path: PathLike) -> None:
        self.onnx, self._folder, self._spent = import_onnx(), Path(path).parent.resolve(), 0
        from google.protobuf.message import DecodeError

        try:
            if Path(path).stat().st_size > MAX_BYTES:
                raise InputError(f"it is over the limit of {MAX_BYTES >> 30} GB")
            self.model = self.onnx.ModelProto.FromString(Path(path).read_bytes())
        except OSError as error:
            raise FileError(f"cannot read {path}: {reason(error)}") from error
        except DecodeError as error:
            raise InputError("it is damaged, or neither an ONNX model nor a hwnoise network") from error
        graph = self.model.graph
        if not graph.node:
            raise InputError("it holds no ONNX graph")
        if max(len(graph.node), len(graph.input) // 8, len(graph.initializer) // 8) > MAX_NODES:
            raise InputError(f"its graph is over the limit of {MAX_NODES:,} nodes")
        sizes = {tensor.name: abs(math.prod(tensor.dims[:9])) for tensor in graph.initializer}
        if sum(sizes.get(name, 0) for node in graph.node for name in node.input) > MAX_WEIGHTS:
            raise InputError(f"it is over the limit of {MAX_WEIGHTS:,} weights")

    def spend(self, values: int) -> None:
        """Counts weights as they are read, built and folded, since a small file can use one tensor many times."""
        self._spent += values
        if self._spent > _PASSES * MAX_WEIGHTS:
            raise InputError(f"the model is over the limit of {MAX_WEIGHTS:,} weights")

    def array(self, tensor: Any) -> NDArray[Any]:
        if len(tensor.dims) > 8 or min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) > MAX_WEIGHTS:
            raise InputError(
                f"a tensor of shape {list(tensor.dims)!r:.60} is over the limit of {MAX_WEIGHTS:,} weights"
            )
        try:
            if tensor.data_location == tensor.EXTERNAL:
                # onnx itself would look in the working folder, wherever the model says.
                data = self._external_bytes(tensor)
                tensor = self.onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
            array: NDArray[Any] = self.onnx.numpy_helper.to_array(tensor)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, IndexError, OverflowError) as error:
            raise InputError(f"the tensor {tensor.name!r:.60} is damaged: {error}") from error
        return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array

    def _external_bytes(self, tensor: Any) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = PureWindowsPath(entries.get("location", ""))
        # By its spelling first: on Windows, merely resolving a path can open a network share.
        inside = not location.anchor and ".." not in location.parts
        if not (inside and (file := self._folder.joinpath(*location.parts).resolve()).is_relative_to(self._folder)):
            raise InputError(f"it points at {entries['location']!r:.200}, which is outside its folder")
        if not file.is_file():
            raise InputError(f"its weights are in {location.as_posix()!r:.200}, which is missing: keep it beside it")
        size = math.prod(tensor.dims) * self.onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        offset = int(entries.get("offset", 0))
        if int(entries.get("length", size)) != size or not 0 <= offset <= file.stat().st_size - size:
            raise InputError(f"{file.name} is cut short, or belongs to another model")
        try:
            with file.open("rb") as stream:
                stream.seek(offset)
                return stream.read(size)
        except OSError as error:
            raise FileError(f"cannot read {file}: {reason(error)}") from error
