//! Makes `bt2`'s field objects of decoded fields.

use ichno_ctf::decode::{self, View};
use ichno_ctf::model::{FieldClass, Scope};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use super::field::{Constructor, Field, constructor};
use super::message::EventConst;
use crate::value::{Dialect, Object, plain, with_decoder};

/// What a field class's fields become.
#[pyclass(frozen, module = "ichno._native")]
pub struct Shape {
    #[pyo3(get)]
    pub cls: Py<PyAny>,
    field_type: Py<PyType>,
    constructor: Option<Constructor>,
    /// Of members, options, the element or the content.
    children: Vec<Py<Shape>>,
    /// The index of each member that is shown.
    #[pyo3(get)]
    pub members: Py<PyDict>,
    /// The same, as a list.
    shown: Vec<(Py<PyAny>, usize)>,
}

#[pymethods]
impl Shape {
    #[new]
    fn new(
        cls: Py<PyAny>,
        field_type: Bound<'_, PyType>,
        children: Vec<Py<Shape>>,
        members: Py<PyDict>,
    ) -> PyResult<Self> {
        let pairs = members.bind(field_type.py()).items().extract();
        Ok(Self {
            shown: pairs?,
            cls,
            constructor: constructor(&field_type),
            field_type: field_type.unbind(),
            children,
            members,
        })
    }
}

impl Shape {
    pub fn index(&self, name: &Object<'_>) -> PyResult<Option<usize>> {
        self.members.bind(name.py()).get_item(name)?.map(|index| index.extract()).transpose()
    }

    /// A member of one of `event`'s roots, which is decoded only now.
    pub fn member<'py>(
        &self,
        py: Python<'py>,
        event: &EventConst,
        scope: Scope,
        index: usize,
    ) -> PyResult<Object<'py>> {
        with_decoder(|decoder| {
            let root = event.event.scope(decoder, scope).expect("a shape was made of it");
            make(self.children[index].bind(py), root.member(index))
        })
    }

    /// All members of one of `event`'s roots, by their names.
    pub fn all_members<'py>(
        &self,
        py: Python<'py>,
        event: &EventConst,
        scope: Scope,
    ) -> PyResult<Bound<'py, PyDict>> {
        with_decoder(|decoder| {
            self.by_name(py, event.event.scope(decoder, scope).expect("a shape was made of it"))
        })
    }

    fn by_name<'py>(
        &self,
        py: Python<'py>,
        structure: decode::Field<'_>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let members = PyDict::new(py);
        for (name, index) in &self.shown {
            members
                .set_item(name, make(self.children[*index].bind(py), structure.member(*index))?)?;
        }
        Ok(members)
    }
}

pub fn wrap<'py>(shape: &Bound<'py, Shape>, value: Object<'py>) -> PyResult<Object<'py>> {
    match shape.get().constructor {
        Some(construct) => {
            construct(shape.py(), Field { value: value.unbind(), shape: shape.clone().unbind() })
        }
        None => shape.get().field_type.bind(shape.py()).call1((value, shape)),
    }
}

pub fn make<'py>(shape: &Bound<'py, Shape>, field: decode::Field<'_>) -> PyResult<Object<'py>> {
    let py = shape.py();
    let child = |index: usize| shape.get().children[index].bind(py);
    let tuple = |all: PyResult<Vec<_>>| Ok::<_, PyErr>(PyTuple::new(py, all?)?.into_any());
    let value = match (field.view(), field.class) {
        (View::Structure, _) => shape.get().by_name(py, field)?.into_any(),
        (View::Array(elements), _) => tuple(elements.map(|e| make(child(0), e)).collect())?,
        (View::Blob(bytes), _) => {
            tuple(bytes.iter().map(|byte| wrap(child(0), byte.into_bound_py_any(py)?)).collect())?
        }
        (View::Optional(content), _) => {
            content.map(|c| make(child(0), c)).transpose()?.into_bound_py_any(py)?
        }
        (View::Variant(index, content), FieldClass::Variant { options, .. }) => {
            // The description has no option that nothing selects.
            let index = options[..index].iter().filter(|option| !option.ranges.is_empty()).count();
            (index, make(child(index), content)?).into_bound_py_any(py)?
        }
        _ => plain(py, field, Dialect::Ichno)?,
    };
    wrap(shape, value)
}
