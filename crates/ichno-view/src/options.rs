//! What the user asks the viewer to show.

use std::path::PathBuf;

use ichno_export::TimeFormat;
use ichno_model::Pairing;

#[derive(Clone)]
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
    pub(crate) fn pairing(&self) -> Pairing {
        Pairing {
            from: self.from.clone(),
            to: self.to.clone(),
            matching: list(&self.matching),
            ..Pairing::default()
        }
    }
}

pub(crate) fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}
