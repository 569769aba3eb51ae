//! The sink that runs a script's handlers on a session's events.

use std::sync::Arc;

use foldhash::HashMap;
use ichno_bpf::hooks;
use ichno_capture::routine::{Frame, Routine};
use ichno_script::{Diagnostic, Engine, Moment, Value};
use ichno_session::class::Description;
use ichno_session::{Catalog, Content, Error, Event, Hit, Loss, Needs, Sink, Spaces, Start, Track};
use wildmatch::WildMatch;

use super::durations::Durations;
use super::host::Surroundings;
use super::outside::{Request, Requests};
use crate::replay::event_names;
use crate::tracepoints::Tracepoint;

pub struct ScriptSink<'a> {
    pub needs: Needs,
    pub engine: Engine<'a>,
    pub host: Surroundings<'a>,
    /// By site, the engine's place.
    pub places: Vec<Option<usize>>,
    /// By place, for the kernel's hooks. The places of tracepoints follow these, by class.
    pub routines: Vec<Option<Arc<(Routine, Frame)>>>,
    /// What must be followed for stacks and symbols.
    pub following: Following,
    /// The processes of a target are those whose hits come, where nothing else tells them.
    pub notes_targets: bool,
    pub requests: Requests,
    /// Each glob of tracepoints, with its handler.
    pub events: Vec<(String, usize)>,
    pub tracepoints: HashMap<u16, Tracepoint>,
    pub values: Vec<Value>,
    pub durations: Durations,
    pub too_short: Vec<String>,
    pub dropped: u64,
    /// A handler does not suit a tracepoint that the program has turned out to have.
    pub refusal: Option<Diagnostic>,
    /// When the session ended, or its last hook fired.
    pub end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Following {
    Nothing,
    Command,
    Machine,
}

impl ScriptSink<'_> {
    #[inline]
    fn run(&mut self, place: usize, track: &Track, event: &Event<'_>, frame: u64) {
        if self.notes_targets {
            self.engine.add_to_target(track.thread.pid);
        }
        let moment = Moment {
            time: event.time as i64,
            pid: track.thread.pid,
            tid: track.thread.tid,
            cpu: Some(event.cpu),
            name: &track.thread.name,
            frame,
            values: &self.values,
        };
        self.engine.hit(place, &moment, &mut self.host);
    }

    #[inline]
    fn hit(&mut self, catalog: &Catalog, track: &Track, event: &Event<'_>, hit: &Hit<'_>) {
        let Some(place) = self.places[hit.site as usize].filter(|_| !hit.is_tail_call) else {
            return;
        };
        self.durations.note(catalog, hit.site, hit.call_key(), event.time);
        self.values.clear();
        let capture = &catalog.site(hit.site).capture;
        match &capture.routine {
            Some(routine) => {
                self.reach(event.time);
                self.host.unpack(
                    routine,
                    hit.values,
                    (track.thread.pid, track.thread.tid),
                    &mut self.values,
                )
            }
            None => self.values.extend(capture.unpack(hit.values).map(Value::from)),
        }
        self.run(place, track, event, hit.call_key());
    }

    /// Makes the processes' mappings those of this time.
    #[inline]
    fn reach(&mut self, time: u64) {
        if let Some(spaces) = &mut self.host.spaces {
            spaces.advance(time);
        }
    }

    fn tracepoint(
        &mut self,
        catalog: &Catalog,
        track: &Track,
        event: &Event<'_>,
        class: u16,
        payload: &[u8],
    ) {
        let place = self.routines.len() + usize::from(class);
        if !self.tracepoints.contains_key(&class) {
            let tracepoint = self.arm(place, catalog.description(class));
            self.tracepoints.insert(class, tracepoint);
        }
        self.values.clear();
        if self.tracepoints[&class].unpack(payload, &mut self.values).is_none() {
            self.loss(track, Loss { events: 1, chunks: 0 }, event.time);
        } else if self.refusal.is_none() {
            self.run(place, track, event, 0);
        }
    }

    /// Only a running program tells which tracepoints it has.
    fn arm(&mut self, place: usize, description: &Description) -> Tracepoint {
        let mut tracepoint = Tracepoint::new(description);
        for (_, handler) in
            self.events.iter().filter(|(glob, _)| WildMatch::new(glob).matches(&description.name))
        {
            let armed = self.engine.arm(
                *handler,
                place,
                event_names(&description.name),
                &mut tracepoint,
                None,
            );
            self.refusal = self.refusal.take().or(armed.err());
        }
        tracepoint
    }
}

