//! Runs a script on live processes, as a session's sink.

mod durations;
mod host;
mod plan;
mod sink;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use durations::Durations;
use foldhash::HashMap;
use host::Surroundings;
use ichno_session::trace::{Context, Layout, Settings, Writer};
use ichno_session::{
    Backend, Both, Budget, Mode, Needs, Observer, Options, Probes, Target, Tracepoints,
};
pub use plan::Planned;
use sink::ScriptSink;

use crate::{Caveats, Console};

/// What every saved hit has, so that a script over the trace can ask for it.
const CONTEXTS: [Context; 4] = [Context::Vpid, Context::Vtid, Context::Procname, Context::CpuId];

pub struct Live {
    pub target: Target,
    pub user: Option<String>,
    pub backend: Backend,
    pub mode: Mode,
    pub buffer_bytes: Option<u64>,
    pub duration: Option<Duration>,
    pub budget: Option<Budget>,
    /// Where the hits are saved.
    pub output: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum LiveError {
    #[error(transparent)]
    Session(#[from] ichno_session::Error),
    /// It is rendered, with its place in the script.
    #[error("{0}")]
    Script(String),
}

impl Live {
    pub fn run(
        self,
        planned: Planned<'_>,
        console: &mut dyn Console,
        observer: &mut dyn Observer,
    ) -> Result<Caveats, LiveError> {
        let Planned { program, engine, mut files, sites, events, .. } = planned;
        let Self { target, user, backend, mode, buffer_bytes, duration, budget, output } = self;
        let has_sites = sites.count() > 0;
        let (plans, places) = sites.into_plans(&mut files, output.is_some());
        let include: Vec<_> = events.iter().map(|(glob, _)| glob.clone()).collect();
        let options = Options {
            user,
            tracepoints: (!include.is_empty())
                .then(|| Tracepoints { include: Some(include), ..Tracepoints::default() }),
            probes: if has_sites {
                Probes::Planned { files: plans, backend }
            } else {
                Probes::None
            },
            mode,
            buffer_bytes,
            forwards_signals: false,
            duration,
            budget,
            ..Options::new(target)
        };
        let needs = program.needs();
        let script = ScriptSink {
            needs: Needs {
                time_order: true,
                cpu: needs.details,
                names: needs.details,
                mappings: needs.symbols,
                large_buffers: true,
                ..Needs::default()
            },
            engine,
            host: Surroundings::new(program, console, files),
            durations: Durations::new(places.len()),
            places,
            events,
            tracepoints: HashMap::default(),
            values: Vec::new(),
            too_short: Vec::new(),
            dropped: 0,
            refusal: None,
            end: 0,
        };
        let writer = output.map(|folder| {
            Writer::create(Settings {
                layout: Layout { contexts: CONTEXTS.into(), has_cpu_in_packets: false },
                ..Settings::new(folder)
            })
        });
        let mut sinks = Both(script, writer.transpose()?);
        let summary = ichno_session::run(options, &mut sinks, observer)?;

        let Both(ScriptSink { engine, mut host, too_short, dropped, refusal, end, .. }, writer) =
            sinks;
        let ended = refusal.map_or_else(|| engine.end(end as i64, &mut host), Err);
        for remark in &summary.remarks {
            observer.remark(remark);
        }
        let unmatched = ended.map_err(|error| LiveError::Script(program.source.render(&error)))?;
        summary.failure.map_or(Ok(()), Err)?;
        if let Some(signal) = summary.status.and_then(|status| status.signal()) {
            host.console.warn(&format!("the program was ended by signal {signal}"));
        } else if let Some(code @ 1..) = summary.status.and_then(|status| status.code()) {
            host.console.warn(&format!("the program exited with status {code}"));
        }
        let cut_strings = writer.map_or(0, |writer| writer.written().cut_strings);
        Ok(Caveats { unmatched, dropped, cut_strings, cost_ns: summary.call_cost_ns, too_short })
    }
}
