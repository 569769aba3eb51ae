//! How long things took: between two events, between occurrences of one, or in calls.

mod by;
mod calls;
mod costs;
mod groups;
mod pairs;
mod periods;
mod question;

use by::By;
pub use groups::Group;
use groups::Groups;
use ichno_model::sync::{Correction, corrections};
use ichno_model::{Facts, SliceKind, Survey, classes_matching};
use ichno_stream::{Decoded, Item, Notes, Reader, ichno_format};
pub use question::{Measure, Options};
use serde::Serialize;

use crate::Error;
use crate::why::{Explained, Explainer, Measurer};

#[derive(Debug, Serialize)]
pub struct Report {
    /// The slowest first.
    pub groups: Vec<Group>,
    /// What the keys' parts are called.
    #[serde(skip)]
    pub columns: Vec<String>,
    /// What timing one call cost the program, where ichno probed it; the most, if that varies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_cost_ns: Option<u64>,
    /// The most by which an interval between two clocks can be wrong, where `--sync` bounds that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_error_ns: Option<u64>,
    /// With causes: the kinds of events that the traces lack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_recorded: Option<Vec<&'static str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sync: Vec<Correction>,
}

pub fn run(reader: &Reader, options: &Options, notes: Notes<'_>) -> Result<Report, Error> {
    run_since(reader, options, i64::MIN, notes)
}

/// Of the intervals that end at `since` or later, wherever they begin.
pub fn run_since(
    reader: &Reader,
    options: &Options,
    since: i64,
    notes: Notes<'_>,
) -> Result<Report, Error> {
    let mut survey = Survey::new(reader)?;
    let is_used = used_classes(&mut survey, &options.measure, notes)?;
    let by = By::new(&survey, options, &is_used)?;
    let mut groups = Groups::new(options, &by, since);
    let mut not_recorded = None;
    if !matches!(options.measure, Measure::Syscalls) {
        survey.leave_syscalls_unpaired();
    }
    if options.why {
        survey.read_causes();
        let explainer = groups.explainer.insert(Explainer::new(&survey, options.slowest).into());
        not_recorded = Some(explainer.not_recorded(notes));
    }
    let is_per_thread = match &options.measure {
        Measure::Period(_) => false,
        Measure::Pairs(pairing) => !pairing.across_threads,
        _ => true,
    };
    if let Some(warning) = survey.unnamed_threads(|class| is_per_thread && is_used[class]) {
        notes(warning);
    }
    if let Some(warning) = survey.separate_runs().filter(|_| !by.tells_runs_apart()) {
        notes(warning);
    }

    let mut call_cost_ns = None;
    let mut clock_error_ns = None;
    let is_used = |class: usize| is_used[class];
    let facts = match &options.measure {
        Measure::Period(_) => {
            let mut periods = periods::Periods::new(&mut groups, &is_used, by.is_by_thread());
            observe(&survey, &by, false, is_used, &mut periods, notes)
        }
        Measure::Pairs(pairing) => {
            let mut pairs = pairs::Pairs::new(&mut groups, reader, pairing.fan_out);
            let facts = observe(&survey, &by, false, is_used, &mut pairs, notes);
            clock_error_ns =
                pairs.finish(!is_per_thread && survey.has_several_clocks(is_used), notes);
            facts
        }
        Measure::Calls { binaries } => {
            survey.name_functions(binaries, notes)?;
            call_cost_ns = costs::call_cost(reader);
            let costs = costs::hit_costs(reader, &survey.meanings);
            // Statements and marks begin no calls, but their cost lies inside the calls around them.
            let wants = |class: usize| is_used(class) || costs[class].estimate > 0;
            observe(&survey, &by, true, wants, &mut calls::Calls::new(&mut groups, &costs), notes)
        }
        Measure::Syscalls => {
            let costs = vec![costs::HitCost::default(); survey.meanings.len()];
            observe(&survey, &by, true, is_used, &mut calls::Calls::new(&mut groups, &costs), notes)
        }
    };
    let (columns, groups) = groups.finish(&facts.entities, call_cost_ns)?;
    let has_unpaired = groups.iter().any(|group| group.summary.without_beginning > 0);
    if has_unpaired
        && matches!(options.measure, Measure::Calls { .. })
        && has_go_without_goroutines(reader)
    {
        notes(Item::warning(
            "many calls of Go functions cannot be paired, because goroutines take turns on threads \
             and this trace, of format 1, does not name them\n  record it again with this release",
        ));
    }
    Ok(Report {
        groups,
        columns,
        call_cost_ns,
        clock_error_ns,
        not_recorded,
        sync: corrections(reader),
    })
}

fn observe(
    survey: &Survey,
    by: &By,
    pairs_calls: bool,
    wants: impl Fn(usize) -> bool,
    observer: &mut impl Measurer<Taken = by::Values>,
    notes: Notes<'_>,
) -> Facts {
    let has_causes = observer.explainer().is_some();
    let options =
        ichno_model::Options { keeps_threads: by.has_thread_column || has_causes, pairs_calls };
    let depth = |class| by.depth(class);
    let take = |event: &Decoded<'_>, bytes: &mut Vec<u8>| by.take(event, bytes);
    if has_causes {
        survey.run(options, wants, depth, take, &mut Explained(observer), notes)
    } else {
        survey.run(options, wants, depth, take, observer, notes)
    }
}

/// Format 1 does not mark Go, but a probe point shows it by its source file or by `main.`.
fn has_go_without_goroutines(reader: &Reader) -> bool {
    reader.catalog().classes().any(|(trace, class)| {
        let point = class.emf_uri.as_deref().unwrap_or_default();
        ichno_format(trace.class()) == 1
            && class.name() == "ichno:return"
            && (point.contains(".go:") || point.contains(".function(\"main."))
    })
}

/// By class number: whether its events are what is measured.
fn used_classes(
    survey: &mut Survey,
    measure: &Measure,
    notes: Notes<'_>,
) -> Result<Vec<bool>, Error> {
    let mut is_used = vec![false; survey.meanings.len()];
    match measure {
        Measure::Period(glob) => {
            for class in classes_matching(survey.reader(), glob)? {
                is_used[class] = true;
            }
        }
        Measure::Pairs(pairing) => {
            survey.pair(pairing)?;
            is_used = survey.meanings.iter().map(|meaning| meaning.is_pair_end()).collect();
        }
        Measure::Calls { .. } | Measure::Syscalls => {
            let is_syscalls = matches!(measure, Measure::Syscalls);
            let is_measured = |kind| (kind == SliceKind::Syscall) == is_syscalls;
            is_used =
                survey.meanings.iter().map(|m| m.call_kind().is_some_and(is_measured)).collect();
            if !is_used.contains(&true) {
                notes(Item::warning(if is_syscalls { NO_SYSCALLS } else { NO_CALLS }));
            }
        }
    }
    Ok(is_used)
}

const NO_SYSCALLS: &str = "the trace has no system calls\n  record them with `ichno record --syscalls`, \
                           `lttng enable-event --kernel --syscall --all` or `perf trace record`";
const NO_CALLS: &str = "the trace has no spans and no function calls\n  spans are events named \
                        NAME_begin and NAME_end; for others, use --from and --to";
