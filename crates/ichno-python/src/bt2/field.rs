//! The classes of the usual fields. `field.py` gives them their rarer methods.
//!
//! They are native because making an instance of a Python class would double an event's cost.

use pyo3::basic::CompareOp;
use pyo3::exceptions::PyKeyError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyIterator, PyType};

use super::message::EventConst;
use super::shape::Shape;
use crate::value::Object;

pub type Constructor = for<'py> fn(Python<'py>, Field) -> PyResult<Object<'py>>;

#[pyclass(frozen, subclass, name = "_FieldConst", module = "bt2.field")]
pub struct Field {
    /// A structure's is a dictionary of its members or, at the root of an event's scope, the event.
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

    #[getter]
    fn cls(&self) -> &Py<PyAny> {
        &self.shape.get().cls
    }
}

impl Field {
    fn initializer(self) -> PyClassInitializer<Self> {
        self.into()
    }
}

/// In brackets are the operators that act on the value.
macro_rules! subclasses {
    ($($class:ident($base:ident, $name:tt) [$($operation:ident $method:ident $reflected:ident,)*] { $($methods:tt)* })*) => {
        $(
            #[pyclass(frozen, subclass, freelist = 64, extends = $base, name = $name, module = "bt2.field")]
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

                $(
                    fn $method<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
                        unwrapped(this).$operation(unwrapped(other))
                    }

                    fn $reflected<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
                        unwrapped(other).$operation(unwrapped(this))
                    }
                )*

                $($methods)*
            }
        )*

        pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add_class::<$class>()?;)*
            module.add_function(wrap_pyfunction!(unwrapped, module)?)?;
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

/// The Python value of a number or string field, also inside variants and options.
#[pyfunction(name = "_plain")]
pub fn unwrapped<'py>(object: &Object<'py>) -> Object<'py> {
    let py = object.py();
    if object.is_exact_instance_of::<PyInt>() {
        return object.clone();
    }
    let Ok(field) = object.cast::<Field>() else { return object.clone() };
    if field.is_instance_of::<Numeric>() || field.is_instance_of::<Text>() {
        return field.get().value.bind(py).clone();
    }
    let content = field.getattr(intern!(py, "_content"));
    content.map_or_else(|_| object.clone(), |content| unwrapped(&content))
}

fn number<'a, 'py>(field: &'a Bound<'py, Numeric>) -> &'a Object<'py> {
    field.as_super().get().value.bind(field.py())
}

fn text<'a, 'py>(field: &'a Bound<'py, Text>) -> &'a Object<'py> {
    field.as_super().get().value.bind(field.py())
}

fn elements<'a, 'py>(field: &'a Bound<'py, Array>) -> &'a Object<'py> {
    field.as_super().as_super().get().value.bind(field.py())
}

fn shape<'a>(field: &'a Bound<'_, Structure>) -> &'a Shape {
    field.as_super().as_super().get().shape.get()
}

/// A structure's fields by their names.
fn members<'py>(field: &Bound<'py, Structure>) -> PyResult<Bound<'py, PyDict>> {
    let Field { value, shape } = field.as_super().as_super().get();
    let value = value.bind(field.py());
    match value.cast_exact::<EventConst>().map(Bound::get) {
        Ok(event) => shape.get().all_members(field.py(), event, event.scope_of(shape)),
        Err(_) => Ok(value.cast_exact::<PyDict>()?.clone()),
    }
}

pub fn member<'py>(
    field: &Bound<'py, Structure>,
    name: &Object<'py>,
) -> PyResult<Option<Object<'py>>> {
    let Field { value, shape } = field.as_super().as_super().get();
    let value = value.bind(field.py());
    let Ok(event) = value.cast_exact::<EventConst>().map(Bound::get) else {
        return value.cast_exact::<PyDict>()?.get_item(name);
    };
    let decode = |index| shape.get().member(field.py(), event, event.scope_of(shape), index);
    shape.get().index(name)?.map(decode).transpose()
}

