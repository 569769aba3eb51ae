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
//! | `program` | trees, and `tapsets/` | handlers without aliases, with names resolved and types inferred |
//! | `plan` | a handler and a target | where each value of the traced program is found in a hit |
//! | `routine` | instead, all handlers of a [`Site`] | the same, with what the kernel tests and sums up itself |
//! | `engine` | hits | output |
//!
//! This crate is internal to ichno and has no stable API.

mod diagnostic;
mod engine;
pub mod filter;
mod plan;
mod program;
mod routine;
mod syntax;
mod value;

pub use diagnostic::{Diagnostic, SOURCE_BYTES, ScriptError, SelectionError, Source, Span};
pub use engine::{Engine, Host, Moment, Names, Opener, Outside, Symbol, Unmatched, jiffy_ns};
pub use filter::select;
pub use plan::{Group, Slot, Target, Term, Unreadable};
pub use program::{CALLED_FROM, Miss, Needs, Options, Program, Type, parse_point};
pub use routine::{Call, Located, Routines, Side, Site};
pub use syntax::VERSION as SYSTEMTAP_VERSION;
pub use syntax::point::{Component, Literal, Point};
pub use value::Value;
