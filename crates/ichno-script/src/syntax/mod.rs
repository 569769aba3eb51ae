//! From text to trees.

mod conditions;
mod config;
pub mod expression;
pub mod lexer;
mod parser;
pub mod point;
pub mod preprocess;
pub mod script;
pub mod statement;

pub use conditions::VERSION;
pub use parser::Parser;
