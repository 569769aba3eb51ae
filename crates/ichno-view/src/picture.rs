//! What a range of time looks like at a width in pixels.

use ichno_export::{TimeFormat, format_time};
use serde::Serialize;

use crate::error::Error;
use crate::index::Indexer;
use crate::missing::{Drawn, Missing};
use crate::rows::{Kind, RowId, Run};
use crate::scan::Source;
use crate::viewport::View;

const ROWS: usize = 512;

#[derive(Serialize)]
pub struct Picture {
    /// The view's beginning, as `ichno print` writes it.
    time: String,
    /// Five numbers for each run: its beginning and end, label, count and flags.
    rows: Vec<Vec<i64>>,
    holes: Vec<Drawn>,
    missing: Missing,
}

pub fn picture(
    source: &Source,
    indexer: &Indexer,
    view: &View,
    rows: &str,
    time: &TimeFormat,
) -> Result<Picture, Error> {
    let ids: Option<Vec<_>> =
        crate::options::list(rows).iter().take(ROWS).map(|id| RowId::parse(id)).collect();
    let ids = ids.ok_or(Error::BadRow)?;
    let index = indexer.read();
    let coarse = view.coarse(&index.segments, index.resolution);
    let exact = indexer.exact(source, &index, &coarse)?;
    let row = |id: RowId| {
        let exact = exact.iter().map(|rows| rows.get(&id).map_or(&[][..], |row| row));
        let exact: Vec<_> = coarse.iter().copied().zip(exact).collect();
        let pixels = if id.kind == Kind::Marks { 1 } else { 2 };
        let numbers = |run: Run| {
            [
                view.offset(run.begin),
                view.offset(run.end),
                run.label.into(),
                run.count.into(),
                run.flags.into(),
            ]
        };
        view.merge(index.rows.get(id), &exact, |run| run.segment, pixels)
            .into_iter()
            .flat_map(numbers)
            .collect()
    };
    let (holes, missing) = index.losses.within(view);
    Ok(Picture {
        time: format_time(view.begin, time),
        rows: ids.into_iter().map(row).collect(),
        holes,
        missing,
    })
}
