"""Describes arguments to the extension module, and allocates results. It never imports torch.

The extension module trusts these descriptions. An exception here breaks the communicator, and becomes its error.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex, TypeAlias, cast

import numpy as np

from ._native import ElementType

Array: TypeAlias = Any
"""A NumPy array or a tensor."""

Description: TypeAlias = tuple[Array, tuple[object, int] | None, int, ElementType, Callable[[Array], object] | None]
"""A contiguous array; a tensor's storage and address; the length and type; and what makes numbers of a result."""

_DLPACK_CPU = 1
_COMPLEX_NAMES = {"complex64": "c32", "complex128": "c64"}
_REDUCED_NUMBERS = (float, int, complex, np.generic)
_MOVED_NUMBERS = (float, int, complex, np.number, np.bool_)
_MOVED_NUMBER = np.dtype([("type", "S8"), ("is_numpy", "?"), ("value", "V32")])
_MOVED_NUMBER_TYPE = ElementType("number", _MOVED_NUMBER.itemsize)


def describe(x: object, writes: bool) -> Description:
    """Describes an array. If the call only reads `x`, that may be a copy."""
    if _is_tensor(x):
        return _describe_tensor(x, writes)
    array = _as_numpy(x)
    if array.dtype.hasobject or array.itemsize == 0:
        raise TypeError(f"an array of {array.dtype} does not hold its data in its elements")
    if writes and not array.flags.writeable:
        raise ValueError("the output is read-only")
    if writes and array.dtype.names and _hides_fields(array):
        raise ValueError("the output leaves out fields of its array, which would be overwritten; pass all fields")
    if not (array.flags.c_contiguous and array.dtype.isnative):
        if writes:
            raise ValueError(f"the output is {'not C-contiguous' if array.dtype.isnative else 'byte-swapped'}")
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array, None, array.size, _element_type(array.dtype), None


def _hides_fields(view: Array) -> bool:
    """NumPy makes padding of the fields that a view such as `a[["x", "y"]]` leaves out, and calls write whole elements."""
    base = view.base
    if not isinstance(base, np.ndarray) or not base.dtype.names:
        return False
    return bool(_data_bytes(view.dtype) * base.itemsize < _data_bytes(base.dtype) * view.itemsize)


def _data_bytes(dtype: np.dtype[Any]) -> int:
    """The bytes of an element that are not padding."""
    if dtype.base.fields is None:
        return dtype.itemsize
    return math.prod(dtype.shape) * sum(_data_bytes(field[0]) for field in dtype.base.fields.values())


def describe_reduced(x: object, writes: bool) -> Description:
    """Like `describe`, and takes a number too."""
    if not isinstance(x, _REDUCED_NUMBERS):
        return describe(x, writes)
    array = _number_as_array(x)
    to_number = operator.itemgetter(()) if isinstance(x, np.generic) else np.ndarray.item
    return array, None, 1, _element_type(array.dtype), to_number


def describe_moved(x: object, writes: bool) -> Description:
    """Like `describe`, and takes a number too. The number's type travels with it, since ranks compare only lengths."""
    # NumPy counts a timedelta as a number, but its unit may not fit the record.
    if not isinstance(x, _MOVED_NUMBERS) or isinstance(x, np.timedelta64):
        return describe(x, writes)
    number = _number_as_array(x)
    record = np.array((number.dtype.str, isinstance(x, np.generic), number.tobytes()), _MOVED_NUMBER)
    return record, None, 1, _MOVED_NUMBER_TYPE, _moved_numbers


def _number_as_array(x: object) -> Array:
    if isinstance(x, int) and not -(2**63) <= x < 2**63:
        raise OverflowError(f"{x} does not fit a 64-bit integer")
    return np.array(x)


def _moved_numbers(records: Array) -> object:
    def number(dtype: bytes, is_numpy: bool, value: bytes) -> object:
        scalar = np.frombuffer(value, dtype.decode(), 1)[0]
        return scalar if is_numpy else scalar.item()

    return [number(*record) for record in records.tolist()] if records.ndim else number(*records.item())


