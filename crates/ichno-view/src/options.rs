//! What the user asks the viewer to show.

use std::path::PathBuf;

use ichno_export::TimeFormat;
use ichno_model::Pairing;
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct Options {
    /// What the page calls the traces.
    pub names: Vec<PathBuf>,
    /// The page can choose others.
    pub pair: Option<Pair>,
    /// The options that the reader was opened with, in any form that differs whenever they do.
    pub selection: String,
    pub binaries: Vec<PathBuf>,
    pub time: TimeFormat,
    /// 0 for any that is free.
    pub port: u16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pair {
    pub name: String,
    pub from: String,
    pub to: String,
    /// Fields, with commas between.
    pub matching: String,
    pub across_threads: bool,
}

impl Pair {
    pub(crate) fn pairing(&self) -> Pairing {
        Pairing {
            from: self.from.clone(),
            to: self.to.clone(),
            matching: list(&self.matching),
            across_threads: self.across_threads,
            fan_out: false,
        }
    }
}

pub(crate) fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}
