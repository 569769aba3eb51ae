//! Runs a script on live processes, as a session's sink.

mod durations;
mod host;
mod outside;
mod plan;
mod sink;
mod sites;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use durations::Durations;
use foldhash::HashMap;
use host::Surroundings;
use ichno_bpf::hooks::{self, Hooks, Probe};
use ichno_capture::routine::{self, Step};
use ichno_session::trace::{Context, Layout, Settings, Writer};
use ichno_session::{
    Backend, Both, Budget, Mode, Needs, Observer, Options, Probes, Target, Tracepoints, listed,
};
use outside::Requests;
pub use plan::Planned;
use sink::{Following, ScriptSink};

use crate::{Caveats, Console};

/// What every saved hit has, so that a script over the trace can ask for it.
const CONTEXTS: [Context; 4] = [Context::Vpid, Context::Vtid, Context::Procname, Context::CpuId];
/// The kernel clears all of it before the script starts. Copies of stacks need more.
const HOOK_BUFFER_BYTES: u64 = 16 << 20;
const STACK_BUFFER_BYTES: u64 = 64 << 20;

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
    #[error("cannot serve the script's files: {0}")]
    Files(std::io::Error),
    #[error(transparent)]
    Script(#[from] ichno_script::ScriptError),
}

impl Live {
    pub fn run(
        self,
        planned: Planned<'_>,
        console: &mut dyn Console,
        observer: &mut dyn Observer,
    ) -> Result<Caveats, LiveError> {
        let Planned { program, engine, mut files, kernel, sites, events, probes, routines, .. } =
            planned;
        let Self { target, user, backend, mode, buffer_bytes, duration, budget, output } = self;
        let has_sites = sites.count() > 0;
        let needs = program.needs();
        let mut by_place = vec![None; sites.count() + 2 * probes.len()];
        for (place, routine) in probes.iter().flat_map(|probe| probe.ends.iter().flatten()) {
            by_place[*place as usize] = Some(routine.clone());
        }
        let of_sites: Vec<_> =
            sites.all.borrow().iter().map(|site| site.capture.routine.clone()).collect();
        let stack = Step::Context(routine::Context::UserStack);
        let unwinds = of_sites
            .iter()
            .chain(&by_place)
            .flatten()
            .any(|routine| routine.0.steps().contains(&stack));
        let following = match target {
            _ if !probes.is_empty() && (unwinds || needs.symbols) => Following::Machine,
            Target::All if unwinds => Following::Machine,
            Target::Command(_) if unwinds => Following::Command,
            _ => Following::Nothing,
        };
        let settings = hooks::Settings {
            btf: (!probes.is_empty()).then(|| kernel.btf().ok()).flatten().map(|btf| &**btf),
            buffer_bytes: buffer_bytes.unwrap_or(if unwinds {
                STACK_BUFFER_BYTES
            } else {
                HOOK_BUFFER_BYTES
            }),
            has_names: needs.details,
            thread_words: routines.thread_words,
            settings: routines.settings,
            intervals: engine.intervals(),
        };
        let (hooks, hits) = attach(&probes, &settings, console)?.unzip();
        let requests = Requests::serve(engine.outside()).map_err(LiveError::Files)?;
        if let Some(folder) = &requests.folder {
            console.tell(&format!("the script's procfs files are in {}", folder.path().display()));
        }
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
            hooks: hits,
            mode,
            buffer_bytes,
            forwards_signals: false,
            duration,
            budget,
            ..Options::new(target)
        };
        let mut host = Surroundings::new(program, console, files, kernel);
        host.hooks = hooks;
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
            host,
            routines: by_place,
            following,
            notes_targets: needs.target_set && probes.is_empty(),
            requests,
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
        let unmatched = ended.map_err(|error| program.source.error(error))?;
        summary.failure.map_or(Ok(()), Err)?;
        if let Some(signal) = summary.status.and_then(|status| status.signal()) {
            host.console.warn(&format!("the program was ended by signal {signal}"));
        } else if let Some(code @ 1..) = summary.status.and_then(|status| status.code()) {
            host.console.warn(&format!("the program exited with status {code}"));
        }
        let cut_strings = writer.map_or(0, |writer| writer.written().cut_strings);
        Ok(Caveats {
            unmatched,
            dropped,
            cut_strings,
            cut_stacks: host.cut_stacks,
            cost_ns: summary.call_cost_ns,
            too_short,
        })
    }
}

fn attach(
    probes: &[Probe],
    settings: &hooks::Settings<'_>,
    console: &mut dyn Console,
) -> Result<Option<(Hooks, hooks::Hits)>, LiveError> {
    if probes.is_empty() {
        return Ok(None);
    }
    let (hooks, hits) = Hooks::attach(probes, settings).map_err(ichno_session::Error::Kernel)?;
    if !hooks.skipped.is_empty() {
        console.warn(&format!(
            "not probed, because the kernel refuses to: {}",
            listed(&hooks.skipped)
        ));
    }
    if !hooks.limited.is_empty() {
        console.warn(&format!("the kernel follows only a few open calls of these at once, and misses the returns of further ones: {}", listed(&hooks.limited)));
    }
    Ok(Some((hooks, hits)))
}