impl Sink for ScriptSink<'_> {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn start(&mut self, start: Start) {
        self.host.mappings = start.mappings;
        self.host.kernel_offset = start.kernel_offset_ns;
        self.host.spaces = (self.following != Following::Nothing)
            .then(|| Spaces::follow((self.following == Following::Command).then_some(start.pid)));
        self.notes_targets &= start.pid != 0;
        let mut targets = start.processes;
        targets.extend((start.pid != 0).then_some(start.pid));
        for &pid in &targets {
            self.engine.add_to_target(pid);
        }
        self.engine.begin(start.time as i64, start.epoch_ns, start.pid, &mut self.host);
        // Whoever waits for what `begin` prints can then count on the probes.
        if let Some(hooks) = &mut self.host.hooks {
            let settings = self.engine.settings(start.kernel_offset_ns);
            hooks.start(
                start.time.wrapping_add_signed(-start.kernel_offset_ns),
                &settings,
                &targets,
            );
        }
        self.engine.flush(&mut self.host);
    }

    #[inline]
    fn event(&mut self, catalog: &Catalog, track: &Track, event: &Event<'_>) {
        match &event.content {
            Content::Hit(hit) => self.hit(catalog, track, event, hit),
            Content::Tracepoint { class, payload } => {
                self.tracepoint(catalog, track, event, *class, payload)
            }
        }
    }

    #[inline]
    fn hook(&mut self, hooks::Hit { header, payload }: &hooks::Hit<'_>) {
        if self.is_done() {
            return;
        }
        self.reach(header.time);
        let Some(Some(routine)) = self.routines.get(header.place as usize) else { return };
        self.values.clear();
        self.host.unpack(routine, payload, (header.pid, header.tid), &mut self.values);
        let moment = Moment {
            time: header.time as i64,
            pid: header.pid,
            tid: header.tid,
            cpu: Some(header.cpu),
            name: &header.name,
            frame: header.frame,
            values: &self.values,
        };
        self.end = header.time;
        self.engine.kernel_hit(header.place as usize, &moment, header.witness, &mut self.host);
    }

    fn retained(&mut self, catalog: &Catalog, thread: ichno_capture::Thread, event: &Event<'_>) {
        self.event(catalog, &Track { id: 0, thread, start: event.time }, event);
    }

    /// Each event takes the name from its track.
    fn rename(&mut self, _: &Track) {}

    fn loss(&mut self, track: &Track, loss: Loss, time: u64) {
        if !self.is_done() {
            self.dropped = self.dropped.saturating_add(loss.events);
            self.host.losses.insert(Some(track.thread.tid).filter(|&tid| tid != 0), time as i64);
        }
    }

    /// The session remarks on it, and a call that has both its ends is still timed rightly.
    fn unprobed(&mut self, _: u32, _: u64, _: u64) {}

    fn close(&mut self, _: &Track, _: u64) {}

    fn advance(&mut self, _: &Catalog, time: u64, _: bool) -> Result<(), Error> {
        self.reach(time);
        self.engine.advance(time as i64, &mut self.host);
        while let Ok(Request { outside, text, reply }) = self.requests.waiting.try_recv() {
            let value = self.engine.run_outside(&outside, &text, time as i64, &mut self.host);
            let _ = reply.map(|reply| reply.send(value));
        }
        self.engine.flush(&mut self.host);
        Ok(())
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.engine.is_over() || self.refusal.is_some()
    }

    fn finish(&mut self, catalog: &Catalog, time: u64, _: bool) -> Result<(), Error> {
        self.too_short = self.durations.too_short(catalog);
        self.end = time.max(self.end);
        Ok(())
    }

    fn abandon(&mut self) {}
}
