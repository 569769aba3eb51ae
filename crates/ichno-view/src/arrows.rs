//! The wake-ups and messages in a close view.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use ichno_ctf::model::Scope;
use ichno_model::ros2::{self, Classes, Finding, Flows};
use ichno_model::{
    Facts, Frame, Happening, Model, Observer, OpenInterrupts, Seen, Slice, SliceKind, Step,
};
use ichno_stream::Decoded;
use serde_json::{Value, json};

use crate::error::Error;
use crate::index::Index;
use crate::indexer::Indexer;
use crate::rows::{Arrow, cpu_track, thread_track};
use crate::scan::{Pass, Segment};
use crate::viewport::View;

/// A wider view, or one with more arrows, has none, since they would hide the tracks.
const SEGMENTS: usize = 3;
const ARROWS: usize = 150;

#[derive(Default)]
struct Finder {
    /// A pairing's index gives only the pairs between two threads.
    finds_pairs: bool,
    flows: Option<Flows>,
    interrupts: OpenInterrupts,
    /// The threads whose wake-up has its arrow, and is not yet done.
    waking: HashSet<u32>,
    arrows: Vec<Arrow>,
    by_segment: Vec<Vec<Arrow>>,
}

impl Pass for Finder {
    fn cut(&mut self, _: Segment, _: &mut Model<'_, Self>) {
        self.by_segment.push(std::mem::take(&mut self.arrows));
    }
}

impl Observer for Finder {
    type Taken = Option<ros2::Event>;
    type Open = ();

    fn happen(&mut self, happening: Happening<'_>, step: &Step, facts: &Facts) {
        self.interrupts.follow(happening, step);
        let wake = match happening {
            Happening::Wake(wake) if !self.finds_pairs => wake,
            Happening::Switch(switch) => {
                self.waking.remove(&switch.to);
                return;
            }
            _ => return,
        };
        let is_first = self.waking.insert(wake.thread);
        if wake.is_done {
            self.waking.remove(&wake.thread);
        }
        let waker = facts.entities.thread(step.thread);
        let (from, text) = match (self.interrupts.waker(&wake, step), step.cpu) {
            (Some(source), Some(cpu)) => {
                (cpu_track(cpu), format!("wake-up by an interrupt: {}", source.name()).into())
            }
            (None, Some(cpu)) if waker.is_idle() => {
                (cpu_track(cpu), "wake-up by an interrupt".into())
            }
            _ => (thread_track(step.thread), "wake-up".into()),
        };
        if (is_first || !wake.is_done) && wake.thread != step.thread {
            let tracks = [from, thread_track(wake.thread)];
            self.arrows.push(Arrow { tracks, begin: step.time, end: step.time, text });
        }
    }

    fn end(
        &mut self,
        slice: Slice<'_, ()>,
        _: &mut [Frame<()>],
        _: Option<&Seen<'_, Self::Taken>>,
        _: &Facts,
    ) {
        if slice.open.kind == SliceKind::Pair && slice.is_timed() && slice.stack != slice.thread {
            let tracks = [slice.stack, slice.thread].map(thread_track);
            self.arrows.push(Arrow {
                tracks,
                begin: slice.open.begin,
                end: slice.end,
                text: "pair".into(),
            });
        }
    }

    fn step(&mut self, seen: &Seen<'_, Self::Taken>, facts: &Facts) {
        let Some((flows, event)) = self.flows.as_mut().zip(seen.taken.as_ref()) else { return };
        let step = &seen.step;
        let mut taken = None;
        flows.step(event, step, facts, &mut |finding| {
            if let Finding::Taken(arrival) = finding {
                taken = Some(arrival);
            }
        });
        if let Some(arrival) = taken.filter(|arrival| !arrival.doubt.sets_aside()) {
            let topic = &flows.graph.topics[flows.routes()[arrival.route as usize].topic as usize];
            let text =
                format!("{topic}{}", if arrival.is_guess { " (a guess)" } else { "" }).into();
            let tracks = [arrival.sender, step.thread].map(thread_track);
            self.arrows.push(Arrow { tracks, begin: arrival.published, end: step.time, text });
        }
    }
}

/// The segment before them is read too, for the messages that were sent in it.
fn find(
    indexer: &Indexer,
    index: &Index,
    segments: Range<usize>,
) -> Result<Vec<Vec<Arrow>>, Error> {
    let survey = &*indexer.survey;
    let finds_pairs = survey.has_pairs();
    let graph = survey.ros2_graph().filter(|_| !finds_pairs);
    let flows = graph.map(|graph| Flows::new(graph, &[])).transpose()?;
    let classes = graph.map(|_| Classes::new(survey.reader(), &survey.meanings));
    let first = segments.start.saturating_sub(1);
    let interrupts = index.interrupts[first].clone();
    let mut finder = Finder { finds_pairs, flows, interrupts, ..Finder::default() };
    let depth = |class| classes.as_ref().map_or(Scope::PacketContext, |own| own.depth(class));
    let take = |event: &Decoded<'_>, _: &mut Vec<u8>| Some(classes.as_ref()?.take(event));
    let what = (survey, index.again(first..segments.end));
    indexer.source.scan(what, Arc::default(), depth, take, &mut finder);
    Ok(finder.by_segment.into_iter().skip(segments.start - first).collect())
}

/// Where there are too many, only those of `track` are given.
pub fn arrows(indexers: &[&Indexer], view: &View, track: Option<u32>) -> Result<Value, Error> {
    let mut all = Vec::new();
    for indexer in indexers {
        let index = indexer.read();
        let shown = index.holding((view.begin, view.end));
        if shown.len() > SEGMENTS {
            return Ok(json!({ "arrows": [], "is_crowded": true }));
        }
        // A message that is sent in view may arrive after it.
        let segments = Vec::from_iter(shown.start..index.segments.len().min(shown.end + 1));
        all.extend(indexer.arrows.get_all(&segments, |range| find(indexer, &index, range))?);
    }
    let arrows = all.iter().flat_map(|arrows| arrows.iter());
    let mut arrows = Vec::from_iter(arrows.filter(|own| view.overlaps((own.begin, own.end))));
    let is_crowded = arrows.len() > ARROWS;
    if is_crowded {
        arrows.retain(|arrow| track.is_some_and(|track| arrow.tracks.contains(&track)));
    }
    if arrows.len() > ARROWS {
        arrows.clear();
    }
    let drawn = |own: &&Arrow| {
        json!([own.tracks, [view.offset(own.begin), view.offset(own.end)], own.text])
    };
    Ok(json!({ "arrows": Vec::from_iter(arrows.iter().map(drawn)), "is_crowded": is_crowded }))
}
