//! Tells a change from chance. `docs/diff.md` gives the method.
//!
//! The durations of one run are no independent draws, so they are never counted as such. What counts
//! is how much a percentile varies between whole runs and, within a run, between stretches of it. All
//! of this is done with logarithms, in which a share of a time is a difference.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::report::{Change, Verdict};

/// Each with its rank in thousandths, and its part of the 5% of false alarms. The rest is a margin.
const PERCENTILES: [(&str, usize, f64); 3] =
    [("p50", 500, 0.02), ("p90", 900, 0.01), ("p99", 990, 0.01)];
const STRETCHES: usize = 16;
const FEWEST_STRETCHES: usize = 4;
/// The standard deviation between runs that is assumed until several runs show their own.
const DRIFT: f64 = 0.025;
/// That assumption weighs as much as so many degrees of freedom.
const DRIFT_WEIGHT: f64 = 2.0;
/// A run of so few values can lie wholly in one swing of the machine's speed, of this size, and not show it.
const SWING_VALUES: f64 = 16.0;
const SWING: f64 = 0.05;
/// A group is the same if its median has probably changed by less than this.
const SAME: f64 = 0.1;

/// One statistic of one run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub ns: u64,
    /// The variance of its logarithm that the run itself shows, and that variance's degrees of freedom.
    /// It is `None` where the run has too few values.
    pub spread: Option<(f64, f64)>,
}

/// By percentile. A profile has only the first.
pub(super) type Estimates = [Option<Estimate>; 3];
/// By side and run.
pub(super) type Sides = [Vec<Estimates>; 2];

