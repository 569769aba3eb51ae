//! The macros, and what they expand to.

use ichno_ring::class::Describer;

use crate::Field;
use crate::event::Class;
use crate::site::emit;

/// How severe an event is; `ichno record --loglevel` keeps a level and all above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are syslog's levels")]
pub enum Level {
    Emergency = 0,
    Alert = 1,
    Critical = 2,
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
    Debug = 14,
}

/// Records an event: `event!([LEVEL,] "provider:name", field: Type = value, ...)`.
///
/// The level is one of [`Level`]'s names, and `Info` if left out. Each value is borrowed as its
/// [`Field`] type, so a `String` serves as a `str` and a `Vec<f64>` as an `[f64]`. Any other type
/// is refused:
///
/// ```compile_fail,E0308
/// ichno_tracer::event!("robot:scan", distances: [i32] = vec![0.5_f64]);
/// ```
#[macro_export]
macro_rules! event {
    ($name:literal $($fields:tt)*) => { $crate::event!(Info, $name $($fields)*) };
    ($level:ident, $name:expr $(, $field:ident : $type:ty = $value:expr)* $(,)?) => {
        if let Some(class) = $crate::__class!($level, $name $(, $field: $type)*) {
            match ($(::core::convert::identity::<&$type>(&$value),)*) {
                ($($field,)*) => {
                    let size = 0 $(+ <$type as $crate::Field>::size($field))*;
                    $crate::internal::emit(class, size, |_out| {
                        $(<$type as $crate::Field>::write($field, _out);)*
                    });
                }
            }
        }
    };
}

/// Records `NAME_begin` with the fields now, and `NAME_end` when the returned [`Span`] is dropped.
/// The arguments are those of [`event!`].
#[macro_export]
macro_rules! span {
    ($name:literal $($fields:tt)*) => { $crate::span!(Info, $name $($fields)*) };
    ($level:ident, $name:literal $($fields:tt)*) => {{
        $crate::event!($level, concat!($name, "_begin") $($fields)*);
        $crate::internal::span($crate::__class!($level, concat!($name, "_end")))
    }};
}

/// Makes a `Copy` enum without fields a [`Field`]: `labels!(State { Idle, Moving })`.
#[macro_export]
macro_rules! labels {
    ($type:ty { $($variant:ident),+ $(,)? }) => {
        impl $crate::Field for $type {
            fn describe(name: &[u8], out: &mut $crate::internal::Describer<'_>) {
                const _: () = { $(assert!(
                    <$type>::$variant as i32 as i128 == <$type>::$variant as i128,
                    "a label's value must fit 32 bits",
                );)+ };
                <i32 as $crate::Field>::describe(name, out);
                $(out.label(stringify!($variant).as_bytes(), Self::$variant as u64, Self::$variant as u64);)+
            }

            fn size(&self) -> usize {
                4
            }

            fn write(&self, out: &mut $crate::internal::Payload<'_>) {
                out.put(&(*self as i32).to_ne_bytes());
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __class {
    ($level:ident, $name:expr $(, $field:ident : $type:ty)*) => {{
        // A function, unlike a closure, cannot use generic types, for which one site would not do.
        fn describe(out: &mut $crate::internal::Describer<'_>) {
            out.event(&[$name.as_bytes()], $crate::Level::$level as u8);
            $($crate::internal::describe::<$type>(stringify!($field), out);)*
        }
        static SITE: $crate::internal::Site = $crate::internal::Site::new();
        SITE.class(describe)
    }};
}

pub fn describe<T: Field + ?Sized>(name: &str, out: &mut Describer<'_>) {
    T::describe(name.trim_start_matches("r#").as_bytes(), out);
}

/// Records the end of a [`span!`] when it is dropped, which must be on the thread that began it.
#[must_use = "the span ends when this is dropped"]
#[derive(Debug)]
pub struct Span {
    end: Option<Class>,
    on_one_thread: std::marker::PhantomData<*const ()>,
}

#[inline(always)]
pub fn span(end: Option<Class>) -> Span {
    Span { end, on_one_thread: std::marker::PhantomData }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(class) = self.end {
            emit(class, 0, |_| {});
        }
    }
}
