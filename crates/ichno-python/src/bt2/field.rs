//! The classes of the usual fields. `field.py` gives them most of their methods.
//!
//! They are native because making an instance of a Python class would double an event's cost.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyType};

use super::message::EventConst;
use super::shape::Shape;
use crate::value::Object;

pub type Constructor = for<'py> fn(Python<'py>, Field) -> PyResult<Object<'py>>;

#[pyclass(frozen, subclass, name = "_FieldConst", module = "bt2.field")]
pub struct Field {
    /// A structure's is a tuple of its members or, at the root of an event's scope, the event.
    #[pyo3(get, name = "_value")]
    pub value: Py<PyAny>,
    #[pyo3(get, name = "_shape")]
    pub shape: Py<Shape>,
}

#[pymethods]
impl Field {
    #[new]
    fn new(value: Py<PyAny>, shape: Py<Shape>) -> Self {
        Self { value, shape }
    }
}

impl Field {
    fn initializer(self) -> PyClassInitializer<Self> {
        self.into()
    }
}

macro_rules! subclasses {
    ($($class:ident($base:ident, $name:tt) { $($methods:tt)* })*) => {
        $(
            #[pyclass(frozen, subclass, freelist = 4, mapping, extends = $base, name = $name, module = "bt2.field")]
            pub struct $class;

            impl $class {
                fn initializer(field: Field) -> PyClassInitializer<Self> {
                    $base::initializer(field).add_subclass(Self)
                }
            }

            #[pymethods]
            impl $class {
                #[new]
                fn new(value: Py<PyAny>, shape: Py<Shape>) -> PyClassInitializer<Self> {
                    Self::initializer(Field { value, shape })
                }

                $($methods)*
            }
        )*

        pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add_class::<$class>()?;)*
            module.add_class::<Field>()
        }

        /// `None` for a class of Python's.
        pub fn constructor(class: &Bound<'_, PyType>) -> Option<Constructor> {
            $(if class.is(class.py().get_type::<$class>()) {
                return Some(|py, field| Ok(Bound::new(py, $class::initializer(field))?.into_any()));
            })*
            None
        }
    };
}

subclasses! {
    Numeric(Field, "_NumericFieldConst") {
        fn __int__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
            let value = this.as_super().get().value.bind(this.py());
            if value.is_exact_instance_of::<PyInt>() {
Ok(value.clone())
} else {
this.py().get_type::<PyInt>().call1((value,))
}
        }

        fn __float__(this: &Bound<'_, Self>) -> PyResult<f64> {
            this.as_super().get().value.extract(this.py())
        }
    }
    Integral(Numeric, "_IntegralFieldConst") {}
    Integer(Integral, "_IntegerFieldConst") {}
    Unsigned(Integer, "_UnsignedIntegerFieldConst") {}
    Signed(Integer, "_SignedIntegerFieldConst") {}
    Real(Numeric, "_RealFieldConst") {}
    Single(Real, "_SinglePrecisionRealFieldConst") {}
    Double(Real, "_DoublePrecisionRealFieldConst") {}
    Text(Field, "_StringFieldConst") {
        fn __str__(this: &Bound<'_, Self>) -> Py<PyAny> {
            this.as_super().get().value.clone_ref(this.py())
        }
    }
    Container(Field, "_ContainerFieldConst") {}
    Structure(Container, "_StructureFieldConst") {
        fn __getitem__<'py>(this: &Bound<'py, Self>, name: &Object<'py>) -> PyResult<Object<'py>> {
            let py = this.py();
            let Field { value, shape } = this.as_super().as_super().get();
            let missing = || PyKeyError::new_err(name.clone().unbind());
            let index = shape.get().index(name)?.ok_or_else(missing)?;
            match value.bind(py).cast_exact::<EventConst>().map(Bound::get) {
                Ok(event) => shape.get().member(py, event, event.scope_of(shape), index),
                Err(_) => value.bind(py).get_item(index),
            }
        }

        fn __contains__(this: &Bound<'_, Self>, name: &Object<'_>) -> PyResult<bool> {
            Ok(this.as_super().as_super().get().shape.get().index(name)?.is_some())
        }
    }
}
