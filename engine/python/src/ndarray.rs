//! The first fields of a NumPy array, which are the same in the ABIs of NumPy 1 and 2. The buffer protocol would give
//! the same facts, but NumPy formats a string each time, which takes longer than the engine's shortest call.

use allfold::DataType;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use std::ffi::c_int;

const C_CONTIGUOUS: c_int = 0x1;
const WRITEABLE: c_int = 0x400;

/// `PyArrayObject`.
#[repr(C)]
pub(crate) struct Ndarray {
    _head: PyObject,
    data: *mut u8,
    axes: c_int,
    shape: *const usize,
    _strides: *const isize,
    _base: *const PyObject,
    dtype: *const Dtype,
    flags: c_int,
}

/// `PyArray_Descr`.
#[repr(C)]
struct Dtype {
    _head: PyObject,
    _scalar_type: *const PyObject,
    _kind: u8,
    _letter: u8,
    byte_order: u8,
    _flags: u8,
    number: c_int,
}

impl Ndarray {
    /// `None` for any other class, subclasses included. Python code can change the fields, so run none meanwhile.
    #[inline]
    pub(crate) fn of<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Option<&'a Self>> {
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let class = CLASS.import(object.py(), "numpy", "ndarray")?;
        // SAFETY: the object is an array, and we hold the GIL.
        Ok((object.get_type_ptr() == class.as_type_ptr())
            .then(|| unsafe { &*object.as_ptr().cast() }))
    }

    /// NumPy does not move an array's memory while anything else refers to the array.
    pub(crate) fn address(&self) -> usize {
        self.data.expose_provenance()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        // SAFETY: the shape has a length for each axis.
        (0..self.axes as usize).map(|axis| unsafe { *self.shape.add(axis) }).product()
    }

    /// The elements' type, if they are plain numbers that a call can use where they are.
    #[inline]
    pub(crate) fn plain_type(&self, writes: bool) -> Option<DataType> {
        // SAFETY: the array keeps its type alive.
        let Dtype { byte_order, number, .. } = unsafe { &*self.dtype };
        let flags = C_CONTIGUOUS | if writes { WRITEABLE } else { 0 };
        if self.flags & flags != flags || !matches!(byte_order, b'=' | b'|') {
            return None;
        }
        // `NPY_TYPES`, on 64-bit Linux.
        Some(match number {
            0 => DataType::Bool,
            1 => DataType::I8,
            2 => DataType::U8,
            3 => DataType::I16,
            4 => DataType::U16,
            5 => DataType::I32,
            6 => DataType::U32,
            7 | 9 => DataType::I64,
            8 | 10 => DataType::U64,
            11 => DataType::F32,
            12 => DataType::F64,
            14 => DataType::C32,
            15 => DataType::C64,
            23 => DataType::F16,
            _ => return None,
        })
    }
}