subclasses! {
    Numeric(Field, "_NumericFieldConst") [
        add __add__ __radd__,
        sub __sub__ __rsub__,
        mul __mul__ __rmul__,
        div __truediv__ __rtruediv__,
        floor_div __floordiv__ __rfloordiv__,
        rem __mod__ __rmod__,
    ] {
        fn __int__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
            let value = number(this);
            if value.is_exact_instance_of::<PyInt>() {
                return Ok(value.clone());
            }
            this.py().get_type::<PyInt>().call1((value,))
        }

        fn __float__(this: &Bound<'_, Self>) -> PyResult<f64> {
            number(this).extract()
        }

        fn __bool__(this: &Bound<'_, Self>) -> PyResult<bool> {
            number(this).is_truthy()
        }

        fn __hash__(this: &Bound<'_, Self>) -> PyResult<isize> {
            number(this).hash()
        }

        fn __richcmp__<'py>(this: &Bound<'py, Self>, other: &Object<'py>, how: CompareOp) -> PyResult<Object<'py>> {
            number(this).rich_compare(unwrapped(other), how)
        }
    }
    Integral(Numeric, "_IntegralFieldConst") [
        lshift __lshift__ __rlshift__,
        rshift __rshift__ __rrshift__,
        bitand __and__ __rand__,
        bitor __or__ __ror__,
        bitxor __xor__ __rxor__,
    ] {
        fn __index__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
            Numeric::__int__(this.as_super())
        }
    }
    Integer(Integral, "_IntegerFieldConst") [] {}
    Unsigned(Integer, "_UnsignedIntegerFieldConst") [] {}
    Signed(Integer, "_SignedIntegerFieldConst") [] {}
    Real(Numeric, "_RealFieldConst") [] {}
    Single(Real, "_SinglePrecisionRealFieldConst") [] {}
    Double(Real, "_DoublePrecisionRealFieldConst") [] {}
    Text(Field, "_StringFieldConst") [] {
        fn __str__<'py>(this: &Bound<'py, Self>) -> Object<'py> {
            text(this).clone()
        }

        fn __hash__(this: &Bound<'_, Self>) -> PyResult<isize> {
            text(this).hash()
        }

        fn __richcmp__<'py>(this: &Bound<'py, Self>, other: &Object<'py>, how: CompareOp) -> PyResult<Object<'py>> {
            text(this).rich_compare(unwrapped(other), how)
        }
    }
    Container(Field, "_ContainerFieldConst") [] {}
    Structure(Container, "_StructureFieldConst") [] {
        fn __getitem__<'py>(this: &Bound<'py, Self>, name: &Object<'py>) -> PyResult<Object<'py>> {
            member(this, name)?.ok_or_else(|| PyKeyError::new_err(name.clone().unbind()))
        }

        #[pyo3(signature = (key, default = None))]
        fn get<'py>(this: &Bound<'py, Self>, key: &Object<'py>, default: Option<Object<'py>>) -> PyResult<Option<Object<'py>>> {
            Ok(member(this, key)?.or(default))
        }

        fn __contains__(this: &Bound<'_, Self>, name: &Object<'_>) -> PyResult<bool> {
            Ok(shape(this).index(name)?.is_some())
        }

        fn __len__(this: &Bound<'_, Self>) -> usize {
            shape(this).members.bind(this.py()).len()
        }

        fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyIterator>> {
            shape(this).members.bind(this.py()).try_iter()
        }

        fn keys<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
            shape(this).members.bind(this.py()).call_method0(intern!(this.py(), "keys"))
        }

        fn values<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
            members(this)?.call_method0(intern!(this.py(), "values"))
        }

        fn items<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
            members(this)?.call_method0(intern!(this.py(), "items"))
        }
    }
    Array(Container, "_ArrayFieldConst") [] {
        fn __len__(this: &Bound<'_, Self>) -> PyResult<usize> {
            elements(this).len()
        }

        fn __getitem__<'py>(this: &Bound<'py, Self>, index: &Object<'py>) -> PyResult<Object<'py>> {
            elements(this).get_item(index)
        }

        fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyIterator>> {
            elements(this).try_iter()
        }
    }
    StaticArray(Array, "_StaticArrayFieldConst") [] {}
    DynamicArray(Array, "_DynamicArrayFieldConst") [] {}
}
