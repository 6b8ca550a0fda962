//! The memory of a call's argument. A plain NumPy array is read directly, and `allfold._arrays` describes all others.

use crate::ndarray::Ndarray;
use allfold::DataType;
use pyo3::call::PyCallArgs;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

/// Calls a function of `allfold._arrays`.
pub(crate) fn call_arrays<'py>(
    function: &Bound<'py, PyString>,
    arguments: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let py = function.py();
    let module = MODULE.get_or_try_init(py, || py.import("allfold._arrays").map(Bound::unbind))?;
    module.bind(py).call_method1(function, arguments)
}

/// What a call does with an argument that is a number.
#[derive(Clone, Copy)]
pub(crate) enum Numbers {
    Refused,
    Reduced,
    /// The number travels with its type, which a call that only moves bytes does not compare.
    Moved,
}

/// The type of an array's elements. `allfold._arrays` keeps one for each dtype, since parsing a name takes longer than a
/// short call.
#[pyclass(module = "allfold._native", frozen)]
pub(crate) struct ElementType {
    item_bytes: usize,
    data_type: Result<DataType, String>,
}

#[pymethods]
impl ElementType {
    #[new]
    fn new(name: String, item_bytes: usize) -> Self {
        // Another package's dtype can have any name, and the engine takes the size from the type.
        let known = name.parse().ok().filter(|known: &DataType| known.size() == item_bytes);
        Self { item_bytes, data_type: known.ok_or(name) }
    }
}

/// Contiguous elements in the machine's byte order.
pub(crate) struct Array {
    /// A NumPy array, which keeps the memory alive, or a tensor.
    pub(crate) owner: Py<PyAny>,
    /// Keeps a tensor's memory alive. The tensor itself would let go of it at `x.data = y`.
    _storage: Option<Py<PyAny>>,
    pub(crate) address: usize,
    pub(crate) len: usize,
    pub(crate) item_bytes: usize,
    /// The elements' type, or its name if no operator takes it.
    pub(crate) data_type: Result<DataType, String>,
    /// If the argument was a number: the function that turns a result into numbers.
    pub(crate) to_numbers: Option<Py<PyAny>>,
}

/// What `allfold._arrays` returns: the owner, a tensor's storage and address, the length, the type, and `to_numbers`.
type Description<'py> = (
    Bound<'py, PyAny>,
    Option<(Py<PyAny>, usize)>,
    usize,
    Bound<'py, ElementType>,
    Option<Py<PyAny>>,
);

impl Array {
    /// An argument that is only read may be copied. One that the call `writes` is refused instead.
    #[inline(always)]
    pub(crate) fn new(object: &Bound<'_, PyAny>, numbers: Numbers, writes: bool) -> PyResult<Self> {
        match Ndarray::of(object)?.and_then(|array| Some((array, array.plain_type(writes)?))) {
            Some((array, data_type)) => Ok(Self {
                owner: object.clone().unbind(),
                _storage: None,
                address: array.address(),
                len: array.len(),
                item_bytes: data_type.size(),
                data_type: Ok(data_type),
                to_numbers: None,
            }),
            None => Self::described(object, numbers, writes),
        }
    }

    #[inline(never)]
    fn described(object: &Bound<'_, PyAny>, numbers: Numbers, writes: bool) -> PyResult<Self> {
        let function = match numbers {
            Numbers::Refused => intern!(object.py(), "describe"),
            Numbers::Reduced => intern!(object.py(), "describe_reduced"),
            Numbers::Moved => intern!(object.py(), "describe_moved"),
        };
        let (owner, tensor, len, element, to_numbers): Description<'_> =
            call_arrays(function, (object, writes))?.extract()?;
        let (storage, address) = tensor.unzip();
        let address = address.or(Ndarray::of(&owner)?.map(Ndarray::address));
        Ok(Self {
            owner: owner.unbind(),
            _storage: storage,
            address: address.expect("an array that is no tensor is NumPy's"),
            len,
            item_bytes: element.get().item_bytes,
            data_type: element.get().data_type.clone(),
            to_numbers,
        })
    }

    #[inline]
    pub(crate) fn bytes(&self) -> *mut [u8] {
        let start = std::ptr::with_exposed_provenance_mut(self.address);
        std::ptr::slice_from_raw_parts_mut(start, self.len * self.item_bytes)
    }

    pub(crate) fn type_name(&self) -> String {
        self.data_type.as_ref().map_or_else(String::clone, DataType::to_string)
    }
}
