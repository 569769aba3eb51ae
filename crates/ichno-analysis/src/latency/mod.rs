//! How long things took: between two events, between occurrences of one, or in calls.

mod calls;
mod costs;
mod ends;
mod groups;
mod pairs;

use std::ops::Range;
use std::path::PathBuf;

pub use ends::Ends;
pub use groups::Group;
use groups::Groups;
use ichno_reader::internal::{Decoded, Place, catalog, ichno_format, nearest};
use ichno_reader::{Error, Item, Reader, Warning};
use serde::Serialize;

use crate::losses::Losses;
use crate::walk::{CallKind, Walk};
use crate::{Notes, key};

#[derive(Clone, Debug)]
pub enum Measure {
    /// Each of `matching` is a field of both events, or `FROM_FIELD=TO_FIELD`.
    Pairs {
        from: String,
        to: String,
        matching: Vec<String>,
        across_threads: bool,
    },
    Period(String),
    Calls {
        binaries: Vec<PathBuf>,
    },
    Syscalls,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub measure: Measure,
    pub by: Vec<String>,
    /// The cases that each group lists.
    pub slowest: usize,
    /// Each bucket of a histogram also has its slowest case.
    pub bucket_cases: bool,
}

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
}

/// What is needed of one event class.
#[derive(Clone, Default)]
struct Need {
    begins: bool,
    ends: bool,
    /// As a beginning, and as an end.
    matching: [Vec<Place>; 2],
    by: Vec<Option<Place>>,
}

struct Keys {
    matching: [Range<usize>; 2],
    by: Range<usize>,
}

pub fn run(reader: &Reader, options: &Options, notes: Notes<'_>) -> Result<Report, Error> {
    let mut walk = Walk::new(reader)?;
    let mut needs = needs(reader, &walk, &options.measure, notes)?;
    let is_used: Vec<_> = needs.iter().map(|need| need.begins || need.ends).collect();
    let mut groups = Groups::new(reader, options, &mut needs)?;
    let losses = Losses::new(reader, |n| is_used[n]);
    let per_thread = !matches!(
        options.measure,
        Measure::Period(_) | Measure::Pairs { across_threads: true, .. }
    );
    if per_thread
        && walk
            .meanings
            .iter()
            .zip(&is_used)
            .any(|(meaning, used)| *used && !meaning.names_thread())
    {
        let remark = "the trace does not name threads, so all events are taken as one thread's\n  \
                      record with `lttng add-context --userspace --type vtid`";
        notes(Item::Warning(Warning::new(remark.to_owned())));
    }

    let depth = |n: usize| {
        Place::depth(
            needs[n].by.iter().flatten().chain(needs[n].matching.iter().flatten()).copied(),
        )
    };
    let extract = |event: &Decoded<'_>, bytes: &mut Vec<u8>| {
        let Need { matching, by, .. } = &needs[event.class_number()];
        Keys {
            matching: matching
                .each_ref()
                .map(|all| key::push_all(bytes, all.iter().map(|&place| Some(event.get(place))))),
            by: key::push_all(bytes, by.iter().map(|place| place.map(|place| event.get(place)))),
        }
    };
    match &options.measure {
        Measure::Pairs { .. } | Measure::Period(_) => {
            let mut pairs = pairs::Pairs::new(&needs, &mut groups, losses, &options.measure);
            walk.run(|n| is_used[n], depth, extract, &mut pairs, notes)?;
            pairs.finish(notes)?;
        }
        Measure::Calls { .. } | Measure::Syscalls => {
            let mut costs = vec![costs::HitCost::default(); is_used.len()];
            if let Measure::Calls { binaries } = &options.measure {
                walk.name_functions(binaries, notes)?;
                costs = costs::hit_costs(reader, &walk.meanings);
            }
            let mut calls = calls::Calls::new(&mut groups, losses, &costs);
            // Statements and marks begin no calls, but their cost lies inside the calls around them.
            let wants = |n: usize| is_used[n] || costs[n].estimate > 0;
            walk.run(wants, depth, extract, &mut calls, notes)?;
            calls.finish(&walk.world);
        }
    }
    if !matches!(options.measure, Measure::Calls { .. }) {
        return Ok(groups.finish(&walk.world, None));
    }
    let report = groups.finish(&walk.world, costs::call_cost(reader));
    let has_unpaired = report.groups.iter().any(|group| group.summary.without_beginning > 0);
    if has_unpaired && has_go_without_goroutines(reader) {
        let remark = "many calls of Go functions cannot be paired, because goroutines take turns on \
                      threads and this trace, of format 1, does not name them\n  \
                      record it again with this release";
        notes(Item::Warning(Warning::new(remark.to_owned())));
    }
    Ok(report)
}

/// Format 1 does not mark Go, but a probe point shows it by its source file or by `main.`.
fn has_go_without_goroutines(reader: &Reader) -> bool {
    catalog(reader).classes().any(|(trace, class)| {
        let point = class.emf_uri.as_deref().unwrap_or_default();
        ichno_format(trace.class()) == 1
            && class.name() == "ichno:return"
            && (point.contains(".go:") || point.contains(".function(\"main."))
    })
}

fn needs(
    reader: &Reader,
    walk: &Walk,
    measure: &Measure,
    notes: Notes<'_>,
) -> Result<Vec<Need>, Error> {
    let mut needs = vec![Need::default(); walk.meanings.len()];
    let named = |glob: &str| {
        let found = reader.unselected().0.named([glob])?;
        let any = (0..walk.meanings.len()).any(|n| found.wants(n));
        if any { Ok(found) } else { Err(Error::new(format!("no event matches `{glob}`"))) }
    };
    match measure {
        Measure::Period(glob) => {
            let found = named(glob)?;
            needs
                .iter_mut()
                .enumerate()
                .for_each(|(n, need)| (need.begins, need.ends) = (found.wants(n), found.wants(n)));
        }
        Measure::Pairs { from, to, matching, .. } => {
            let (from, to) = (named(from)?, named(to)?);
            for (n, (need, (trace, class))) in
                needs.iter_mut().zip(catalog(reader).classes()).enumerate()
            {
                (need.begins, need.ends) = (from.wants(n), to.wants(n));
                for (side, name) in matching.iter().flat_map(|both| {
                    let (first, second) = both.split_once('=').unwrap_or((both, both));
                    [(0, first.trim()), (1, second.trim())]
                }) {
                    if [need.begins, need.ends][side] {
                        let (place, _) = Place::find(trace, class, name).ok_or_else(|| {
                            let hint =
                                nearest(name, &Place::names(trace, class).collect::<Vec<_>>());
                            Error::new(format!("`{}` has no field `{name}`{hint}", class.name()))
                        })?;
                        need.matching[side].push(place);
                    }
                }
            }
        }
        Measure::Calls { .. } | Measure::Syscalls => {
            let is_syscalls = matches!(measure, Measure::Syscalls);
            for (need, meaning) in needs.iter_mut().zip(&*walk.meanings) {
                need.begins = meaning
                    .call_kind()
                    .is_some_and(|kind| (kind == CallKind::Syscall) == is_syscalls);
            }
            if !needs.iter().any(|need| need.begins) {
                let remark = match is_syscalls {
                    true => {
                        "the trace has no system calls\n  record them with `lttng enable-event --kernel --syscall --all`"
                    }
                    false => {
                        "the trace has no spans and no function calls\n  spans are events named NAME_begin and NAME_end; for others, use --from and --to"
                    }
                };
                notes(Item::Warning(Warning::new(remark.to_owned())));
            }
        }
    }
    Ok(needs)
}
