//! Writes what a flight recorder holds: into its one trace or, for a named session, into a folder each time.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::chunks;
use super::output::Output;
use super::triggers::{Tally, Triggers, Watcher, Windows};
use crate::Error;

pub(super) struct Snapshots {
    triggers: Option<(Watcher, Windows)>,
    has_own_folders: bool,
    /// The times of the snapshots that get a folder as soon as they have passed.
    pending: Vec<RangeInclusive<u64>>,
    copied_events: u64,
}

impl Snapshots {
    pub fn new(triggers: Option<Triggers>, has_own_folders: bool) -> Self {
        let triggers = triggers.map(|Triggers { watcher, before, after, limit }| {
            (watcher, Windows::new(before, after, limit))
        });
        Self { triggers, has_own_folders, pending: Vec::new(), copied_events: 0 }
    }

    pub fn tally(&self) -> Option<Tally> {
        self.triggers.as_ref().map(|(_, windows)| windows.tally)
    }

    /// The events in all the folders so far, if each snapshot has its own.
    pub fn copied_events(&self) -> Option<u64> {
        self.has_own_folders.then_some(self.copied_events)
    }

    /// Looks for occurrences in the new packets.
    pub fn watch(
        &mut self,
        folder: &Path,
        now: u64,
        outputs: &mut [&mut Output],
    ) -> Result<(), Error> {
        let Some((watcher, windows)) = &mut self.triggers else { return Ok(()) };
        let epoch_ns = outputs[0].trace.clocks[0].offset_ns() as i64;
        let lives = outputs.iter().filter_map(|output| output.live.as_ref());
        let mut occurrences: Vec<_> =
            lives.filter(|live| !live.files.is_empty()).flat_map(watcher).collect();
        occurrences.sort_by_key(|times| *times.end());
        for times in occurrences {
            let [begin, end] = [*times.start(), *times.end()]
                .map(|time| time.saturating_sub(epoch_ns).max(0) as u64);
            let Some((times, is_new)) = windows.occur(begin..=end) else { continue };
            if is_new && outputs.iter().any(|output| output.has_overwritten_since(*times.start())) {
                windows.tally.shortened += 1;
            }
            if !self.has_own_folders {
                for output in outputs.iter_mut() {
                    output.release(*times.start(), *times.end())?;
                }
            } else if let Some(last) = self.pending.last_mut().filter(|_| !is_new) {
                *last = *last.start().min(times.start())..=*times.end();
            } else {
                self.pending.push(times);
            }
        }
        self.copy_pending(folder, now, outputs)
    }

    fn copy_pending(
        &mut self,
        folder: &Path,
        now: u64,
        outputs: &[&mut Output],
    ) -> Result<(), Error> {
        let due: Vec<_> = self.pending.extract_if(.., |times| *times.end() <= now).collect();
        for times in due {
            self.copy(folder, None, "snapshot", *times.start(), outputs)?;
        }
        Ok(())
    }

    /// For a snapshot that a signal or a program has asked for.
    pub fn take(
        &mut self,
        folder: &Path,
        now: u64,
        outputs: &mut [&mut Output],
    ) -> Result<(), Error> {
        let begin =
            self.triggers.as_ref().map_or(0, |(_, windows)| now.saturating_sub(windows.before_ns));
        if self.has_own_folders {
            return self.copy(folder, None, "snapshot", begin, outputs).map(drop);
        }
        for output in outputs {
            output.release(begin, now)?;
        }
        Ok(())
    }

    pub fn finish(
        &mut self,
        folder: &Path,
        now: u64,
        outputs: &mut [&mut Output],
    ) -> Result<(), Error> {
        if self.has_own_folders {
            self.copy_pending(folder, u64::MAX, outputs)
        } else {
            self.take(folder, now, outputs)
        }
    }

    /// The outputs lie in `folder`, and their copies have the same paths in a new one.
    pub fn copy(
        &mut self,
        folder: &Path,
        parent: Option<&Path>,
        name: &str,
        begin: u64,
        outputs: &[&mut Output],
    ) -> Result<PathBuf, Error> {
        let snapshot = chunks::new_snapshot(parent.unwrap_or(folder), name)?;
        for output in outputs {
            let path = output.folder.path.strip_prefix(folder).unwrap_or(Path::new(""));
            self.copied_events += output.copy(&snapshot.join(path), begin)?;
        }
        Ok(snapshot)
    }
}
