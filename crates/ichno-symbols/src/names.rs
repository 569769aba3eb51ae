//! Symbols as their source spells them.

use cpp_demangle::{DemangleOptions, Symbol};

/// With its namespaces, and without parameters or a hash: `robot::Arm::move`.
pub fn source_name(symbol: &str) -> String {
    // Rust's older symbols are also valid C++ ones, so it goes first.
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    parsed
        .and_then(|parsed| parsed.demangle_with_options(&options).ok())
        .unwrap_or_else(|| symbol.to_owned())
}
