//! One numeric field over time.

use std::collections::BTreeSet;
use std::sync::Arc;

use ichno_ctf::model::{FieldClass, Scope};
use ichno_model::{Facts, Model, Observer, Seen};
use ichno_stream::{Decoded, Place, Watch};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cache::{Cache, Work};
use crate::error::Error;
use crate::index::Index;
use crate::numbers::{Cell, Number, series};
use crate::rows::Merge;
use crate::scan::{Part, Pass, Segment, Source, grain};
use crate::viewport::{REPLAYS, View};

const RESOLUTION: u64 = 256;

#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged)]
enum Key {
    Member(String),
    Element(usize),
}

/// An event's name, a field's name, and the way to a number inside that.
#[derive(Clone, PartialEq)]
pub struct Series(String, String, Vec<Key>);

impl Series {
    pub fn parse(text: &str) -> Result<Self, Error> {
        match serde_json::from_str::<Vec<Key>>(text).as_deref() {
            Ok([Key::Member(event), Key::Member(field), path @ ..]) => {
                Ok(Self(event.clone(), field.clone(), path.into()))
            }
            _ => Err(Error::BadPlot),
        }
    }
}

pub struct Plot {
    /// By class number.
    places: Vec<Option<Place>>,
    path: Vec<Key>,
    sketch: Vec<Cell>,
    exact: Cache<usize, Vec<Cell>>,
}

struct Sampler {
    is_sketch: bool,
    /// Each segment's, or only the sketch.
    done: Vec<Vec<Cell>>,
    points: Vec<Cell>,
    segment: u32,
}

impl Observer for Sampler {
    type Taken = Option<Number>;
    type Open = ();

    #[inline]
    fn step(&mut self, seen: &Seen<'_, Option<Number>>, _: &Facts) {
        let Seen { step, taken: number, .. } = seen;
        if let Some(number) = number.filter(|_| step.selected == Some(true)) {
            self.points.push(Cell::new(step.time, number, self.segment));
        }
    }
}

impl Pass for Sampler {
    fn cut(&mut self, segment: Segment, _: &mut Model<'_, Self>) {
        match &mut self.done[..] {
            [sketch] if self.is_sketch => {
                let mut points = self.points.drain(..);
                sketch.extend(points.next());
                for point in points {
                    point.push_to(sketch, grain(&segment, RESOLUTION));
                }
            }
            _ => self.done.push(std::mem::take(&mut self.points)),
        }
        self.segment += 1;
    }
}

impl Plot {
    pub fn prepare(
        source: &Arc<Source>,
        Series(event, field, path): &Series,
    ) -> Result<Work<Self>, Error> {
        let find = |(trace, class): (&Arc<_>, &ichno_ctf::model::EventRecordClass)| {
            (class.name() == event)
                .then(|| Place::find(trace, class, field))
                .flatten()
                .map(|found| found.0)
        };
        let places: Vec<_> = source.reader.catalog().classes().map(find).collect();
        if places.iter().all(Option::is_none) {
            return Err(Error::NoField { event: event.clone(), field: field.clone() });
        }
        let source = source.clone();
        let path = path.clone();
        Ok(Box::new(move |watch| {
            let plot = Self { places, path, sketch: Vec::new(), exact: Cache::new(REPLAYS) };
            Ok(Self { sketch: plot.sample(&source, Part::All, watch).remove(0), ..plot })
        }))
    }

    fn number(&self, event: &Decoded<'_>) -> Option<Number> {
        let mut field = event.get(self.places[event.class_number()]?).content()?;
        for key in &self.path {
            let inner = match key {
                Key::Member(name) => field.members().find(|(member, _)| *member.name == **name)?.1,
                Key::Element(index) => field.elements()?.nth(*index)?,
            };
            field = inner.content()?;
        }
        Number::of(field)
    }

    fn sample(&self, source: &Source, part: Part<'_>, watch: Arc<Watch>) -> Vec<Vec<Cell>> {
        let is_sketch = matches!(part, Part::All);
        let done = vec![Vec::new(); is_sketch.into()];
        let mut sampler = Sampler { is_sketch, done, points: Vec::new(), segment: 0 };
        let depth = |class: usize| self.places[class].map_or(Scope::PacketContext, Place::scope);
        source.scan(
            (&source.survey, part),
            watch,
            depth,
            |event, _| self.number(event),
            &mut sampler,
        );
        sampler.done
    }

    pub fn draw(&self, source: &Source, index: &Index, view: &View) -> Result<Value, Error> {
        let coarse = view.coarse(&index.segments, RESOLUTION);
        let exact = self.exact.get_all(&coarse, |range| {
            Ok(self.sample(source, index.again(range), Arc::default()))
        })?;
        let exact: Vec<_> =
            coarse.into_iter().zip(exact.iter().map(|points| &points[..])).collect();
        Ok(series(&view.merge(&self.sketch, &exact, |cell| cell.segment, 1), view.begin))
    }
}

/// The numbers in the payloads of the events that occur, each as the key of its series.
pub fn plottable(source: &Source, index: &Index) -> Value {
    let mut keys = BTreeSet::new();
    let classes = source.reader.catalog().classes().zip(&index.by_class);
    for ((trace, class), _) in classes.filter(|(_, count)| **count > 0) {
        for name in Place::names(trace, class) {
            let is_number = |(place, found): (Place, &FieldClass)| {
                place.scope() == Scope::Payload && found.is_number()
            };
            if Place::find(trace, class, name).is_some_and(is_number) {
                keys.insert([class.name(), name]);
            }
        }
    }
    json!(keys)
}
