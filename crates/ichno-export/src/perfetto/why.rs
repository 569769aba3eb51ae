//! How a call's time divides among its thread's states, as arguments of its slice.

use ichno_model::causes::Activity;
use ichno_model::{Facts, Timelines};

use super::fields::named;
use super::schema::{DebugAnnotation, Value};

/// A state that the trace does not record is left out.
pub fn states(
    timelines: &mut Timelines,
    thread: u32,
    (begin, end): (i64, i64),
    facts: &Facts,
) -> Vec<DebugAnnotation> {
    let parts = timelines.explain(thread, begin, end, facts).to_vec();
    let time = |activity| -> u128 {
        let is_own = |number: u32| {
            let cause = timelines.causes.get(number);
            cause.activity == activity && cause.within.is_none() && !cause.is_sampled
        };
        parts.iter().filter(|(number, _)| is_own(*number)).map(|(_, amount)| amount.ns).sum()
    };
    let recorded = &timelines.recorded;
    let states = [
        ("why.running_ns", Activity::Running, true),
        ("why.runnable_ns", Activity::Runnable, recorded.wakeups),
        ("why.blocked_ns", Activity::Blocked, true),
        ("why.interrupted_ns", Activity::Interrupted, recorded.interrupts),
        ("why.unknown_ns", Activity::Unknown, true),
    ];
    let annotation = |(name, activity, is_recorded)| {
        let ns = time(activity) as u64;
        (is_recorded || ns > 0).then(|| named(name, Value::Uint(ns)))
    };
    states.into_iter().filter_map(annotation).collect()
}
