//! From text to trees.

pub mod expression;
pub mod lexer;
mod parser;

pub use parser::Parser;