def _is_tensor(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def _as_numpy(x: Any) -> Array:
    """A NumPy array on the memory of `x`."""
    if isinstance(x, np.ndarray):
        if hasattr(x, "filled"):
            raise TypeError("a masked array would lose its mask; pass x.filled(...)")
        return np.asarray(x)
    if isinstance(x, np.generic):
        # The buffer of a date would be plain bytes. This view is read-only, as the scalar is.
        return np.broadcast_to(np.array(x), ())
    has_device = hasattr(x, "__dlpack_device__")
    if hasattr(x, "__cuda_array_interface__") or (has_device and x.__dlpack_device__()[0] != _DLPACK_CPU):
        raise TypeError(f"the {type(x).__name__} is not in the CPU's memory; copy it there")
    if has_device:
        return np.from_dlpack(x)
    try:
        return np.asarray(memoryview(x))
    except TypeError:
        raise TypeError(f"expected an array, but got {type(x).__name__}; numpy.asarray makes one") from None


@functools.cache
def _element_type(dtype: np.dtype[Any]) -> ElementType:
    return ElementType(_type_name(dtype), dtype.itemsize)


def _type_name(dtype: np.dtype[Any]) -> str:
    """The engine's name for the type. A type that the engine lacks has a name that the engine does not know."""
    fields = [field[:2] for field in (dtype.fields or {}).values()]
    if len(fields) == 2 and all(field.kind in "iuf" and field.isbuiltin == 1 for field, _ in fields):
        (value, start), (index, offset) = fields
        in_c = np.dtype([("value", value), ("index", index)], align=True)
        if (start, offset, dtype.itemsize) == (0, max(value.itemsize, index.itemsize), in_c.itemsize):
            return f"{value.kind}{8 * value.itemsize}_{index.kind}{8 * index.itemsize}"
    return _COMPLEX_NAMES.get(str(dtype), str(dtype))


def _describe_tensor(x: Any, writes: bool) -> Description:
    element = _tensor_type(x.__class__, x.dtype, x.layout)
    if not x.is_cpu:
        raise TypeError(f"the tensor is on {x.device}, and not in the CPU's memory; copy it there")
    if x.is_nested:
        raise TypeError("the tensor is nested; pass a dense one")
    storage, length, is_contiguous = x.untyped_storage(), x.numel(), x.is_contiguous()
    # FSDP, for one, frees a storage and keeps the tensors on it.
    span = length if is_contiguous else 1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))
    if length and (x.storage_offset() + span) * x.itemsize > storage.nbytes():
        raise ValueError("the tensor's storage has been freed or shrunk")
    if not is_contiguous or x.is_conj() or x.is_neg():
        if writes:
            raise ValueError("the output is not contiguous, or is a conjugated or negated view")
        x = x.detach().resolve_conj().resolve_neg().contiguous()
        storage = x.untyped_storage()
    return x, (storage, x.data_ptr()), length, element, None


@functools.cache
def _tensor_type(kind: Any, dtype: Any, layout: object) -> ElementType:
    torch, name = sys.modules["torch"], str(dtype).removeprefix("torch.")
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"a {kind.__name__} has no memory of its own; pass a plain tensor")
    if layout != torch.strided or name.startswith("q"):
        raise TypeError("the tensor is sparse or quantized; pass a dense one")
    return ElementType(_COMPLEX_NAMES.get(name, name), dtype.itemsize)


def _empty(x: Array, shape: tuple[int, ...]) -> Array:
    return np.empty(shape, x.dtype) if isinstance(x, np.ndarray) else x.new_empty(shape)


def empty_like(x: Array) -> Array:
    return _empty(x, x.shape)


def empty_stack(x: Array, ranks: int) -> Array:
    return _empty(x, (ranks, *x.shape))


def empty_vector(x: Array, length: int) -> Array:
    return _empty(x, (length,))


def copy_of(x: Array) -> Array:
    return x.copy() if isinstance(x, np.ndarray) else x.detach().clone()


def start_of(x: Any, length: int) -> Array:
    """A view of the first elements of an output."""
    return (x if _is_tensor(x) else _as_numpy(x)).reshape(-1)[:length]


def plan_shared(shape: SupportsIndex | Iterable[SupportsIndex], dtype: Any) -> tuple[int, Callable[[object], Array]]:
    """The bytes of a shared buffer, and a function that makes the array from its memory."""
    is_sequence = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
    lengths = tuple(map(operator.index, cast(Any, shape if is_sequence else [shape])))
    if min(lengths, default=0) < 0:
        raise ValueError(f"the shape {lengths} has a negative length")
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(dtype, torch.dtype)
    if not is_tensor:
        # A dtype can have a shape of its own.
        empty = describe(np.empty(0, dtype), writes=True)[0]
        dtype, lengths = empty.dtype, lengths + empty.shape[1:]
    count = math.prod(lengths)

    def view(memory: object) -> Array:
        array = np.asarray(memory)
        return (sys.modules["torch"].from_numpy(array) if is_tensor else array).view(dtype)[:count].reshape(lengths)

    # torch cannot change the type of an empty tensor.
    return max(count, 1) * dtype.itemsize, view
