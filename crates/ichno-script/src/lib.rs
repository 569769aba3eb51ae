//! The probe language, whose expressions also select events.
//!
//! **The caller** compiles a [`Program`], gives it to an [`Engine`], and arms each handler at the
//! places that its [`Point`] stands for. Each place is a [`Target`], which is told the [`Term`]s
//! that the handler may need there. The caller then feeds the engine hits, in time order.
//!
//! The passes, in order:
//!
//! | module | from | to |
//! | --- | --- | --- |
//! | `syntax` | text | tokens, without macros and conditionals; then trees |
//! | `program` | trees | handlers without aliases, with names resolved and types inferred |
//! | `plan` | a handler and a target | where each value of the traced program is found in a hit |
//! | `engine` | hits | output |
//!
//! This crate is internal to ichno and has no stable API.

mod diagnostic;
mod engine;
pub mod filter;
mod plan;
mod program;
mod syntax;
mod value;

pub use diagnostic::{Diagnostic, SelectionError, Source, Span};
pub use engine::{Engine, Host, Moment, Names, Opener, Unmatched};
pub use filter::select;
pub use plan::{Group, Slot, Target, Term};
pub use program::{Miss, Needs, Program, SOURCE_BYTES, Type, parse_point};
pub use syntax::script::{Component, Literal, Point};
pub use value::Value;
