//! Runs a script on live processes.

mod host;
mod plan;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use host::Surroundings;
use ichno_capture::{Hit, Role};
use ichno_record::Error;
use ichno_record::probe::class::Description;
use ichno_record::probe::{Listener, Plan, Saver, Session, Settings};
use ichno_script::{Diagnostic, Engine, Moment, Value};
pub use plan::Planned;
use wildmatch::WildMatch;

use crate::replay::event_names;
use crate::tracepoints::Tracepoint;
use crate::{Caveats, Console};

const FLUSH: Duration = Duration::from_millis(250);

pub struct Live {
    pub settings: Settings,
    /// Where the hits are saved.
    pub output: Option<PathBuf>,
}

struct Feeder<'a> {
    plan: &'a Plan,
    event_handlers: Vec<usize>,
    engine: Engine<'a>,
    host: Surroundings<'a>,
    saver: Option<Saver>,
    /// By class, which also tells its place: after the sites.
    tracepoints: HashMap<u16, Tracepoint>,
    /// For each of the plan's events.
    is_seen: Vec<bool>,
    values: Vec<Value>,
    dropped: u64,
    cost_ns: Option<u64>,
    /// By entry site: its last hit's frame and time, and its calls that were short and that were not.
    durations: Vec<((u64, u64), [u64; 2])>,
    refusal: Option<Diagnostic>,
    failure: Option<Error>,
}

impl Feeder<'_> {
    #[inline]
    fn run(&mut self, place: usize, hit: &Hit<'_>) {
        let (Hit { time, thread, cpu, frame, .. }, values) = (*hit, &self.values);
        let moment = Moment {
            time: time as i64,
            pid: thread.pid,
            tid: thread.tid,
            cpu: Some(cpu),
            name: &thread.name,
            frame,
            values,
        };
        self.engine.hit(place, &moment, &mut self.host);
    }

    #[inline]
    fn save(&mut self, save: impl FnOnce(&mut Saver) -> Result<(), Error>) {
        if self.failure.is_none() && !self.engine.is_over() {
            self.failure = self.saver.as_mut().and_then(|saver| save(saver).err());
        }
    }

    /// Only a running program tells which tracepoints it has.
    fn arm(&mut self, class: u16, description: &Description) -> Tracepoint {
        let mut tracepoint = Tracepoint::new(description);
        for (index, _) in self
            .plan
            .events
            .iter()
            .enumerate()
            .filter(|(_, glob)| WildMatch::new(glob).matches(&description.name))
        {
            self.is_seen[index] = true;
            let (place, names) =
                (self.plan.sites.len() + usize::from(class), event_names(&description.name));
            let armed =
                self.engine.arm(self.event_handlers[index], place, names, &mut tracepoint, None);
            self.refusal = self.refusal.take().or(armed.err());
        }
        tracepoint
    }
}

impl Listener for Feeder<'_> {
    fn costs(&mut self, ns: u64) {
        self.cost_ns = Some(ns);
    }

    #[inline]
    fn hit(&mut self, index: usize, hit: &Hit<'_>) {
        let site = &self.plan.sites[index];
        match (self.cost_ns, site.role) {
            (Some(_), Role::Entry) => self.durations[index].0 = (hit.frame, hit.time),
            (Some(cost), Role::Return(entry))
                if let ((frame, begin), counts) = &mut self.durations[entry]
                    && *frame == hit.frame =>
            {
                counts[usize::from(hit.time.saturating_sub(*begin) >= 2 * cost)] += 1;
            }
            _ => {}
        }
        self.save(|saver| saver.hit(index, site, hit));
        self.values.clear();
        self.values.extend(site.capture.unpack(hit.payload).map(Value::from));
        self.run(index, hit);
    }

    fn event(&mut self, class: u16, description: &Description, hit: &Hit<'_>) {
        if !self.tracepoints.contains_key(&class) {
            let tracepoint = self.arm(class, description);
            self.tracepoints.insert(class, tracepoint);
        }
        self.values.clear();
        if self.tracepoints[&class].unpack(hit.payload, &mut self.values).is_none() {
            self.lost(Some(hit.thread.tid), 1, hit.time);
        } else if self.refusal.is_none() {
            self.save(|saver| saver.event(class, description, hit));
            self.run(self.plan.sites.len() + usize::from(class), hit);
        }
    }

    fn lost(&mut self, tid: Option<u32>, count: u64, time: u64) {
        if !self.engine.is_over() {
            self.dropped = self.dropped.saturating_add(count);
            self.host.losses.insert(tid, time as i64);
            self.saver.iter_mut().for_each(|saver| saver.lose(count));
        }
    }
}

