//! Serves a timeline of a trace to a browser on the same machine.
//!
//! **The caller** makes a [`Server`], shows its URL, and runs it.
//!
//! **One pass** cuts the trace into segments ([`scan`]) and keeps a sketch of each: its marks and
//! slices, with those merged that lie within a small part of the segment's time ([`index`]).
//!
//! **It is fast** because a view that spans many segments needs no more than their sketches, and one
//! that spans few reads just those again. Either way the page gets only what fits its pixels.
//!
//! This crate and its routes are internal to ichno and have no stable API.

mod cache;
mod detail;
mod flame;
mod holes;
mod index;
mod latency;
mod outline;
mod picture;
mod plot;
mod rows;
mod scan;
mod server;
mod table;
mod tracker;
mod viewer;

use std::path::PathBuf;

use ichno_analysis::latency::Measure;
use ichno_export::TimeFormat;
pub use server::Server;

pub struct Options {
    /// What the page calls the traces.
    pub names: Vec<PathBuf>,
    /// The page can choose another.
    pub pair: Option<Pair>,
    pub binaries: Vec<PathBuf>,
    pub time: TimeFormat,
    /// 0 for any that is free.
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Pair {
    pub from: String,
    pub to: String,
    /// Fields, with commas between.
    pub matching: String,
}

impl Pair {
    fn measure(&self) -> Measure {
        let (from, to) = (self.from.clone(), self.to.clone());
        Measure::Pairs { from, to, matching: list(&self.matching), across_threads: false }
    }
}

fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}
