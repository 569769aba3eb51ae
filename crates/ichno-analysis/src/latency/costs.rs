//! What ichno's probes cost the traced program, as the trace's environment states it.

use ichno_ctf::model::TraceClass;
use ichno_model::Meaning;
use ichno_stream::Reader;

/// What one hit of an event class cost, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HitCost {
    /// The cost that was measured for this very class.
    pub own: Option<u64>,
    /// That cost or else, for either end of a patched call, half of the trace's cost of a call.
    pub estimate: u64,
}

fn entry(trace: &TraceClass, key: &str) -> Option<u64> {
    trace.environment_integer(key)?.try_into().ok()
}

/// The cost of timing the costliest call in any of the traces.
pub(super) fn call_cost(reader: &Reader) -> Option<u64> {
    let traces = reader.catalog().traces.iter();
    traces.filter_map(|trace| entry(trace.class(), "ichno_call_cost_ns")).max()
}

/// The costs, by class number.
pub(super) fn hit_costs(reader: &Reader, meanings: &[Meaning]) -> Vec<HitCost> {
    let mut costs = Vec::new();
    for ((trace, class), meaning) in reader.catalog().classes().zip(meanings) {
        let own = entry(trace.class(), &format!("ichno_cost_ns_{}", class.id));
        let call = entry(trace.class(), "ichno_call_cost_ns").filter(|_| meaning.is_probed_call());
        costs.push(HitCost { own, estimate: own.or(call.map(|call| call / 2)).unwrap_or(0) });
    }
    costs
}
