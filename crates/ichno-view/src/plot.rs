//! One numeric field over time.

use std::sync::{Arc, OnceLock};

use ichno_ctf::decode::View as Content;
use ichno_ctf::model::Scope;
use ichno_model::{Facts, Model, Observer, Seen};
use ichno_stream::{Decoded, Place, Watch};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cache::{Cache, Work};
use crate::error::Error;
use crate::index::Index;
use crate::rows::Merge;
use crate::scan::{Part, Pass, Segment, Source, grain};
use crate::viewport::{REPLAYS, View};

const RESOLUTION: u64 = 256;
/// Integers from here on are drawn as their distance from the first value, which keeps them exact.
const LARGE: u128 = 1 << 40;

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

#[derive(Clone, Copy)]
enum Number {
    Integer(i128),
    Float(f64),
}

#[derive(Clone, Copy)]
struct Cell {
    begin: i64,
    end: i64,
    /// Not numbers, where no value is finite.
    least: f64,
    most: f64,
    count: u32,
    not_finite: u32,
    segment: u32,
}

impl Merge for Cell {
    fn span(&self) -> (i64, i64) {
        (self.begin, self.end)
    }

    fn absorb(&mut self, other: &Self) -> bool {
        let Some(count) = self.count.checked_add(other.count) else { return false };
        self.least = self.least.min(other.least);
        self.most = self.most.max(other.most);
        self.end = other.end;
        self.count = count;
        self.not_finite += other.not_finite;
        true
    }
}

pub struct Plot {
    /// By class number.
    places: Vec<Option<Place>>,
    path: Vec<Key>,
    base: OnceLock<i128>,
    sketch: Vec<Cell>,
    exact: Cache<usize, Vec<Cell>>,
}

struct Sampler<'a> {
    base: &'a OnceLock<i128>,
    is_sketch: bool,
    /// Each segment's, or only the sketch.
    done: Vec<Vec<Cell>>,
    points: Vec<Cell>,
    segment: u32,
}

impl Observer for Sampler<'_> {
    type Taken = Option<Number>;
    type Open = ();

    #[inline]
    fn step(&mut self, seen: &Seen<'_, Option<Number>>, _: &Facts) {
        let Seen { step, taken: number, .. } = seen;
        let value = match number.filter(|_| step.selected == Some(true)) {
            None => return,
            Some(Number::Float(value)) => value - *self.base.get_or_init(|| 0) as f64,
            Some(Number::Integer(value)) => value.saturating_sub(
                *self.base.get_or_init(|| if value.unsigned_abs() < LARGE { 0 } else { value }),
            ) as f64,
        };
        let time = step.time;
        let not_finite = u32::from(!value.is_finite());
        let value = if value.is_finite() { value } else { f64::NAN };
        self.points.push(Cell {
            begin: time,
            end: time,
            least: value,
            most: value,
            count: 1,
            not_finite,
            segment: self.segment,
        });
    }
}

impl Pass for Sampler<'_> {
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
            let plot = Self {
                places,
                path,
                base: OnceLock::new(),
                sketch: Vec::new(),
                exact: Cache::new(REPLAYS),
            };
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
        match field.view() {
            Content::Integer(number) => Some(Number::Integer(number)),
            Content::Boolean(boolean) => Some(Number::Integer(boolean.into())),
            Content::Float(number) => Some(Number::Float(number)),
            _ => None,
        }
    }

    fn sample(&self, source: &Source, part: Part<'_>, watch: Arc<Watch>) -> Vec<Vec<Cell>> {
        let is_sketch = matches!(part, Part::All);
        let done = vec![Vec::new(); is_sketch.into()];
        let mut sampler =
            Sampler { base: &self.base, is_sketch, done, points: Vec::new(), segment: 0 };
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
        let cells = view.merge(&self.sketch, &exact, |cell| cell.segment, 1).into_iter();
        let cells = cells.map(|c| {
            (view.offset(c.begin), view.offset(c.end), c.least, c.most, c.count, c.not_finite)
        });
        Ok(
            json!({ "base": self.base.get().unwrap_or(&0).to_string(), "cells": cells.collect::<Vec<_>>() }),
        )
    }
}
