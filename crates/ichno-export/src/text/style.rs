//! What the text shows, and in which colours.

use crate::TimeFormat;

#[derive(Clone, Debug)]
pub struct Style {
    pub time: TimeFormat,
    /// Events show clock cycles; warnings still show `time`.
    pub cycles: bool,
    pub delta: bool,
    pub color: bool,
    pub names: Names,
    pub fields: Fields,
}

/// Which values have their names before them.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    pub header: bool,
    pub scope: bool,
    pub context: bool,
    pub payload: bool,
}

/// What stands between the time and the event's name.
#[derive(Clone, Copy, Debug)]
pub struct Fields {
    pub trace: bool,
    pub hostname: bool,
    pub domain: bool,
    pub procname: bool,
    pub vpid: bool,
    pub log_level: bool,
    pub emf_uri: bool,
}

/// Babeltrace's escape sequences, to the byte.
pub(super) const BOLD: &str = "\x1b[1m";
pub(super) const FIELD_NAME: &str = "\x1b[36m";
pub(super) const TIME: &str = "\x1b[1m\x1b[1m\x1b[33m";
pub(super) const EVENT_NAME: &str = "\x1b[1m\x1b[1m\x1b[35m";
pub(super) const UNKNOWN: &str = "\x1b[1m\x1b[1m\x1b[31m";
pub(super) const WARNING: &str = "\x1b[33m";
pub(super) const RESET: &str = "\x1b[0m";

impl Style {
    #[inline]
    pub(super) fn code(&self, code: &'static str) -> &'static str {
        if self.color { code } else { "" }
    }

    pub(super) fn paint(&self, code: &'static str, text: &str) -> String {
        format!("{}{text}{}", self.code(code), self.code(RESET))
    }

    /// `name = ` if `shown`.
    pub(super) fn label(&self, shown: bool, name: &str) -> String {
        if shown { self.paint(BOLD, name) + " = " } else { String::new() }
    }
}
