//! Suggests names for one that was mistyped.

use std::fmt;

/// The names most like a wrong one. It displays as a second line for an error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nearest(Vec<String>);

pub fn nearest(wrong: &str, names: &[&str]) -> Nearest {
    let likeness = |name: &str| {
        if name.contains(wrong) { 1.0 } else { strsim::normalized_damerau_levenshtein(wrong, name) }
    };
    let mut scored: Vec<_> = names.iter().map(|name| (likeness(name), *name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup();
    Nearest(scored.iter().take(3).map(|(_, name)| (*name).to_owned()).collect())
}

impl fmt::Display for Nearest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "\n  the nearest names are ";
        for name in &self.0 {
            write!(f, "{separator}`{}`", name.escape_debug())?;
            separator = ", ";
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_contains_the_wrong_one_comes_first() {
        let found = nearest("switch", &["stitch", "sched_switch", "stitch"]).to_string();
        assert_eq!(found, "\n  the nearest names are `sched_switch`, `stitch`");
        assert_eq!(nearest("switch", &[]).to_string(), "");
    }
}
