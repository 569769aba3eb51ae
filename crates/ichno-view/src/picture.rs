//! What a range of time looks like at a width in pixels.

use std::sync::Arc;

use ichno_export::{TimeFormat, format_time};
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::indexer::Indexer;
use crate::missing::Drawn;
use crate::rows::{Kind, RowId, Run};
use crate::viewport::View;

const ROWS: usize = 512;

#[derive(Serialize)]
pub struct Picture {
    /// The view's beginning, as `ichno print` writes it.
    time: String,
    /// Five numbers for each run: its beginning and end, label, count and flags.
    rows: Vec<Vec<i64>>,
    /// By row: the [times](Run::times) of each run that has several parts.
    times: Vec<Vec<u64>>,
    holes: Vec<Drawn>,
    missing: Value,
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
    let (holes, missing) = indexers[0].read().losses.within(view);
    let mut picture = Picture {
        time: format_time(view.begin, time),
        rows: vec![Vec::new(); ids.len()],
        times: vec![Vec::new(); ids.len()],
        holes,
        missing,
    };
    for (number, indexer) in indexers.iter().enumerate() {
        if ids.iter().all(|row| owner(row) != number) {
            continue;
        }
        let index = indexer.read();
        let coarse = view.coarse(&index.segments, index.resolution);
        let exact = indexer.exact(&index, &coarse)?;
        for (place, &(id, _)) in ids.iter().enumerate().filter(|(_, row)| owner(row) == number) {
            let exact = exact.iter().map(|rows| rows.get(&id).map_or(&[][..], |row| row));
            let exact: Vec<_> = coarse.iter().copied().zip(exact).collect();
            let is_marks = matches!(id.kind, Kind::Marks | Kind::Samples);
            let pixels = if is_marks { 1 } else { 2 };
            for run in view.merge(index.rows.get(id), &exact, |run| run.segment, pixels) {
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
