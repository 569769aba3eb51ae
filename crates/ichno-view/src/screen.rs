//! The viewer that answers the page. For a growing trace, one that has read more takes its place.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ichno_stream::{Notes, Reader};
use serde_json::json;

use crate::cache::UNPOISONED;
use crate::error::Error;
use crate::options::Options;
use crate::question::Question;
use crate::viewer::Viewer;

/// A page that has asked nothing for this long is closed, or hidden.
const ABSENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Screen(Arc<Mutex<Shown>>);

struct Shown {
    viewer: Arc<Viewer>,
    options: Options,
    /// It counts the viewers so far.
    version: u64,
    is_growing: bool,
    asked_at: Instant,
}

impl Screen {
    pub(crate) fn new(reader: &Reader, options: Options, notes: Notes<'_>) -> Result<Self, Error> {
        let viewer = Viewer::new(reader, options.clone(), notes)?.into();
        Ok(Self(Arc::new(Mutex::new(Shown {
            viewer,
            options,
            version: 0,
            is_growing: reader.is_growing(),
            asked_at: Instant::now(),
        }))))
    }

    pub fn is_watched(&self) -> bool {
        self.0.lock().expect(UNPOISONED).asked_at.elapsed() < ABSENCE
    }

    /// Returns when the page can have all of `reader`.
    pub fn show(&self, reader: &Reader, is_last: bool, notes: Notes<'_>) -> Result<(), Error> {
        let options = self.0.lock().expect(UNPOISONED).options.clone();
        let viewer = Viewer::new(reader, options, notes)?;
        viewer.wait()?;
        let mut shown = self.0.lock().expect(UNPOISONED);
        shown.viewer = viewer.into();
        shown.version += 1;
        shown.is_growing = !is_last;
        Ok(())
    }

    pub(crate) fn answer(&self, route: &str, question: &Question) -> Result<Option<String>, Error> {
        let mut shown = self.0.lock().expect(UNPOISONED);
        shown.asked_at = Instant::now();
        if route == "growth" {
            return Ok(Some(
                json!({ "version": shown.version, "is_growing": shown.is_growing }).to_string(),
            ));
        }
        let viewer = shown.viewer.clone();
        drop(shown);
        viewer.answer(route, question)
    }
}
