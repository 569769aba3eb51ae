//! The variables that a command gets besides ichno's own.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Default)]
pub(crate) struct Environment(pub BTreeMap<OsString, OsString>);

impl Environment {
    pub fn set(&mut self, name: &CStr, value: OsString) {
        self.0.insert(OsStr::from_bytes(name.to_bytes()).into(), value);
    }

    /// Adds to the end of a list with colons.
    pub fn append(&mut self, name: &str, item: OsString) {
        let items: Vec<_> = self.list(name).into_iter().chain([item]).collect();
        self.0.insert(name.into(), items.join(OsStr::new(":")));
    }

    pub fn prepend(&mut self, name: &str, item: OsString) {
        let items: Vec<_> = [item].into_iter().chain(self.list(name)).collect();
        self.0.insert(name.into(), items.join(OsStr::new(":")));
    }

    /// An empty item would stand for the current folder.
    fn list(&self, name: &str) -> Option<OsString> {
        self.0
            .get(OsStr::new(name))
            .cloned()
            .or_else(|| std::env::var_os(name))
            .filter(|list| !list.is_empty())
    }
}
