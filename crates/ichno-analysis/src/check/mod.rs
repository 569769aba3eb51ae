//! Everything that makes a trace less than the whole truth.

mod advice;
mod clock;
mod finding;

use std::convert::Infallible;
use std::path::Path;

pub use finding::Finding;
use ichno_model::LossWindow;
use ichno_stream::{
    Batch, Boundary, Decoders, Detail, Item, LossKind, Notes, Reader, is_unfinished, map_batches,
};
use serde::Serialize;

use crate::Error;

#[derive(Debug, Serialize)]
pub struct Report {
    pub events: u64,
    pub findings: Vec<Finding>,
    /// What would have avoided the losses.
    pub advice: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_field: Option<clock::Agreement>,
}

#[derive(Clone, Default)]
struct Packets {
    open: usize,
    end: Option<i64>,
    /// The finding that waits for an open packet's end.
    overlap: Option<usize>,
}

#[derive(Default)]
struct Part {
    events: u64,
    notes: Vec<(usize, Item)>,
    readings: Vec<clock::Reading>,
}

/// Warnings that are no findings go to `notes`.
pub fn run(reader: &Reader, clock_field: Option<&str>, notes: Notes<'_>) -> Result<Report, Error> {
    let places = clock_field.map(|name| clock::Places::new(reader, name)).transpose()?;
    let mut comparison = places.as_ref().map(|_| clock::Comparison::new(reader));
    let mut streams = vec![Packets::default(); reader.catalog().streams.len()];
    let mut events = 0;
    let mut findings = Vec::new();
    let mut advice = advice::Advice::new(reader);
    let new_worker = || {
        let mut decoders = Decoders::default();
        let places = &places;
        move |batch: Batch, part: &mut Part| {
            if let Some(places) = places {
                decoders.each(
                    &batch,
                    |class| places.depth(class),
                    |event| part.readings.extend(places.read(event)),
                );
            }
            part.events = batch.events.len() as u64;
            part.notes = batch.notes;
        }
    };
    let Ok(()) = map_batches::<_, Infallible, _>(
        &reader.clone().detailed(Detail::Boundaries),
        new_worker,
        |part: &mut Part| {
            events += part.events;
            for (_, item) in part.notes.drain(..) {
                advice.note(&item);
                match item {
                    Item::Boundary(boundary) => {
                        streams[boundary.stream.rank].pass(&boundary, &mut findings)
                    }
                    _ if let Some(finding) = finding(&item) => findings.push(finding),
                    _ => notes(item),
                }
            }
            if let Some(comparison) = &mut comparison {
                for reading in part.readings.drain(..) {
                    comparison.add(&reading, &mut findings);
                }
            }
            Ok(())
        },
    );
    let clock_field = comparison.map(|comparison| comparison.finish(&mut findings));
    for trace in &reader.catalog().traces {
        if is_unfinished(trace.class()) {
            findings.push(unfinished(&trace.path));
        }
    }
    Ok(Report { events, findings, advice: advice.finish(), clock_field })
}

fn unfinished(trace: &Path) -> Finding {
    let path = trace.display();
    Finding {
        kind: "unfinished",
        stream: path.to_string(),
        message: format!(
            "{path}: the recorder was killed, failed, or is still running\n  \
             events after the last that it wrote are neither kept nor counted"
        ),
        ..Finding::default()
    }
}

fn finding(item: &Item) -> Option<Finding> {
    let (kind, stream, count, message) = match item {
        Item::Loss(loss) => {
            (loss.kind().name(), loss.stream_path(), loss.known_count(), loss.to_string())
        }
        Item::Damage(damage) => (
            if damage.is_jump() { "time-backwards" } else { "damage" },
            damage.path(),
            None,
            damage.to_string(),
        ),
        Item::Warning(warning) => {
            ("counter-reset", warning.reset_stream()?, None, warning.to_string())
        }
        _ => return None,
    };
    let (possible, likely) =
        LossWindow::of(item).map(|window| (window.possible, window.likely)).unwrap_or_default();
    let is_overwritten = matches!(item, Item::Loss(loss)
        if loss.kind() == LossKind::DiscardedEvents && loss.circumstances().is_overwritten);
    let message =
        if is_overwritten { message.replace(" discarded", " overwritten") } else { message };
    Some(Finding {
        kind,
        stream: stream.display().to_string(),
        count,
        possible,
        likely,
        message,
        ..Finding::default()
    })
}

impl Packets {
    fn pass(&mut self, boundary: &Boundary, findings: &mut Vec<Finding>) {
        let (Some(time), Some(_)) = (boundary.time, &boundary.packet) else { return };
        if boundary.is_end {
            self.open = self.open.saturating_sub(1);
            self.end = Some(time);
            if let Some(finding) = self.overlap.take().map(|index| &mut findings[index]) {
                finding.possible.1 = Some(time);
                finding.likely.1 = Some(time);
            }
            return;
        }
        if self.open > 0 || self.end > Some(time) {
            let stream = boundary.stream.path().display();
            let window = (Some(time), self.end.filter(|_| self.open == 0));
            self.overlap = (self.open > 0).then_some(findings.len());
            findings.push(Finding {
                kind: "overlapping-packets",
                stream: stream.to_string(),
                count: Some(1),
                possible: window,
                likely: window,
                message: format!("{stream}: a packet begins before the one before it ends"),
                ..Finding::default()
            });
        }
        self.open += 1;
    }
}
