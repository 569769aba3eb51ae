//! How a recording keeps its events.

use std::path::PathBuf;

use ichno_ctf::model::Version;
use ichno_session::Mode;
use ichno_session::trace::{Context, Flight, Layout, Settings};
use serde::{Deserialize, Serialize};

use crate::{Complaints, Error, Occasions};

/// A trigger's snapshot reaches back for seconds.
const TRIGGERED_FLIGHT_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Storage {
    pub mode: Mode,
    pub buffer_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
    pub contexts: Vec<Context>,
    /// Events have LTTng's contexts, and each process has a state dump.
    pub is_like_lttng: bool,
    pub is_ctf2: bool,
    pub keep: Vec<String>,
    pub occasions: Option<Occasions>,
}

impl Storage {
    /// What a flight recorder holds of each thread.
    pub fn flight_bytes(&self) -> u64 {
        self.buffer_bytes.unwrap_or(if self.occasions.is_some() {
            TRIGGERED_FLIGHT_BYTES
        } else {
            Mode::Overwrite.usual_buffer_bytes()
        })
    }

    /// A flight recorder leaves events in the programs' rings unless it `must_read` them as they come.
    pub fn settings(
        &self,
        folder: PathBuf,
        must_read: bool,
        complaints: &Complaints,
    ) -> Result<Settings, Error> {
        let triggers =
            self.occasions.as_ref().map(|occasions| occasions.triggers(complaints)).transpose()?;
        let flight = (self.mode == Mode::Overwrite).then(|| Flight {
            bytes: self.flight_bytes(),
            holds_programs: must_read || triggers.is_some() || !self.keep.is_empty(),
            triggers,
        });
        let layout = Layout { contexts: self.contexts.clone(), has_cpu_in_packets: false };
        Ok(Settings {
            max_bytes: self.max_bytes,
            version: if self.is_ctf2 { Version::Ctf2 } else { Version::Ctf1 },
            layout: if self.is_like_lttng { layout.like_lttng() } else { layout },
            flight,
            keep: self.keep.clone(),
            ..Settings::new(folder)
        })
    }
}
