//! What the environment of a trace that ichno recorded says about it. See `docs/formats.md`.

use ichno_ctf::model::TraceClass;

use crate::trace::Producer;

/// The keys that describe one event class are one of these, its id, and perhaps `_` and a member.
const CLASS_PREFIXES: [&str; 2] = ["ichno_probe_", "ichno_cost_ns_"];

/// The version of ichno's format, or 0 for a trace of another tracer.
pub fn ichno_format(trace: &TraceClass) -> i128 {
    if Producer::of(trace) != Producer::Ichno {
        return 0;
    }
    trace.environment_integer("ichno_format").unwrap_or(0)
}

/// Whether the trace's format promises a mark at the end of the recording, and that is absent.
pub fn is_unfinished(trace: &TraceClass) -> bool {
    ichno_format(trace) >= 2 && trace.environment_integer("ichno_finished").unwrap_or(0) == 0
}

/// A key of the environment that describes one event class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassKey<'a> {
    prefix: &'static str,
    pub class_id: u64,
    suffix: &'a str,
}

impl<'a> ClassKey<'a> {
    pub fn parse(key: &'a str) -> Option<Self> {
        let prefix = CLASS_PREFIXES.into_iter().find(|prefix| key.starts_with(prefix))?;
        let rest = &key[prefix.len()..];
        let (digits, suffix) = rest.split_at(rest.find('_').unwrap_or(rest.len()));
        Some(Self { prefix, class_id: digits.parse().ok()?, suffix })
    }

    /// The key that says the same of another class.
    pub fn for_class(&self, class_id: u64) -> String {
        format!("{}{class_id}{}", self.prefix, self.suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_with_a_class_id_are_renumbered() {
        let renumbered = |key| ClassKey::parse(key).map(|key| key.for_class(key.class_id + 1));
        assert_eq!(renumbered("ichno_probe_9_kind").as_deref(), Some("ichno_probe_10_kind"));
        assert_eq!(renumbered("ichno_cost_ns_0").as_deref(), Some("ichno_cost_ns_1"));
        assert_eq!(renumbered("ichno_call_cost_ns"), None);
        assert_eq!(renumbered("ichno_probe_count"), None);
    }
}
