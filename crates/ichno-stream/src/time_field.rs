//! Takes events' times from a field that the metadata does not call a timestamp.

use std::collections::BTreeSet;
use std::str::FromStr;

use ichno_ctf::model::{ClockClass, FieldClass, IntegerClass, Role, Scope, TraceClass};

use crate::error::Error;
use crate::item::Item;
use crate::names::nearest;

const SCOPES: [Scope; 5] = [
    Scope::Payload,
    Scope::SpecificContext,
    Scope::CommonContext,
    Scope::EventHeader,
    Scope::PacketContext,
];

/// `FIELD[=UNIT]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeField {
    name: String,
    /// Without one, the field counts cycles of the clock that it is mapped to, or nanoseconds.
    frequency: Option<u64>,
}

impl FromStr for TimeField {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let Some((name, unit)) = text.rsplit_once('=') else {
            return Ok(Self { name: text.trim().to_owned(), frequency: None });
        };
        let frequency = frequency(unit.trim()).ok_or_else(|| Error::BadTimeUnit(unit.into()))?;
        Ok(Self { name: name.trim().to_owned(), frequency: Some(frequency) })
    }
}

impl std::fmt::Display for TimeField {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.frequency.map_or(Ok(()), |frequency| write!(f, "={frequency}Hz"))
    }
}

fn frequency(unit: &str) -> Option<u64> {
    let unit = unit.to_lowercase();
    let (digits, suffix) = unit.split_at(unit.find(|c: char| !c.is_ascii_digit())?);
    let factor: u64 = match (digits.is_empty(), suffix.trim()) {
        (true, "s") | (false, "hz") => 1,
        (true, "ms") | (false, "khz") => 1_000,
        (true, "us" | "µs" | "μs") | (false, "mhz") => 1_000_000,
        (true, "ns") | (false, "ghz") => 1_000_000_000,
        _ => return None,
    };
    let count = if digits.is_empty() { 1 } else { digits.parse().ok()? };
    factor.checked_mul(count).filter(|&hertz| hertz > 0)
}

impl TimeField {
    /// Gives each trace that has the field a clock for it, in place of its own. Returns, for each
    /// trace, the field's name if it is to be read from each event.
    pub(crate) fn apply<'a>(
        &self,
        traces: impl Iterator<Item = &'a mut TraceClass>,
        notes: &mut Vec<Item>,
    ) -> Result<Vec<Option<String>>, Error> {
        let mut fields = Vec::new();
        let mut names = BTreeSet::new();
        for trace in traces {
            let Some(clock) = self.clock(trace, &mut names, notes)? else {
                fields.push(None);
                continue;
            };
            trace.clocks = vec![clock];
            for stream in &mut trace.streams {
                stream.clock = Some(0);
                let headers = [&mut stream.packet_context, &mut stream.event_header];
                for root in headers.into_iter().flatten() {
                    forget_timestamps(root);
                }
            }
            fields.push(Some(self.name.clone()));
        }
        if fields.iter().any(Option::is_some) {
            return Ok(fields);
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        Err(Error::UnknownField { name: self.name.clone(), nearest: nearest(&self.name, &names) })
    }

    /// The clock that the field counts, if `trace` has the field.
    fn clock(
        &self,
        trace: &TraceClass,
        names: &mut BTreeSet<String>,
        notes: &mut Vec<Item>,
    ) -> Result<Option<ClockClass>, Error> {
        let mut found = None;
        let mut lacking = Vec::new();
        for event in &trace.events {
            let roots = SCOPES.into_iter().filter_map(|scope| trace.root(event, scope));
            let members: Vec<_> = roots.flat_map(FieldClass::members).collect();
            names.extend(members.iter().map(|member| member.name.to_string()));
            match members.iter().find(|member| *member.name == self.name).map(|m| &m.class) {
                Some(FieldClass::Integer(integer)) if length(integer) <= 64 => {
                    found = Some(integer)
                }
                Some(_) => return Err(Error::NoTimeField(self.name.clone())),
                None => lacking.push(event.name()),
            }
        }
        let Some(integer) = found else { return Ok(None) };
        if let Some(first) = lacking.first() {
            notes.push(Item::warning(format!(
                "{} of the kinds of event, such as `{}`, have no field `{}`\n  \
                 each such event is given the time of the event before it",
                lacking.len(),
                first.escape_debug(),
                self.name
            )));
        }
        let mapped = trace.clocks.iter().find(|c| Some(&*c.id) == integer.mapped_clock.as_deref());
        Ok(Some(match (self.frequency, mapped) {
            (Some(frequency), _) => ClockClass { frequency, ..ClockClass::new(&self.name) },
            (None, Some(clock)) => clock.clone(),
            (None, None) => ClockClass::new(&self.name),
        }))
    }
}

fn length(integer: &IntegerClass) -> u32 {
    integer.bits.map_or(64, |bits| bits.length)
}

fn forget_timestamps(class: &mut FieldClass) {
    match class {
        FieldClass::Integer(integer) => {
            integer.roles.retain(|role: &Role| !role.reads_clock());
            integer.mapped_clock = None;
        }
        FieldClass::Structure { members, .. } => {
            for member in members {
                forget_timestamps(&mut member.class);
            }
        }
        FieldClass::Variant { options, .. } => {
            for option in options {
                forget_timestamps(&mut option.member.class);
            }
        }
        _ => {}
    }
}

/// Where each of the trace's event classes has the field `name`: its scope, its index there, and
/// its length in bits.
pub(crate) fn places(trace: &TraceClass, name: &str) -> Vec<Option<(Scope, usize, u32)>> {
    let place = |event| {
        SCOPES.into_iter().find_map(|scope| {
            let members = trace.root(event, scope)?.members();
            let index = members.iter().position(|member| *member.name == *name)?;
            let length = members[index].class.fixed_length().map_or(64, |bits| bits.length);
            Some((scope, index, length))
        })
    };
    trace.events.iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_frequencies() {
        let hertz = |text: &str| text.parse::<TimeField>().ok().map(|field| field.frequency);
        assert_eq!(hertz("ts"), Some(None));
        assert_eq!(hertz("ts=us"), Some(Some(1_000_000)));
        assert_eq!(hertz("ts = 32768 Hz"), Some(Some(32_768)));
        assert_eq!(hertz("ts=64MHz"), Some(Some(64_000_000)));
        for wrong in ["ts=", "ts=0Hz", "ts=100", "ts=5ms", "ts=99999999999GHz"] {
            assert_eq!(hertz(wrong), None, "{wrong}");
        }
    }
}
