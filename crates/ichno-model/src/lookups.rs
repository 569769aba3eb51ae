//! Names for the values of a field, which earlier events give.

use std::ops::ControlFlow;
use std::str::FromStr;

use foldhash::HashMap;
use ichno_stream::Decoded;

use crate::error::Error;
use crate::gather::gather;
use crate::key;
use crate::meaning::Process;
use crate::pairing::{classes_matching, required_field};
use crate::survey::Survey;

const NAMES: usize = 1 << 22;

/// A value of `field` is called by the `name` field of the last `event` that had it in its `key` field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub field: String,
    event: String,
    key: String,
    name: String,
}

impl FromStr for Lookup {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = || {
            let (field, rest) = text.split_once('=')?;
            let (event, name) = rest.rsplit_once('.')?;
            let keyed = event.trim().strip_suffix(']').and_then(|event| event.rsplit_once('['));
            let (event, key) = keyed.unwrap_or((event, field));
            Some([field, event, key, name].map(|part| part.trim().to_owned()))
        };
        let parts = parts().filter(|parts| parts.iter().all(|part| !part.is_empty()));
        let [field, event, key, name] = parts.ok_or_else(|| Error::BadLookup(text.to_owned()))?;
        Ok(Self { field, event, key, name })
    }
}

/// Each name, with the time from which it holds. Keys and names are as [`key::push`] writes them.
type Names = Vec<(i64, Box<[u8]>)>;

/// By process, where `None` stands for all together, and then by key.
type Table = HashMap<Option<Process>, HashMap<Box<[u8]>, Names>>;

/// The lookups of one field. Each takes as its key what the one before it has found.
#[derive(Clone, Default)]
pub struct Lookups(Vec<Table>);

impl Lookups {
    /// With `is_shared`, a name that another process gives counts where the own one gives none.
    pub fn read<'a>(
        survey: &Survey,
        lookups: impl Iterator<Item = &'a Lookup>,
        is_shared: bool,
    ) -> Result<Self, Error> {
        lookups.map(|lookup| table(survey, lookup, is_shared)).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn name<'a>(&'a self, process: Process, time: i64, value: &[u8]) -> Option<&'a [u8]> {
        let mut found = None;
        for table in &self.0 {
            let key = found.unwrap_or(value);
            let latest = |owner| {
                let names: &'a Names = table.get(&owner)?.get(key)?;
                names[..names.partition_point(|(since, _)| *since <= time)].last()
            };
            found = Some(&*latest(Some(process)).or_else(|| latest(None))?.1);
        }
        found
    }
}

fn table(survey: &Survey, lookup: &Lookup, is_shared: bool) -> Result<Table, Error> {
    let classes: Vec<_> = survey.reader().catalog().classes().collect();
    let mut places = vec![None; classes.len()];
    for number in classes_matching(survey.reader(), &lookup.event)? {
        let (trace, class) = classes[number];
        let [key, name] =
            [&lookup.key, &lookup.name].map(|name| required_field(trace, class, name));
        places[number] = Some([key?, name?]);
    }
    let take = |event: &Decoded<'_>| {
        let values = places[event.class_number()]?.map(|place| {
            let mut bytes = Vec::new();
            key::push(&mut bytes, Some(event.get(place)));
            bytes.into_boxed_slice()
        });
        Some((survey.meanings[event.class_number()].process(event), event.entry.time, values))
    };
    let mut table = Table::default();
    let mut count = 0;
    let keep = |(process, time, [key, name]): (Process, i64, [Box<[u8]>; 2])| {
        for owner in [Some(process)].into_iter().chain(is_shared.then_some(None)) {
            let names = table.entry(owner).or_default().entry(key.clone()).or_default();
            if names.last().is_none_or(|(_, last)| *last != name) {
                names.push((time, name.clone()));
                count += 1;
            }
        }
        if count > NAMES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    if gather(survey.reader(), |class| places[class].is_some(), take, keep).is_break() {
        return Err(Error::TooManyNames { event: lookup.event.clone(), limit: NAMES });
    }
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_has_the_fields_name_unless_it_is_given() {
        let parts = |text: &str| {
            text.parse().ok().map(|own: Lookup| [own.field, own.event, own.key, own.name].join(" "))
        };
        assert_eq!(parts("id=a.b:open.path").unwrap(), "id a.b:open id path");
        assert_eq!(parts("fd = open[ret].path").unwrap(), "fd open ret path");
        assert_eq!([parts("id=open"), parts("open.path"), parts("=open.path")], [None, None, None]);
    }
}
