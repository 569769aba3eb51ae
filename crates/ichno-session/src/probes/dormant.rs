//! The lists by which the planner of `ichno env -f` tells later recorders what it has patched.
//!
//! They lie beside the runtime that the programs load, one for each content of a file. Each entry is three
//! words: a site's address, its kind, and its key.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use ichno_capture::{Role, Site};
use ichno_patch::Patches;
use ichno_symbols::Binary;
use zerocopy::IntoBytes;

use crate::catalog::NumberedFile;
use crate::libraries;

const MOST_BYTES: u64 = 64 << 20;

fn path(folder: &Path, content_hash: u64) -> PathBuf {
    folder.join(format!("{content_hash:016x}.sites"))
}

pub(super) fn content_hash(binary: &Binary) -> u64 {
    libraries::hash(binary.content())
}

fn place(site: &Site) -> [u64; 2] {
    let kind = match site.role {
        Role::Entry => 0,
        Role::Return(_) => 1,
        Role::Unwind => 2,
        Role::Statement | Role::Mark(_) => 3,
    };
    [site.address, kind]
}

/// Returns what a site's number is added to for its key. Where the list cannot be written, no recorder finds the patches.
pub(super) fn publish(folder: &Path, file: &NumberedFile, patches: &Patches) -> u64 {
    let hash = content_hash(&file.plan.binary);
    let first_key = libraries::hash((hash, folder));
    let skipped: HashMap<_, _> = patches.skipped.iter().copied().collect();
    let mut words = Vec::new();
    for (index, site) in file.plan.sites.iter().enumerate() {
        if !skipped.contains_key(&if let Role::Return(entry) = site.role { entry } else { index }) {
            words.extend(place(site));
            words.push(first_key.wrapping_add(index as u64));
        }
    }
    let _ = libraries::write_if_different(&path(folder, hash), words.as_bytes());
    first_key.wrapping_sub(file.first_site.into())
}

#[derive(Default)]
pub(super) struct Keys(HashMap<[u64; 2], u64>);

impl Keys {
    pub fn read(folder: &Path, content_hash: u64) -> Self {
        let mut bytes = Vec::new();
        let file = Some(path(folder, content_hash))
            .filter(|path| path.is_file())
            .and_then(|path| std::fs::File::open(path).ok());
        let _ = file.map(|file| file.take(MOST_BYTES).read_to_end(&mut bytes));
        let entries = bytes
            .as_chunks()
            .0
            .as_chunks()
            .0
            .iter()
            .map(|entry: &[_; 3]| entry.map(u64::from_ne_bytes));
        Self(entries.map(|[address, kind, key]| ([address, kind], key)).collect())
    }

    pub fn of(&self, site: &Site) -> Option<u64> {
        self.0.get(&place(site)).copied()
    }
}
