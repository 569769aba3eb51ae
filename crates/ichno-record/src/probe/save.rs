//! Saves hits as CTF. `docs/formats.md` describes the events.

use std::path::Path;

use foldhash::HashMap;
use ichno_capture::{Captured, Hit, Kind, Role, Site, Thread};
use ichno_ctf::model::{TraceClass, Version};
use ichno_ring::class::{self, Description, FieldDescription, FieldType};

use crate::classes::{self, Class};
use crate::output::Output;
use crate::stream::{Gap, Stream};
use crate::{Context, Error, schema};

const CONTEXTS: [Context; 4] = [Context::Vpid, Context::Vtid, Context::Procname, Context::CpuId];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    Site(usize),
    Event(u16),
}

pub struct Saver {
    trace: TraceClass,
    output: Output,
    classes: HashMap<Origin, Option<Class>>,
    /// Each with the thread of its last event. A hit that comes late goes to a further one.
    streams: Vec<(Stream, Thread)>,
    payload: Vec<u8>,
}

/// The class of the calls (or returns, or other hits) of these functions, before any captured values.
pub(crate) fn call_description(name: &str, functions: impl Iterator<Item = String>) -> Description {
    let labels = functions.zip(0..).map(|(function, index)| (function, index, index)).collect();
    let function = FieldDescription {
        name: "function".into(),
        field: FieldType::new(class::Kind::Unsigned, 4),
        labels,
    };
    Description {
        name: name.into(),
        log_level: DEBUG,
        emf_uri: None,
        fields: vec![function, hexadecimal("frame")],
    }
}

const DEBUG: u8 = 13;

fn field(name: &str, field: FieldType) -> FieldDescription {
    FieldDescription { name: name.into(), field, labels: Vec::new() }
}

fn hexadecimal(name: &str) -> FieldDescription {
    field(name, FieldType { base: 16, ..FieldType::new(class::Kind::Unsigned, 8) })
}

fn site_description(site: &Site) -> Description {
    let name = match site.role {
        Role::Entry => "ichno:call",
        Role::Return(_) => "ichno:return",
        Role::Statement | Role::Mark(_) => "ichno:hit",
    };
    let mut description = call_description(name, [site.function.clone()].into_iter());
    description.emf_uri = Some(site.description.clone());
    description.fields.extend(site.capture.can_fault.then(|| hexadecimal("unreadable")));
    description.fields.extend(site.capture.outputs.iter().zip(&site.names).map(
        |(output, name)| {
            let kind = match output.kind {
                Kind::Integer => class::Kind::Signed,
                Kind::Single | Kind::Double => class::Kind::Float,
                Kind::Text => class::Kind::String,
            };
            field(name, FieldType::new(kind, 8))
        },
    ));
    description
}

impl Saver {
    pub fn create(folder: &Path) -> Result<Self, Error> {
        let trace = schema::trace_class(Version::Ctf1, &CONTEXTS);
        let output = Output::create(folder, None, &trace, false)?;
        Ok(Self {
            trace,
            output,
            classes: HashMap::default(),
            streams: vec![Default::default()],
            payload: Vec::new(),
        })
    }

    pub fn hit(&mut self, index: usize, site: &Site, hit: &Hit<'_>) -> Result<(), Error> {
        let mut payload = std::mem::take(&mut self.payload);
        payload.clear();
        payload.extend([0; 4].iter().chain(&hit.frame.to_ne_bytes()));
        payload.extend(hit.payload.iter().take(8 * usize::from(site.capture.can_fault)));
        for (value, output) in site.capture.unpack(hit.payload).zip(&site.capture.outputs) {
            match value {
                Captured::Integer(number) => payload.extend(number.to_ne_bytes()),
                Captured::Float(number) => payload.extend(number.to_ne_bytes()),
                Captured::Text(text) => payload.extend(text.iter().chain(&[0])),
                Captured::Fault => {
                    payload.extend(&[0; 8][..if output.kind == Kind::Text { 1 } else { 8 }])
                }
            }
        }
        let pushed = self.push(
            Origin::Site(index),
            || site_description(site),
            &Hit { payload: &payload, ..*hit },
        );
        self.payload = payload;
        pushed
    }

    pub fn event(
        &mut self,
        class: u16,
        description: &Description,
        hit: &Hit<'_>,
    ) -> Result<(), Error> {
        self.push(Origin::Event(class), || description.clone(), hit)
    }

    fn push(
        &mut self,
        origin: Origin,
        describe: impl Fn() -> Description,
        hit: &Hit<'_>,
    ) -> Result<(), Error> {
        let class =
            self.classes.entry(origin).or_insert_with(|| classes::add(&mut self.trace, describe()));
        let Some(id) =
            class.as_ref().filter(|class| class.accepts(hit.payload)).map(|class| class.id)
        else {
            self.lose(1);
            return Ok(());
        };
        let number =
            self.streams.iter().position(|(stream, _)| stream.time <= hit.time).unwrap_or_else(
                || {
                    self.streams.push(Default::default());
                    self.streams.len() - 1
                },
            );
        let (stream, last) = &mut self.streams[number];
        if std::mem::replace(last, *hit.thread) != *hit.thread || stream.time == 0 {
            stream.speak_for(hit.thread, &CONTEXTS);
        }
        stream.push(id, hit.time, hit.cpu as u16, hit.payload, hit.payload.len());
        match stream.pending() >= self.output.packet_bytes {
            true => self.output.flush(number, stream, &self.trace),
            false => Ok(()),
        }
    }

    /// After the last hit.
    pub fn lose(&mut self, events: u64) {
        self.streams[0].0.lose(Gap { events, packets: 0 });
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let mut streams = self.streams.iter_mut().enumerate();
        streams.try_for_each(|(number, (stream, _))| self.output.flush(number, stream, &self.trace))
    }

    pub fn state_cost(&mut self, ns: u64) {
        schema::state_cost(&mut self.trace, ns);
    }

    pub fn finish(mut self, end: u64) -> Result<(), Error> {
        self.streams[0].0.leave(end);
        let flushed = self.flush();
        let closed = self.output.close(flushed.is_ok());
        flushed.and(closed)
    }

    /// Removes the folder, where nothing has run.
    pub fn abandon(self) {
        self.output.abandon();
    }
}
