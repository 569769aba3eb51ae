//! From text to trees.

mod conditions;
pub mod expression;
pub mod lexer;
mod parser;
pub mod preprocess;
pub mod script;
pub mod statement;

pub use parser::Parser;
