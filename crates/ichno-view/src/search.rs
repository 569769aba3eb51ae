//! Finds the events that have a text in their name or their fields, or that begin a call with it.

use std::ops::Range;
use std::sync::Arc;

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::Scope;
use ichno_model::{Act, Callee, Facts, Model, Observer, Seen};
use ichno_stream::{Decoded, Watch};
use serde_json::{Value, json};

use crate::cache::Work;
use crate::index::Index;
use crate::indexer::Indexer;
use crate::scan::{Pass, Segment};

/// Case is ignored. A number also finds the integers that equal it.
struct Needle {
    text: String,
    number: Option<i128>,
}

impl Needle {
    fn new(text: &str) -> Self {
        let text = text.to_lowercase();
        let hexadecimal = || i128::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        Self { number: text.parse().ok().or_else(hexadecimal), text }
    }

    fn is_in(&self, text: &[u8]) -> bool {
        if !text.is_ascii() {
            return String::from_utf8_lossy(text).to_lowercase().contains(&self.text);
        }
        let needle = self.text.as_bytes();
        text.windows(needle.len().max(1)).any(|part| part.eq_ignore_ascii_case(needle))
    }

    fn is_in_field(&self, field: Field<'_>) -> bool {
        let Some(field) = field.content() else { return false };
        match field.view() {
            View::Text(text) => self.is_in(&text),
            View::Integer(number) => {
                self.number == Some(number)
                    || field.labels().iter().any(|label| self.is_in(label.as_bytes()))
            }
            View::Array(mut elements) => elements.any(|element| self.is_in_field(element)),
            _ => field.members().any(|(_, member)| self.is_in_field(member)),
        }
    }
}

struct Finder<'a> {
    /// By label.
    is_named: &'a [bool],
    /// The steps of the current segment that are found.
    steps: Vec<u64>,
    /// With this, they stay after the segment's end.
    keeps_steps: bool,
    /// By segment.
    counts: Vec<u64>,
}

impl Pass for Finder<'_> {
    fn cut(&mut self, _: Segment, _: &mut Model<'_, Self>) {
        self.counts.push(self.steps.len() as u64);
        if !self.keeps_steps {
            self.steps.clear();
        }
    }
}

impl Observer for Finder<'_> {
    type Taken = bool;
    type Open = ();

    #[inline]
    fn step(&mut self, seen: &Seen<'_, bool>, _: &Facts) {
        let is_found = match seen.step.act {
            Act::Enter(Callee { label: Some(label), .. }) => {
                *seen.taken || self.is_named[label as usize]
            }
            // A call is found once, at its beginning.
            Act::Leave(Callee { label: Some(label), .. }) if self.is_named[label as usize] => false,
            _ => *seen.taken,
        };
        if is_found && seen.step.selected == Some(true) {
            self.steps.push(seen.step.number);
        }
    }
}

pub struct Search {
    needle: Needle,
    /// By class and by label: whether its name has the text.
    classes: Vec<bool>,
    labels: Vec<bool>,
    /// By segment.
    counts: Vec<u64>,
}

impl Search {
    /// The index must be complete.
    pub fn prepare(indexer: &Arc<Indexer>, text: &str) -> Work<Self> {
        let indexer = indexer.clone();
        let needle = Needle::new(text);
        Box::new(move |watch| {
            let index = indexer.read();
            let classes = indexer.source.reader.catalog().classes();
            let classes = classes.map(|(_, class)| needle.is_in(class.name().as_bytes())).collect();
            let labels = index.entities().labels.iter();
            let labels = labels.map(|label| needle.is_in(label.as_bytes())).collect();
            let search = Self { needle, classes, labels, counts: Vec::new() };
            let counts = search.scan(&indexer, &index, 0..index.segments.len(), watch).counts;
            Ok(Self { counts, ..search })
        })
    }

    fn scan(
        &self,
        indexer: &Indexer,
        index: &Index,
        segments: Range<usize>,
        watch: Arc<Watch>,
    ) -> Finder<'_> {
        let keeps_steps = segments.len() == 1;
        let mut finder =
            Finder { is_named: &self.labels, steps: Vec::new(), keeps_steps, counts: Vec::new() };
        let take = |event: &Decoded<'_>, _: &mut Vec<u8>| {
            self.classes[event.class_number()]
                || event.roots[0].is_some_and(|own| self.needle.is_in_field(own))
        };
        let what = (&*indexer.survey, index.again(segments));
        indexer.source.scan(what, watch, |_| Scope::Payload, take, &mut finder);
        finder
    }

    /// The first match from `step` on or, going back, the last one before it. The search wraps around.
    pub fn next(&self, indexer: &Indexer, step: u64, goes_back: bool) -> Value {
        let index = indexer.read();
        let steps_in =
            |segment: usize| self.scan(indexer, &index, segment..segment + 1, Arc::default()).steps;
        let before = |segment: usize| self.counts[..segment].iter().sum::<u64>();
        let total = before(self.counts.len());
        if total == 0 {
            return json!({ "total": 0 });
        }
        let here = index.segment_of(step).min(self.counts.len() - 1);
        let passed = before(here) + steps_in(here).partition_point(|&own| own < step) as u64;
        let number = (passed + total - u64::from(goes_back)) % total;
        let mut seen = 0;
        let segment = self.counts.iter().position(|count| {
            seen += count;
            seen > number
        });
        let id =
            segment.and_then(|own| steps_in(own).get((number - before(own)) as usize).copied());
        json!({ "total": total, "number": number + 1, "id": id })
    }
}
