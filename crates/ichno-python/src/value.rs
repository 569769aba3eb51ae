//! Fields as plain Python values.

use std::cell::Cell;
use std::sync::Mutex;

use ichno_ctf::decode::{Decoder, Field, View};
use ichno_ctf::model::Name;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};

pub type Object<'py> = Bound<'py, PyAny>;

/// Lends a decoder whose buffers are used again. `work` may run Python code that calls this too.
#[inline]
pub fn with_decoder<T>(work: impl FnOnce(&mut Decoder) -> T) -> T {
    thread_local!(static SPARE: Cell<Option<Box<Decoder>>> = const { Cell::new(None) });
    let mut decoder = SPARE.take().unwrap_or_default();
    let result = work(&mut decoder);
    SPARE.set(Some(decoder));
    result
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Ichno,
    /// An enumeration is its first label, and bytes are a list.
    Babeltrace1,
}

pub fn add_members(
    members: &Bound<'_, PyDict>,
    structure: Field<'_>,
    dialect: Dialect,
) -> PyResult<()> {
    for (member, field) in structure.members() {
        members.set_item(key(members.py(), &member.name), plain(members.py(), field, dialect)?)?;
    }
    Ok(())
}

/// A name's string is used again, so that it need be neither made nor hashed for each event.
fn key<'py>(py: Python<'py>, name: &Name) -> Bound<'py, PyString> {
    const REMEMBERED: usize = 1024;
    type Key = (Name, Py<PyString>);
    static KEYS: Mutex<[Option<Key>; REMEMBERED]> = Mutex::new([const { None }; _]);
    let Ok(mut keys) = KEYS.try_lock() else { return PyString::new(py, name) };
    match &mut keys[name.as_ptr().addr() / 16 % REMEMBERED] {
        Some((known, key)) if Name::ptr_eq(known, name) => key.bind(py).clone(),
        other => other.insert((name.clone(), PyString::new(py, name).unbind())).1.bind(py).clone(),
    }
}

pub fn plain<'py>(py: Python<'py>, field: Field<'_>, dialect: Dialect) -> PyResult<Object<'py>> {
    let is_old = dialect == Dialect::Babeltrace1;
    match field.view() {
        View::Integer(_) if is_old && field.class.mappings().is_some() => {
            field.labels().first().map(|label| &***label).into_bound_py_any(py)
        }
        View::Integer(number) => match i64::try_from(number) {
            Ok(small) => small.into_bound_py_any(py),
            Err(_) => number.into_bound_py_any(py),
        },
        View::WideInteger(number) => number.into_bound_py_any(py),
        View::Boolean(boolean) => boolean.into_bound_py_any(py),
        View::Float(number) => number.into_bound_py_any(py),
        View::WideFloat(number) => {
            py.import("decimal")?.call_method1("Decimal", (number.to_decimal(),))
        }
        View::Text(text) => Ok(PyString::new(py, &String::from_utf8_lossy(&text)).into_any()),
        View::Blob(bytes) if is_old => Ok(PyList::new(py, bytes)?.into_any()),
        View::Blob(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        View::Structure => {
            let members = PyDict::new(py);
            add_members(&members, field, dialect)?;
            Ok(members.into_any())
        }
        View::Array(elements) => {
            let elements = elements.map(|element| plain(py, element, dialect));
            elements.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        View::Optional(None) => Ok(py.None().into_bound(py)),
        View::Optional(Some(content)) | View::Variant(_, content) => plain(py, content, dialect),
    }
}