fn log(ns: u64) -> f64 {
    (ns.max(1) as f64).ln()
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// The sum of the squared distances from the mean.
fn scatter(values: &[f64]) -> f64 {
    let middle = mean(values.iter().copied());
    values.iter().map(|value| (value - middle).powi(2)).sum()
}

/// By how much the variance of their mean grows because each value is like the one before it.
fn persistence(values: &[f64]) -> f64 {
    let middle = mean(values.iter().copied());
    let together: f64 = values.windows(2).map(|two| (two[0] - middle) * (two[1] - middle)).sum();
    let measured = together / scatter(values).max(f64::MIN_POSITIVE);
    // So few values show less of it than there is.
    let correlation = (measured + (1.0 + 3.0 * measured) / values.len() as f64).clamp(0.0, 0.7);
    (1.0 + correlation) / (1.0 - correlation)
}

/// How many standard errors chance exceeds, in either direction, only so often.
fn critical(chance: f64, freedom: f64) -> f64 {
    let distribution = StudentsT::new(0.0, 1.0, freedom.clamp(1.0, 1e4));
    distribution.expect("its parameters are positive").inverse_cdf(1.0 - chance / 2.0)
}

fn percentile(durations: &[u64], permille: usize) -> u64 {
    *durations.to_vec().select_nth_unstable((durations.len() * permille).div_ceil(1000) - 1).1
}

/// `durations` are in the order in which they ended.
pub(super) fn of_durations(durations: &[u64]) -> Estimates {
    PERCENTILES.map(|(_, permille, _)| {
        let count = Some(durations.len()).filter(|&count| count > 0)?;
        // A stretch must hold values beyond its percentile, or else that is just its maximum.
        let shortest = if permille == 500 { 1 } else { 2000 / (1000 - permille) };
        let stretches = STRETCHES.min(count / shortest);
        let spread = (stretches >= FEWEST_STRETCHES).then(|| {
            let stretch =
                |index| &durations[count * index / stretches..count * (index + 1) / stretches];
            let logs = Vec::from_iter(
                (0..stretches).map(|index| log(percentile(stretch(index), permille))),
            );
            let freedom = stretches as f64 - 1.0;
            // The median of single values varies more than their mean does.
            let factor = if count < 3 * stretches { std::f64::consts::FRAC_PI_2 } else { 1.0 };
            let seen = factor * persistence(&logs) * scatter(&logs) / freedom / stretches as f64;
            (seen + SWING.powi(2) * (SWING_VALUES / count as f64).min(1.0), freedom)
        });
        Some(Estimate { ns: percentile(durations, permille), spread })
    })
}

/// For a function that so many samples have hit.
pub(super) fn of_samples(count: u64, period_ns: u64) -> Estimates {
    let count = (count as f64).max(0.5);
    // Samples come in step with a program's loops, so they vary more than Poisson's law says.
    let spread = Some((1.5 / count, f64::INFINITY));
    [Some(Estimate { ns: (count * period_ns as f64) as u64, spread }), None, None]
}

/// One side's value, and the range that holds the truth 19 times out of 20.
pub(super) fn locate(runs: &[Estimate]) -> Option<(u64, Option<[u64; 2]>)> {
    let logs = Vec::from_iter(runs.iter().map(|run| log(run.ns)));
    let count = logs.len() as f64;
    let middle = mean(logs.iter().copied());
    let (ns, spread) = match runs {
        [] => return None,
        [only] => (only.ns, only.spread),
        _ => (
            middle.exp().round() as u64,
            Some((scatter(&logs) / (count - 1.0) / count, count - 1.0)),
        ),
    };
    let interval = spread.map(|(variance, freedom)| {
        let half = critical(0.05, freedom) * variance.sqrt();
        [middle - half, middle + half].map(|bound| bound.exp().round() as u64)
    });
    Some((ns, interval))
}

/// One statistic of one group, on both sides.
struct Contrast {
    difference: f64,
    runs: [f64; 2],
    /// The variance between the runs of a side, if there are several.
    between: Option<f64>,
    /// For each side, the mean of its runs' own spreads.
    within: [(f64, f64); 2],
}

impl Contrast {
    fn new(sides: &Sides, index: usize) -> Option<Self> {
        let sides =
            sides.each_ref().map(|runs| Vec::from_iter(runs.iter().filter_map(|run| run[index])));
        let logs = sides.each_ref().map(|runs| Vec::from_iter(runs.iter().map(|run| log(run.ns))));
        let runs = sides.each_ref().map(|runs| runs.len() as f64);
        let within = sides.each_ref().map(|runs| {
            let spreads: Vec<_> = runs.iter().map(|run| run.spread).collect::<Option<_>>()?;
            let freedom = spreads.iter().map(|spread| spread.1).sum();
            Some((mean(spreads.iter().map(|spread| spread.0)), freedom))
        });
        // A median needs no spread of its own where the runs give one, as for a call that each makes once.
        let is_repeated = index == 0 && runs.iter().all(|&runs| runs > 1.0);
        let [before, after] = within.map(|own| own.or(is_repeated.then_some((0.0, 1.0))));
        let freedom = runs[0] + runs[1] - 2.0;
        (!runs.contains(&0.0)).then_some(Self {
            difference: mean(logs[1].iter().copied()) - mean(logs[0].iter().copied()),
            runs,
            between: (freedom > 0.0).then(|| (scatter(&logs[0]) + scatter(&logs[1])) / freedom),
            within: [before?, after?],
        })
    }

    /// The variance of the difference, and its degrees of freedom. `usual` is the variance between runs
    /// that other groups show, and `borrowed` the degrees of freedom that those add.
    fn spread(&self, usual: f64, borrowed: f64) -> (f64, f64) {
        let [before, after] = self.within;
        let Some(between) = self.between else {
            let variance = 2.0 * DRIFT.powi(2) + before.0 + after.0;
            // Satterthwaite's rule.
            return (
                variance,
                variance.powi(2) / (before.0.powi(2) / before.1 + after.0.powi(2) / after.1),
            );
        };
        let freedom = self.runs[0] + self.runs[1] - 2.0;
        let expected = usual.max(DRIFT.powi(2) + (before.0 + after.0) / 2.0);
        // A few runs can agree by chance, so the estimate is drawn up towards what is expected, and never down.
        let variance =
            between.max((DRIFT_WEIGHT * expected + freedom * between) / (DRIFT_WEIGHT + freedom));
        (variance * (1.0 / self.runs[0] + 1.0 / self.runs[1]), freedom + borrowed)
    }
}

#[derive(Default)]
pub(super) struct Compared {
    changes: Vec<Change>,
    is_same: bool,
}

impl Compared {
    pub fn changes(&self, is_profile: bool) -> Vec<Change> {
        let named = |change: &Change| {
            if is_profile { Change { statistic: "self", ..*change } } else { *change }
        };
        self.changes.iter().map(named).collect()
    }

    pub fn verdict(&self) -> Verdict {
        if self.changes.iter().any(|change| change.low > 0.0) {
            Verdict::Slower
        } else if self.changes.iter().any(|change| change.high < 0.0) {
            Verdict::Faster
        } else if self.is_same {
            Verdict::Same
        } else {
            Verdict::Unclear
        }
    }
}

/// The groups share the chance of a false alarm, by Bonferroni's rule.
pub(super) fn compare(groups: &[Sides]) -> Vec<Compared> {
    let mut all = Vec::from_iter(groups.iter().map(|_| Compared::default()));
    for (index, (statistic, _, chance)) in PERCENTILES.into_iter().enumerate() {
        let contrasts = Vec::from_iter(groups.iter().map(|sides| Contrast::new(sides, index)));
        let tests = contrasts.iter().flatten().count() as f64;
        let mut variances =
            Vec::from_iter(contrasts.iter().flatten().filter_map(|own| own.between));
        variances.sort_by(f64::total_cmp);
        let usual = variances.get(variances.len() / 2).copied().unwrap_or(0.0);
        let borrowed = ((tests - 1.0) / 2.0).min(4.0);
        for (contrast, compared) in contrasts.iter().zip(&mut all) {
            let Some(contrast) = contrast else { continue };
            let (variance, freedom) = contrast.spread(usual, borrowed);
            let half = |chance| critical(chance, freedom) * variance.sqrt();
            let share = |offset: f64| (contrast.difference + offset).min(30.0).exp_m1();
            let wide = half(chance / tests);
            compared.changes.push(Change {
                statistic,
                change: share(0.0),
                low: share(-wide),
                high: share(wide),
            });
            compared.is_same |= index == 0 && contrast.difference.abs() + half(0.05) < SAME.ln_1p();
        }
    }
    all
}

pub(super) fn caveat(runs: [usize; 2]) -> String {
    let unknown = if runs == [1, 1] {
        format!(
            "one run a side cannot show how much runs differ by themselves, so {}% is assumed",
            100.0 * DRIFT
        )
    } else {
        "one side has a single run, so it is taken to vary as the other does".to_owned()
    };
    format!(
        "{unknown}; a busy machine or another CPU frequency then looks like a change. Record three runs a \
         side or more, in turns"
    )
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn normal(random: &mut Rng) -> f64 {
        (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
    }

    /// A run whose speed wanders, with rare durations that are far longer.
    fn run(random: &mut Rng, count: usize, level: f64) -> Estimates {
        let mut wander = 0.05 * normal(random);
        let duration = |_| {
            wander = 0.98 * wander + 0.01 * normal(random);
            let stall = if random.u8(..50) == 0 { 3.0 * random.f64() } else { 0.0 };
            (10.0 + level + wander + stall + 0.2 * (random.f64() - 0.5)).exp() as u64
        };
        of_durations(&Vec::from_iter((0..count).map(duration)))
    }

    /// The shares of experiments with any false alarm, and in which the first group's 20% is found.
    fn experiments(runs: usize, groups: usize, common_drift: f64, own_drift: f64) -> (f64, f64) {
        const TRIALS: u64 = 200;
        let mut alarms = 0;
        let mut found = 0;
        for seed in 0..TRIALS {
            let random = &mut Rng::with_seed(seed);
            let mut all = vec![Sides::default(); groups];
            for side in (0..2).cycle().take(2 * runs) {
                let common = common_drift * normal(random);
                for (index, group) in all.iter_mut().enumerate() {
                    let level = common + own_drift * normal(random);
                    group[side].push(run(random, [1000, 100, 8][index % 3], level));
                }
            }
            let is_alarm =
                |group: &Compared| matches!(group.verdict(), Verdict::Slower | Verdict::Faster);
            alarms += u32::from(compare(&all).iter().any(is_alarm));
            for estimate in all[0][1].iter_mut().flatten().flatten() {
                estimate.ns += estimate.ns / 5;
            }
            found += u32::from(compare(&all)[0].verdict() == Verdict::Slower);
        }
        (f64::from(alarms) / TRIALS as f64, f64::from(found) / TRIALS as f64)
    }

    #[test]
    fn equal_programs_raise_few_alarms_and_a_fifth_more_is_found() {
        for (runs, groups, drift) in
            [(1, 1, 0.01), (1, 12, 0.01), (3, 1, 0.015), (3, 12, 0.015), (6, 12, 0.03)]
        {
            let (alarms, found) = experiments(runs, groups, drift, drift);
            assert!(alarms <= 0.05 && found >= 0.85, "{runs} runs of {groups}: {alarms}, {found}");
        }
    }

    #[test]
    fn several_runs_keep_a_great_drift_from_raising_alarms() {
        for (runs, groups, common, own) in
            [(2, 1, 0.2, 0.0), (3, 12, 0.2, 0.0), (3, 12, 0.0, 0.2), (2, 12, 0.1, 0.1)]
        {
            let (alarms, _) = experiments(runs, groups, common, own);
            assert!(alarms <= 0.05, "{runs} runs of {groups}: {alarms}");
        }
    }
}
