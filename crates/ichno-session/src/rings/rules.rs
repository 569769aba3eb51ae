//! Tells programs which tracepoints are wanted. `ichno_ring::layout` gives the entries.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ichno_ring::Control;
use ichno_ring::filter::{self, BEFORE_EXCEPTION, EXCLUDE, INCLUDE, LEVEL_ZERO, RULE, UNUSED};
use ichno_ring::layout::FILTER_BYTES;

use crate::{Error, Rule, Tracepoints};

#[derive(Clone)]
pub(crate) struct Rules(Arc<Mutex<Entries>>);

struct Entries {
    control: Control,
    /// The entries as they would be if nothing were paused.
    own: Vec<AtomicU8>,
    /// The texts and the offsets of those that [`Rules::replace`] has made.
    replaceable: Vec<(Vec<u8>, usize)>,
}

fn text(Rule { glob, exceptions, levels }: &Rule) -> Vec<u8> {
    let levels = [levels.start(), levels.end()].map(|level| level.saturating_add(LEVEL_ZERO));
    let globs: Vec<_> = [glob].into_iter().chain(exceptions).map(String::as_bytes).collect();
    [&levels[..], &globs.join(&BEFORE_EXCEPTION)].concat()
}

impl Entries {
    /// Returns its offset.
    fn add(&mut self, sign: u8, text: &[u8]) -> Result<usize, Error> {
        let offset = self.own.len();
        if offset + text.len() + 2 >= FILTER_BYTES {
            return Err(Error::GlobsTooLong { limit: FILTER_BYTES });
        }
        self.own.extend([sign].iter().chain(text).chain(&[0]).map(|&byte| AtomicU8::new(byte)));
        // A program takes the list to end here until the sign is there.
        for (cell, byte) in
            self.control.header.filter[offset..].iter().zip(&self.own[offset..]).rev()
        {
            cell.store(byte.load(Relaxed), Release);
        }
        Ok(offset)
    }
}

impl Rules {
    pub fn new(control: Control, tracepoints: Option<&Tracepoints>) -> Result<Self, Error> {
        let mut entries = Entries { control, own: Vec::new(), replaceable: Vec::new() };
        if let Some(Tracepoints { include, exclude, keep, .. }) = tracepoints {
            if include.as_ref().is_some_and(Vec::is_empty) {
                entries.add(INCLUDE, b"*")?;
            }
            for (sign, globs) in
                [(INCLUDE, include.as_deref().unwrap_or_default()), (EXCLUDE, exclude)]
            {
                for glob in globs {
                    entries.add(sign, glob.as_bytes())?;
                }
            }
            for glob in keep {
                entries.add(
                    RULE,
                    &text(&Rule {
                        glob: glob.clone(),
                        exceptions: Vec::new(),
                        levels: 0..=u8::MAX,
                    }),
                )?;
            }
        }
        Ok(Self(Arc::new(Mutex::new(entries))))
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes these in place of the last ones. While they are paused, programs do not see them.
    pub fn replace(&self, rules: &[Rule], is_paused: bool) -> Result<(), Error> {
        let mut entries = self.lock();
        let wanted: Vec<_> = rules.iter().map(text).collect();
        for text in &wanted {
            if !entries.replaceable.iter().any(|(known, _)| known == text) {
                let offset = entries.add(UNUSED, text)?;
                entries.replaceable.push((text.clone(), offset));
            }
        }
        for (text, offset) in &entries.replaceable {
            let sign = if wanted.contains(text) { RULE } else { UNUSED };
            entries.own[*offset].store(sign, Relaxed);
            entries.control.header.filter[*offset]
                .store(if is_paused { UNUSED } else { sign }, Release);
        }
        Ok(())
    }

    pub fn exclude(&self, name: &str) -> Result<(), Error> {
        self.lock().add(EXCLUDE, name.as_bytes()).map(drop)
    }

    pub fn selects(&self, name: &str, level: u8) -> bool {
        let entries = self.lock();
        let name: Vec<_> = name.bytes().map(AtomicU8::new).collect();
        filter::selects(&entries.own, entries.control.settings.log_level, &name, level)
    }
}
