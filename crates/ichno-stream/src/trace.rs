//! One trace: its metadata, and what is known of the program that wrote it.

use std::path::PathBuf;

use ichno_ctf::decode::Plan;
use ichno_ctf::model::{ClockScale, Drift, TraceClass};

/// The program that wrote a trace, as its environment names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Producer {
    Ichno,
    LttngUst,
    LttngModules,
    Perf,
    Barectf,
    Other,
}

impl Producer {
    pub fn of(class: &TraceClass) -> Self {
        match class.environment_text("tracer_name").unwrap_or_default() {
            "ichno" => Self::Ichno,
            // Its kernel traces bear lttng-modules' name, for the sake of Trace Compass.
            _ if class.environment_text("recorder") == Some("ichno") => Self::Ichno,
            "lttng-modules" => Self::LttngModules,
            "perf" => Self::Perf,
            "barectf" => Self::Barectf,
            name if name.starts_with("lttng") => Self::LttngUst,
            _ => Self::Other,
        }
    }

    /// Whether it gives each recording a new UUID, each stream its own files, and its clock the
    /// id of the kernel's boot.
    pub fn follows_lttng(self) -> bool {
        matches!(self, Self::Ichno | Self::LttngUst | Self::LttngModules)
    }
}

/// What is done to a trace's times: first the offset is added, and then the drift.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Correction {
    pub offset_ns: i128,
    pub drift: Drift,
}

#[derive(Debug)]
pub struct Trace {
    pub plan: Plan,
    /// The folder whose metadata is in use.
    pub path: PathBuf,
    /// Its place among the open traces.
    pub number: usize,
    /// Traces with the same number here were recorded under one running kernel.
    pub host: usize,
    /// Numbers this trace's event classes among those of all open traces.
    pub first_class: usize,
    pub producer: Producer,
    /// Its producer is known never to stamp an event after its packet's end.
    pub(crate) ends_are_true: bool,
    /// Its producer may stamp an event before its packet's beginning.
    pub(crate) events_come_early: bool,
    /// The field outside the headers that the user takes times from.
    pub time_field: Option<String>,
}

impl Trace {
    /// As the only open trace.
    pub(crate) fn new(class: TraceClass, path: PathBuf) -> Self {
        let version = ["tracer_major", "tracer_minor", "tracer_patch"]
            .map(|key| class.environment_integer(key).unwrap_or(0));
        let producer = Producer::of(&class);
        Self {
            plan: Plan::new(class),
            path,
            number: 0,
            host: 0,
            first_class: 0,
            producer,
            ends_are_true: producer == Producer::Ichno
                || (producer.follows_lttng() && version >= [2, 11, 0]),
            events_come_early: producer == Producer::Barectf && version < [2, 3, 1],
            time_field: None,
        }
    }

    pub fn class(&self) -> &TraceClass {
        self.plan.class()
    }

    pub fn host_name(&self) -> Option<&str> {
        host_name(self.class())
    }

    /// The host's name or, where the trace gives none, its own path.
    pub fn host_label(&self) -> String {
        self.host_name().map_or_else(|| self.path.display().to_string(), str::to_owned)
    }

    /// The clock of the stream class at `stream`.
    pub fn scale(&self, stream: usize, correction: Correction) -> Option<ClockScale> {
        let clock = self.class().clock(stream)?;
        let offset = i64::try_from(clock.offset_ns()).unwrap_or(0);
        let scale = ClockScale::new(clock.frequency, i128::from(offset) + correction.offset_ns);
        Some(scale.with_drift(correction.drift))
    }
}

pub(crate) fn host_name(class: &TraceClass) -> Option<&str> {
    // perf writes the second key.
    let name = class.environment_text("hostname").or_else(|| class.environment_text("host"));
    name.filter(|name| !name.is_empty())
}
