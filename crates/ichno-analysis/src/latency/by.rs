//! What results are grouped by, and where each event class has it.

use std::ops::Range;

use ichno_ctf::model::{FieldClass, Scope};
use ichno_model::{Lookups, Meaning, Survey, key};
use ichno_stream::{Decoded, Place, nearest};

use super::question::{Measure, Options};
use crate::Error;

/// These names have their own meanings where no field has them.
pub(super) const THREAD: &str = "thread";
const HOST: &str = "host";
const TRACE: &str = "trace";

/// Where an event's values are, among the bytes of its batch.
pub(super) type Values = Range<u32>;

#[derive(Clone)]
enum Source {
    Field(Option<Place>),
    /// With the index of its lookups, and the meaning that tells the event's process.
    Named(Place, usize, Box<Meaning>),
    Text(String),
}

pub(super) struct By {
    pub has_thread_column: bool,
    /// The other columns, each with the class of its field.
    pub columns: Vec<(String, Option<FieldClass>)>,
    /// By class number and column.
    sources: Vec<Vec<Source>>,
    /// By column.
    lookups: Vec<Lookups>,
}

impl By {
    pub fn new(survey: &Survey, options: &Options, is_used: &[bool]) -> Result<Self, Error> {
        let mut names = Vec::from_iter(&options.by);
        for lookup in &options.lookups {
            if !names.contains(&&lookup.field) {
                names.push(&lookup.field);
            }
        }
        let is_shared =
            matches!(&options.measure, Measure::Pairs(pairing) if pairing.across_threads);
        let classes = survey.reader().catalog().classes().enumerate();
        let used: Vec<_> = classes.filter(|(number, _)| is_used[*number]).collect();
        let mut by = Self {
            has_thread_column: false,
            columns: Vec::new(),
            sources: vec![Vec::new(); is_used.len()],
            lookups: Vec::new(),
        };
        for name in names {
            let field = used.iter().find_map(|(_, (trace, class))| Place::find(trace, class, name));
            if field.is_none() && name == THREAD {
                by.has_thread_column = true;
                continue;
            }
            if field.is_none() && name != HOST && name != TRACE {
                let fields = used.iter().flat_map(|(_, (trace, class))| Place::names(trace, class));
                let known: Vec<_> = fields.chain([THREAD, HOST, TRACE]).collect();
                return Err(Error::NoField { name: name.clone(), nearest: nearest(name, &known) });
            }
            by.columns.push((name.clone(), field.map(|(_, class)| class.clone())));
            let own = options.lookups.iter().filter(|lookup| lookup.field == *name);
            let lookups = Lookups::read(survey, own, is_shared)?;
            for (number, (trace, class)) in &used {
                let place = Place::find(trace, class, name).map(|(place, _)| place);
                by.sources[*number].push(match place {
                    Some(place) if !lookups.is_empty() => Source::Named(
                        place,
                        by.lookups.len(),
                        survey.meanings[*number].clone().into(),
                    ),
                    _ if field.is_some() => Source::Field(place),
                    _ if name == HOST => Source::Text(trace.host_label()),
                    _ => Source::Text(trace.path.display().to_string()),
                });
            }
            by.lookups.push(lookups);
        }
        Ok(by)
    }

    /// Whether each group holds the events of one thread.
    pub fn is_by_thread(&self) -> bool {
        self.has_thread_column || self.columns.iter().any(|(name, _)| name == "vtid")
    }

    pub fn tells_runs_apart(&self) -> bool {
        let is_trace = |(name, field): &(String, Option<_>)| name == TRACE && field.is_none();
        self.has_thread_column || self.columns.iter().any(is_trace)
    }

    pub fn depth(&self, class: usize) -> Scope {
        Place::depth(self.sources[class].iter().filter_map(|source| match source {
            Source::Field(place) => *place,
            Source::Named(place, ..) => Some(*place),
            Source::Text(_) => None,
        }))
    }

    #[inline(always)]
    pub fn take(&self, event: &Decoded<'_>, bytes: &mut Vec<u8>) -> Values {
        let start = bytes.len() as u32;
        for source in &self.sources[event.class_number()] {
            match source {
                Source::Field(place) => key::push(bytes, place.map(|place| event.get(place))),
                Source::Named(place, column, meaning) => {
                    self.push_name(event, (*place, *column, meaning), bytes)
                }
                Source::Text(text) => key::push_text(bytes, text),
            }
        }
        start..bytes.len() as u32
    }

    /// A value that has no name stays as it is.
    #[inline(never)]
    fn push_name(
        &self,
        event: &Decoded<'_>,
        (place, column, meaning): (Place, usize, &Meaning),
        bytes: &mut Vec<u8>,
    ) {
        let start = bytes.len();
        key::push(bytes, Some(event.get(place)));
        if let Some(name) =
            self.lookups[column].name(meaning.process(event), event.entry.time, &bytes[start..])
        {
            bytes.truncate(start);
            bytes.extend_from_slice(name);
        }
    }
}

#[inline]
pub(super) fn values<'a>(seen: &ichno_model::Seen<'a, Values>) -> &'a [u8] {
    &seen.bytes[seen.taken.start as usize..seen.taken.end as usize]
}
