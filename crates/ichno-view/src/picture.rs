//! What a range of time looks like at a width in pixels.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashSet;
use ichno_export::{TimeFormat, format_time};
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::index::Index;
use crate::indexer::Indexer;
use crate::missing::Drawn;
use crate::rows::{Kind, RowId, Run, WIDE};
use crate::viewport::{REPLAYS, View};

const ROWS: usize = 512;

#[derive(Serialize)]
pub struct Picture {
    /// The view's beginning, as `ichno print` writes it.
    time: String,
    /// Five numbers for each run: its beginning and end, label, count and flags.
    rows: Vec<Vec<i64>>,
    /// By row: the [times](Run::times) of each run that has several parts.
    times: Vec<Vec<u64>>,
    losses: Vec<Drawn>,
    missing: Value,
}

/// The segments that must be read again, because these rows have merged what the view could show.
fn too_coarse(index: &Index, view: &View, rows: impl Iterator<Item = RowId>) -> Vec<usize> {
    let is_coarse = |run: &&Run| run.count > 1 && run.end.abs_diff(run.begin) > view.pixel;
    let mut runs = rows.flat_map(|id| view.shown(index.rows.get(id))).filter(is_coarse);
    if index.joined_segments > 1 {
        // A run of several segments can give way only to all of those that are in view.
        let shown = index.holding((view.begin, view.end));
        let is_needed = shown.len() <= REPLAYS && runs.next().is_some();
        return if is_needed { shown.collect() } else { Vec::new() };
    }
    let mut segments = view.coarse(&index.segments, index.resolution);
    if !segments.is_empty() {
        let needed = HashSet::from_iter(runs.map(|run| run.segment as usize));
        segments.retain(|segment| needed.contains(segment));
    }
    segments
}

/// `indexers` are the trace's own, and then one for each pairing.
pub fn picture(
    indexers: &[Arc<Indexer>],
    view: &View,
    rows: &str,
    time: &TimeFormat,
) -> Result<Picture, Error> {
    let ids: Option<Vec<_>> =
        crate::options::list(rows).iter().take(ROWS).map(|id| RowId::parse(id)).collect();
    let ids = ids.ok_or(Error::BadRow)?;
    let owner =
        |&(id, pairing): &(RowId, usize)| (1 + pairing) * usize::from(id.kind == Kind::Pairs);
    let (losses, missing) = indexers[0].read().losses.within(view);
    let mut picture = Picture {
        time: format_time(view.begin, time),
        rows: vec![Vec::new(); ids.len()],
        times: vec![Vec::new(); ids.len()],
        losses,
        missing,
    };
    for (number, indexer) in indexers.iter().enumerate() {
        if ids.iter().all(|row| owner(row) != number) {
            continue;
        }
        let index = indexer.read();
        let own = ids.iter().filter(|row| owner(row) == number).map(|(id, _)| *id);
        let coarse = too_coarse(&index, view, own);
        let exact = indexer.exact(&index, &coarse)?;
        for (place, &(id, _)) in ids.iter().enumerate().filter(|(_, row)| owner(row) == number) {
            let exact = exact.iter().map(|rows| rows.get(&id).map_or(&[][..], |row| row));
            let exact: Vec<_> = coarse.iter().copied().zip(exact).collect();
            let is_marks = matches!(id.kind, Kind::Marks | Kind::Samples);
            let pixels = if is_marks { 1 } else { 2 };
            let mut sketch = Cow::Borrowed(view.shown(index.rows.get(id)));
            // Where there are runs of several segments, all that is in view has been read again.
            if !coarse.is_empty() && sketch.iter().any(|run| run.flags & WIDE != 0) {
                sketch.to_mut().retain(|run| run.flags & WIDE == 0);
            }
            for run in view.merge(&sketch, &exact, |run| run.segment, pixels) {
                let Run { begin, end, label, count, flags, times, .. } = run;
                picture.rows[place].extend([view.offset(begin), view.offset(end)]);
                picture.rows[place].extend([label, count, flags.into()].map(i64::from));
                if count > 1 && !is_marks {
                    picture.times[place].extend(times.map(|ns| ns as u64));
                }
            }
        }
    }
    Ok(picture)
}
