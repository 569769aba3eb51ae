//! The variables that a command gets besides ichno's own.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ichno_ring::layout::{KEEP_GLOB_BYTES, KEEP_VARIABLE};
use ichno_ring::sys;

use crate::{Error, libraries};

#[derive(Default)]
pub(crate) struct Environment(pub BTreeMap<OsString, OsString>);

impl Environment {
    pub fn set(&mut self, name: &CStr, value: OsString) {
        self.0.insert(OsStr::from_bytes(name.to_bytes()).into(), value);
    }

    /// Adds to the end of a list with colons.
    pub fn append(&mut self, name: &str, item: PathBuf) {
        let mut items = self.others(name, &item);
        items.push(item.into());
        self.0.insert(name.into(), items.join(OsStr::new(":")));
    }

    pub fn prepend(&mut self, name: &str, item: PathBuf) {
        let mut items = self.others(name, &item);
        items.insert(0, item.into());
        self.0.insert(name.into(), items.join(OsStr::new(":")));
    }

    /// The list's items, without the one by which `ichno env` or another recorder has given the same thing.
    fn others(&self, name: &str, new: &Path) -> Vec<OsString> {
        let list = self.0.get(OsStr::new(name)).cloned().or_else(|| std::env::var_os(name));
        // An empty item would stand for the current folder.
        let items = list.iter().filter(|list| !list.is_empty()).flat_map(std::env::split_paths);
        let is_replaced =
            |item: &PathBuf| libraries::is_unpacked(item) && item.file_name() == new.file_name();
        items.filter(|item| !is_replaced(item)).map(OsString::from).collect()
    }

    /// Has programs retain these events, besides those that they would anyway.
    pub fn keep(&mut self, globs: &[String]) -> Result<(), Error> {
        let inherited = String::from_utf8_lossy(sys::variable(KEEP_VARIABLE).unwrap_or_default());
        let all: BTreeSet<_> =
            inherited.split(',').chain(globs.iter().map(|glob| &**glob)).collect();
        let value = Vec::from_iter(all.into_iter().filter(|glob| !glob.is_empty())).join(",");
        if value.len() > KEEP_GLOB_BYTES {
            return Err(Error::GlobsTooLong { limit: KEEP_GLOB_BYTES });
        } else if !globs.is_empty() {
            self.set(KEEP_VARIABLE, value.into());
        }
        Ok(())
    }
}
