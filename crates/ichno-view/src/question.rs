//! What the page can ask.

use serde::Deserialize;

use crate::error::Error;
use crate::options::Pair;
use crate::table::{Click, TableFilter};
use crate::viewport::View;

const PAIRINGS: usize = 4;

/// A question has those that its route needs. Times are in nanoseconds, and both ends are included.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Question {
    /// A list in JSON. Without it, the command line's pairing holds.
    pairs: Option<String>,
    begin: Option<i64>,
    end: Option<i64>,
    width: u16,
    pub rows: String,
    event: String,
    #[serde(rename = "where")]
    condition: String,
    pub first: u64,
    pub count: u16,
    pub thread: Option<u32>,
    pub track: Option<u32>,
    pub tid: Option<u32>,
    pub host: Option<String>,
    pub run: Option<u32>,
    pub id: Option<u64>,
    after: Option<u64>,
    pub label: Option<u32>,
    pub field: String,
    /// What is measured, selected or stacked, such as `call` or `pair:0`.
    pub kind: String,
    pub by: String,
    pub group: usize,
    pub text: String,
    pub goes_back: bool,
}

impl Question {
    pub fn range(&self) -> (i64, i64) {
        (self.begin.unwrap_or(i64::MIN), self.end.unwrap_or(i64::MAX))
    }

    pub fn view(&self) -> View {
        View::new(self.range(), self.width)
    }

    pub fn table_filter(&self) -> TableFilter {
        TableFilter { event: self.event.clone(), condition: self.condition.clone() }
    }

    pub fn click(&self) -> Click {
        Click { thread: self.thread, class: self.label, after: self.after }
    }

    pub fn pairs(&self, usual: &Option<Pair>) -> Result<Vec<Pair>, Error> {
        let Some(text) = &self.pairs else { return Ok(Vec::from_iter(usual.clone())) };
        let pairs = serde_json::from_str::<Vec<Pair>>(text).ok();
        pairs.filter(|pairs| pairs.len() <= PAIRINGS).ok_or(Error::BadPairs)
    }

    /// The number of the pairing that `kind` names.
    pub fn pairing(&self) -> Option<usize> {
        self.kind.strip_prefix("pair:")?.parse().ok()
    }
}