impl Live {
    /// A script's own error is rendered, as [`Error::Setup`].
    pub fn run(
        self,
        Planned { plan, program, engine, files, event_handlers, .. }: Planned<'_>,
        console: &mut dyn Console,
    ) -> Result<Caveats, Error> {
        let saver = self.output.as_deref().map(Saver::create).transpose()?;
        let mut session = match Session::start(&plan, self.settings) {
            Ok(session) => session,
            Err(error) => {
                saver.into_iter().for_each(Saver::abandon);
                return Err(error);
            }
        };
        let mut feeder = Feeder {
            plan: &plan,
            is_seen: vec![false; event_handlers.len()],
            event_handlers,
            engine,
            host: Surroundings::new(program, console, files, session.memories()),
            saver,
            tracepoints: HashMap::default(),
            values: Vec::new(),
            dropped: 0,
            cost_ns: None,
            durations: vec![Default::default(); plan.sites.len()],
            refusal: None,
            failure: None,
        };
        feeder.engine.begin(session.time as i64, session.epoch, session.pid, &mut feeder.host);
        let fed = feed(&mut session, &mut feeder);
        session.finish(&mut feeder);
        let Feeder {
            engine,
            mut host,
            saver,
            is_seen,
            dropped,
            cost_ns,
            durations,
            refusal,
            failure,
            ..
        } = feeder;
        let saved = saver.map_or(Ok(()), |mut saver| {
            cost_ns.into_iter().for_each(|cost| saver.state_cost(cost));
            saver.finish(session.time)
        });
        fed?;
        let ended = refusal.map_or_else(|| engine.end(session.time as i64, &mut host), Err);
        let unmatched = ended.map_err(|error| Error::Setup(program.source.render(&error)))?;
        failure.map_or(saved, Err)?;
        let unseen = plan.events.iter().zip(is_seen).filter(|(_, is_seen)| !is_seen);
        unseen.for_each(|(glob, _)| {
            host.console.warn(&format!("the program reached no tracepoint that matches `{glob}`"))
        });
        remarks(&session, &plan).iter().for_each(|remark| host.console.warn(remark));
        let too_short =
            plan.sites.iter().zip(durations).filter(|(_, (_, [short, long]))| short > long);
        Ok(Caveats {
            unmatched,
            dropped,
            cost_ns,
            too_short: too_short.map(|(site, _)| site.function.clone()).collect(),
        })
    }
}

fn feed(session: &mut Session<'_>, feeder: &mut Feeder<'_>) -> Result<(), Error> {
    feeder.engine.flush(&mut feeder.host);
    if feeder.engine.is_over() {
        return Ok(());
    }
    session.release()?;
    let mut flushed = Instant::now();
    loop {
        session.warnings().iter().for_each(|warning| feeder.host.console.warn(warning));
        let goes_on = session.round(feeder)?;
        feeder.engine.advance(session.time as i64, &mut feeder.host);
        feeder.engine.flush(&mut feeder.host);
        if !goes_on
            || feeder.engine.is_over()
            || feeder.refusal.is_some()
            || feeder.failure.is_some()
        {
            return Ok(());
        } else if flushed.elapsed() > FLUSH {
            feeder.save(Saver::flush);
            flushed = Instant::now();
        }
        session.nap();
    }
}

fn remarks(session: &Session<'_>, plan: &Plan) -> Vec<String> {
    let mut remarks = session.warnings();
    if let Some(report) = session.patches().map(|patches| patches.report()) {
        let is_unloaded =
            |file: &usize| !report.files.iter().any(|loaded| loaded.path == plan.files[*file].path);
        let files: std::collections::BTreeSet<_> =
            plan.sites.iter().map(|site| site.file).collect();
        remarks.extend(files.into_iter().filter(is_unloaded).map(|file| {
            format!("no process asked to patch {}: it was not loaded, or the environment was cleared first", plan.files[file].path.display())
        }));
    }
    remarks.extend(session.status().filter(|status| !status.success()).map(|status| {
        match status.signal() {
            Some(signal) => format!("the program was ended by signal {signal}"),
            None => format!("the program exited with status {}", status.code().unwrap_or(0)),
        }
    }));
    remarks
}
