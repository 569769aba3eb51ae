//! ROS 2's callbacks, messages, chains and executors, in the names of its nodes and topics.

mod describe;
mod dot;
pub mod report;
mod totals;

pub use dot::dot;
use ichno_model::Survey;
use ichno_model::ros2::{CallbackKind, Chains, Classes, Flows};
use ichno_model::sync::corrections;
use ichno_stream::{Decoded, Item, Notes, Reader};
pub use report::Report;
use totals::{Observed, Totals};

use crate::Error;
use crate::distribution::Budget;
use crate::units::counted;
use crate::why::{Explained, Explainer};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Each is a list of topics. Without any, chains are found.
    pub chains: Vec<Vec<String>>,
    pub slowest: usize,
    pub why: bool,
    /// Each distribution also keeps a sample of its durations, in order.
    pub keeps_order: bool,
}

pub fn run(reader: &Reader, options: &Options, notes: Notes<'_>) -> Result<Report, Error> {
    let mut survey = Survey::new(reader)?;
    survey.name_functions(&[], notes)?;
    let flows = Flows::new(survey.ros2_graph().ok_or(Error::NoRos2)?, &options.chains)?;
    let mut totals =
        Totals::new(reader, Budget::new(options.slowest, false).keeping_order(options.keeps_order));
    let mut not_recorded = None;
    if options.why {
        survey.read_causes();
        survey.leave_syscalls_unpaired();
        not_recorded = Some(
            totals.explainer.insert(Explainer::new(&survey, options.slowest)).not_recorded(notes),
        );
    }
    let classes = Classes::new(reader, &survey.meanings);
    let wants = |class| classes.wants(class);
    for warning in [survey.unnamed_threads(wants), survey.separate_runs()].into_iter().flatten() {
        notes(warning);
    }

    let mut observed = Observed { flows, totals };
    let model = ichno_model::Options { keeps_threads: true, pairs_calls: true };
    let depth = |class| classes.depth(class);
    let take = |event: &Decoded<'_>, _: &mut Vec<u8>| classes.take(event);
    let facts = if options.why {
        survey.run(model, wants, depth, take, &mut Explained(&mut observed), notes)
    } else {
        survey.run(model, wants, depth, take, &mut observed, notes)
    };
    let Observed { mut flows, mut totals } = observed;
    flows.finish(&facts, &mut |finding| totals.settle(&finding));
    warn(&flows, &totals, notes);
    let has_takes = classes.has_takes();
    let (mut report, clocks) = describe::describe(totals, &flows, &facts.entities, has_takes);
    if !has_takes && !report.messages.is_empty() {
        notes(Item::warning(
            "the trace has no `ros2:rmw_take` events, so no message is followed to its subscribers",
        ));
    }
    let mut subscribers = report.messages.iter().flat_map(|topic| &topic.subscribers);
    report.clock_error_ns = clocks.finish(subscribers.any(|own| own.before_publish > 0), notes);
    Ok(Report { not_recorded, sync: corrections(reader), ..report })
}

fn warn(flows: &Flows, totals: &Totals<'_>, notes: Notes<'_>) {
    let graph = &flows.graph;
    let callbacks = graph.callbacks.iter().filter(|own| own.kind == CallbackKind::Unknown);
    let endpoints = || graph.publishers.iter().chain(&graph.subscriptions);
    // The middleware has subscriptions of its own, which no event names.
    let unnamed = callbacks.count() + graph.topics.len() - graph.named_topics;
    if unnamed > 0 {
        notes(Item::warning(format!(
            "addresses stand for {} whose start-up events are not in the trace\n  \
             begin to record before the nodes start, or retain those events:\n  \
             --keep 'ros2:*_init,ros2:*_added,ros2:*_register,ros2:*_link_node,ros2:*ipb*'",
            counted(unnamed as u64, "handle")
        )));
    }
    if endpoints().any(|own| own.process.pid.is_none()) {
        notes(Item::warning(
            "the trace does not name processes, so equal handles of two processes are taken for one\n  \
             record with `lttng add-context --userspace --type vpid`",
        ));
    }
    if flows.chains.is_full {
        notes(Item::warning(format!(
            "the chains take more paths than the limit of {}, so some are cut short\n  name one with --chain",
            Chains::PATHS
        )));
    }
    if totals.unnamed_takes > 0 && unnamed > 0 {
        notes(Item::warning(format!(
            "{} by unnamed subscriptions could not be traced to a publisher",
            counted(totals.unnamed_takes, "take")
        )));
    }
}
