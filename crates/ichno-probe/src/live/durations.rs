//! Finds the functions whose calls are too short to time, though what a probe costs is known only later.

use ichno_session::Catalog;

const STEP_NS: u64 = 8;
/// No probe costs half as much as this many steps.
const STEPS: u64 = 1 << 11;

#[derive(Clone, Default)]
struct Calls {
    /// The key and the time of the last entry. A call that another overlaps is not counted.
    open: Option<(u64, u64)>,
    /// By duration, for the short ones.
    counts: Vec<u64>,
    total: u64,
    /// The return site.
    exit: u32,
}

/// By entry site.
pub struct Durations(Vec<Calls>);

impl Durations {
    pub fn new(site_count: usize) -> Self {
        Self(vec![Calls::default(); site_count])
    }

    #[inline]
    pub fn note(&mut self, catalog: &Catalog, site: u32, call: u64, time: u64) {
        let Some(entry) = catalog.entry_of(site) else {
            self.0[site as usize].open = Some((call, time));
            return;
        };
        let calls = &mut self.0[entry as usize];
        if let Some((_, begin)) = calls.open.filter(|(open, _)| *open == call) {
            let step = time.saturating_sub(begin) / STEP_NS;
            if step < STEPS {
                calls.counts.resize(calls.counts.len().max(step as usize + 1), 0);
                calls.counts[step as usize] += 1;
            }
            calls.total += 1;
            calls.exit = site;
        }
    }

    /// The functions most of whose calls took less than twice what timing them cost.
    pub fn too_short(&self, catalog: &Catalog) -> Vec<String> {
        let is_too_short = |calls: &&Calls| {
            let cost = catalog.call_cost_ns(calls.exit).unwrap_or(0);
            2 * calls.counts.iter().take((2 * cost / STEP_NS) as usize).sum::<u64>() > calls.total
        };
        let timed = self.0.iter().filter(|calls| calls.total > 0);
        timed.filter(is_too_short).map(|calls| catalog.site(calls.exit).name().to_owned()).collect()
    }
}
