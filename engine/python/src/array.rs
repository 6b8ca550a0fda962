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

/// Contiguous elements in the machine's byte order.
pub(crate) struct Array {
    /// A NumPy array or a tensor, which keeps the memory alive.
    pub(crate) owner: Py<PyAny>,
    pub(crate) address: usize,
    pub(crate) len: usize,
    pub(crate) item_bytes: usize,
    /// The elements' type, or its name if no operator takes it.
    pub(crate) data_type: Result<DataType, String>,
    /// If the argument was a number: the function that turns a result into numbers.
    pub(crate) to_numbers: Option<Py<PyAny>>,
}

/// What `allfold._arrays` returns: the owner, a tensor's address, and then the other fields of an [`Array`].
type Description<'py> =
    (Bound<'py, PyAny>, Option<usize>, usize, usize, Bound<'py, PyString>, Option<Py<PyAny>>);

impl Array {
    /// An argument that is only read may be copied. One that the call `writes` is refused instead.
    #[inline(always)]
    pub(crate) fn new(object: &Bound<'_, PyAny>, numbers: Numbers, writes: bool) -> PyResult<Self> {
        match Ndarray::of(object)?.and_then(|array| Some((array, array.plain_type(writes)?))) {
            Some((array, data_type)) => Ok(Self {
                owner: object.clone().unbind(),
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
        let (owner, address, len, item_bytes, name, to_numbers): Description<'_> =
            call_arrays(function, (object, writes))?.extract()?;
        let address = address.or(Ndarray::of(&owner)?.map(Ndarray::address));
        let address = address.expect("an array that is no tensor is NumPy's");
        let name = name.to_str()?;
        let data_type = name.parse().map_err(|_| name.to_owned());
        Ok(Self { owner: owner.unbind(), address, len, item_bytes, data_type, to_numbers })
    }

    pub(crate) fn bytes(&self) -> *mut [u8] {
        let start = std::ptr::with_exposed_provenance_mut(self.address);
        std::ptr::slice_from_raw_parts_mut(start, self.len * self.item_bytes)
    }

    pub(crate) fn type_name(&self) -> String {
        self.data_type.as_ref().map_or_else(String::clone, DataType::to_string)
    }
}
