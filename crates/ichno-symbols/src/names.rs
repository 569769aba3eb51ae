//! Symbols as their source spells them.

use cpp_demangle::{DemangleOptions, Symbol};
use wildmatch::WildMatch;

/// The name of a symbol with its namespaces, and without parameters or a hash: `robot::Arm::move`.
pub fn source_name(symbol: &str) -> String {
    // Rust's older symbols are also valid C++ ones, so Rust is tried first.
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    // The compiler's copies of a whole function are that function. A part of one is not.
    let is_copy = |suffix: &str| {
        let known = ["constprop", "isra", "lto_priv", "llvm", "localalias", "__uniq"];
        suffix.split('.').all(|word| known.contains(&word) || word.parse::<u128>().is_ok())
    };
    let symbol = symbol.split_once('.').filter(|(_, rest)| is_copy(rest)).map_or(symbol, |s| s.0);
    let options = DemangleOptions::new().no_params().no_return_type();
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    parsed
        .and_then(|parsed| parsed.demangle_with_options(&options).ok())
        .unwrap_or_else(|| symbol.to_owned())
}

/// A C++ symbol's name with its parameters: `robot::Arm::move(int) const`.
pub fn signature(symbol: &str) -> Option<String> {
    let options = DemangleOptions::new().no_return_type();
    Symbol::new(symbol.split('.').next()?).ok()?.demangle_with_options(&options).ok()
}

/// Divides `f(int) const` into `f` and the rest. A name without parameters has no rest.
pub fn split_parameters(text: &str) -> (&str, Option<&str>) {
    let closed = text.trim_end_matches("const").trim_end();
    let mut depth = 0;
    let is_opening = |&(_, letter): &(usize, char)| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        depth == 0
    };
    match closed.ends_with(')').then(|| closed.char_indices().rev().find(is_opening)).flatten() {
        Some((at @ 1.., _)) if !text[..at].ends_with("operator") => {
            (text[..at].trim_end(), Some(&text[at..]))
        }
        _ => (text, None),
    }
}

/// Whether two lists of parameters are the same, however they are spaced, and wherever `const` stands.
pub fn are_same_parameters(a: &str, b: &str) -> bool {
    fn words(list: &str) -> Vec<Vec<String>> {
        let spaced = list
            .replace("(void)", "()")
            .replace(|c| "()".contains(c), ",")
            .replace('*', " * ")
            .replace('&', " & ");
        let sorted = |parameter: &str| {
            let mut words: Vec<_> = parameter.split_whitespace().map(str::to_owned).collect();
            words.sort();
            words
        };
        spaced.split(',').map(sorted).collect()
    }
    words(a) == words(b)
}

/// What `a{b,c}` stands for, as in a shell. Without a comma, braces stand for themselves.
pub fn alternatives(text: &str) -> Vec<String> {
    const MOST: usize = 1000;
    let mut done = Vec::new();
    let mut waiting = vec![text.to_owned()];
    while let Some(next) = waiting.pop().filter(|_| done.len() < MOST) {
        let innermost = |(close, _)| Some((next[..close].rfind('{')?, close));
        let is_list = |&(open, close): &(usize, usize)| {
            next[open..close].contains(',') && !next[open..close].contains('}')
        };
        let Some((open, close)) = next.match_indices('}').filter_map(innermost).find(is_list)
        else {
            done.push(next);
            continue;
        };
        waiting.extend(
            next[open + 1..close]
                .rsplit(',')
                .map(|choice| [&next[..open], choice, &next[close + 1..]].concat()),
        );
    }
    done
}

/// Whether it names a function's rarely run code, which is jumped to and never called.
pub(crate) fn is_fragment(symbol: &str) -> bool {
    symbol.ends_with(".cold") || symbol.contains(".cold.")
}

/// A glob of names. It may leave out leading namespaces, and template arguments.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<WildMatch>);

impl Pattern {
    /// A pattern that matches what any of `globs` matches.
    pub fn new<S: AsRef<str>>(globs: impl IntoIterator<Item = S>) -> Self {
        Self(globs.into_iter().map(|glob| WildMatch::new(glob.as_ref())).collect())
    }

    fn is(&self, text: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(text))
    }

    pub fn matches(&self, name: &str) -> bool {
        if !name.contains([':', '<', '[']) {
            return self.is(name);
        }
        let plain = without_arguments(name);
        let mut tails = plain.match_indices("::").map(|(at, _)| &plain[at + 2..]);
        self.is(name) || self.is(&plain) || tails.any(|tail| self.is(tail))
    }

    /// Whether it matches the end of `path`, from any folder on.
    pub fn matches_path(&self, path: &str) -> bool {
        self.is(path) || path.match_indices('/').any(|(at, _)| self.is(&path[at + 1..]))
    }
}

fn without_arguments(name: &str) -> String {
    let (stem, operator) = name.split_at(name.find("operator").unwrap_or(name.len()));
    let mut depth = 0_u32;
    let mut plain = String::new();
    for letter in stem.chars() {
        match letter {
            '<' | '[' => depth += 1,
            '>' | ']' if depth > 0 => depth -= 1,
            _ if depth == 0 => plain.push(letter),
            _ => {}
        }
    }
    plain + operator
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overload_is_told_by_its_parameters() {
        let whole = signature("_ZNK3Arm4moveEPKci").unwrap();
        let (name, Some(parameters)) = split_parameters(&whole) else { panic!("{whole}") };
        assert_eq!(name, "Arm::move");
        assert!(are_same_parameters(parameters, "(const char *,int) const"));
        assert!(!are_same_parameters(parameters, "(int, const char*) const"));
        for bare in ["main.(*T).M", "A::operator()", "(anonymous namespace)"] {
            assert_eq!(split_parameters(bare), (bare, None));
        }
    }

    #[test]
    fn braces_stand_for_each_of_their_choices() {
        assert_eq!(alternatives("/{a,b}/{c,}{d}"), ["/a/c{d}", "/a/{d}", "/b/c{d}", "/b/{d}"]);
    }

    #[test]
    fn names_match_as_people_write_them() {
        let matches = |glob, symbol| Pattern::new([glob]).matches(&source_name(symbol));
        for glob in ["move", "Arm::move", "robot::Arm::move", "robot::*", "robot::Arm<int>::move"] {
            assert!(matches(glob, "_ZN5robot3ArmIiE4moveEi.isra.0"), "{glob}");
        }
        assert!(!matches("ove", "_ZN5robot3ArmIiE4moveEi"));
        assert!(matches("parse", "parse.constprop.0") && !matches("parse", "parse.part.0"));
        assert!(matches("app::run", "_ZN3app3run17h0123456789abcdefE"));
    }
}
