//! A profile's functions by self and total time, and its tree of calls.

use std::cmp::Reverse;

use foldhash::HashMap;
use ichno_stream::{Notes, Reader};
use serde::Serialize;

use super::stacks::{Profile, Weight, collect};
use crate::Error;

/// A tree leaves out the calls below this depth, which JSON's readers would refuse.
const TREE_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub is_off_cpu: bool,
    pub has_tree: bool,
    pub is_by_thread: bool,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub lost: u64,
    /// Of the samples or waits: those whose stacks do not reach their thread's start.
    pub cut_short: u64,
    /// For samples: whether they were also taken while a thread was in the kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub includes_kernel: Option<bool>,
    /// For waits: those that overlap a loss, or have no end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside_ns: Option<u128>,
    #[serde(flatten)]
    pub whole: Table,
    /// The busiest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<Vec<ThreadTable>>,
}

#[derive(Debug, Serialize)]
pub struct Table {
    /// Or the waits.
    pub samples: u64,
    pub total_ns: u128,
    /// By self time, the greatest first.
    pub functions: Vec<FunctionTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<Vec<Node>>,
}

#[derive(Debug, Serialize)]
pub struct ThreadTable {
    pub tid: Option<u32>,
    pub name: String,
    #[serde(flatten)]
    pub table: Table,
}

#[derive(Debug, Serialize)]
pub struct FunctionTime {
    pub name: String,
    pub file: String,
    pub self_ns: u128,
    /// It counts a recursion once.
    pub total_ns: u128,
    /// For samples: 19 times out of 20, the truth is within so much of each time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_error_ns: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_error_ns: Option<u128>,
}

#[derive(Debug, Serialize)]
pub struct Node {
    #[serde(flatten)]
    pub function: FunctionTime,
    /// The greatest first.
    pub calls: Vec<Node>,
}

pub fn run(reader: &Reader, options: Options, notes: Notes<'_>) -> Result<Report, Error> {
    let profile = collect(reader, options.is_off_cpu, notes)?;
    let table = |weights| Tabulator::new(&profile, weights).table(options.has_tree);
    let of_thread = |weights: &'_ [((u32, u32), Weight)]| {
        let thread = profile.entities.thread(weights[0].0.0);
        let table = Tabulator::new(&profile, weights).table(options.has_tree);
        ThreadTable {
            tid: thread.inner_tid.or(thread.tid()),
            name: thread.name().to_owned(),
            table,
        }
    };
    let threads = options.is_by_thread.then(|| {
        let mut threads: Vec<_> =
            profile.weights.chunk_by(|a, b| a.0.0 == b.0.0).map(of_thread).collect();
        threads.sort_by_key(|thread| Reverse(thread.table.total_ns));
        threads
    });
    let is_cut = |stack| {
        profile.stacks.frames(stack).next_back().is_some_and(|function| function.is_cut_short())
    };
    Ok(Report {
        lost: profile.lost,
        cut_short: profile
            .weights
            .iter()
            .filter(|((_, stack), _)| is_cut(*stack))
            .map(|(_, weight)| weight.count)
            .sum(),
        includes_kernel: (!profile.is_off_cpu).then_some(profile.includes_kernel),
        set_aside_ns: profile.is_off_cpu.then_some(profile.set_aside_ns),
        whole: table(&profile.weights),
        threads,
    })
}

struct Tabulator<'a> {
    profile: &'a Profile,
    /// Each stack's functions, the innermost first.
    stacks: Vec<(&'a [u32], Weight)>,
    whole: Weight,
}

impl<'a> Tabulator<'a> {
    fn new(profile: &'a Profile, weights: &[((u32, u32), Weight)]) -> Self {
        let stacks: Vec<_> = weights
            .iter()
            .map(|&((_, stack), weight)| (profile.stacks.numbers(stack), weight))
            .collect();
        Self { profile, whole: sum(&stacks), stacks }
    }

    fn table(mut self, has_tree: bool) -> Table {
        // By function: its self and total weights, and the last stack that it was counted in.
        let mut sums = HashMap::<u32, (Weight, Weight, Option<usize>)>::default();
        for (index, &(functions, weight)) in self.stacks.iter().enumerate() {
            sums.entry(functions[0]).or_default().0 += weight;
            for function in functions {
                let (_, total, last) = sums.entry(*function).or_default();
                if last.replace(index) != Some(index) {
                    *total += weight;
                }
            }
        }
        let mut functions: Vec<_> = sums
            .into_iter()
            .map(|(function, (own, total, _))| self.time(function, own, total))
            .collect();
        functions.sort_by(|a, b| {
            (b.self_ns, b.total_ns, &a.name, &a.file)
                .cmp(&(a.self_ns, a.total_ns, &b.name, &b.file))
        });
        let tree = has_tree.then(|| {
            self.stacks.sort_by(|a, b| a.0.iter().rev().cmp(b.0.iter().rev()));
            self.nodes(&self.stacks, 0)
        });
        Table { samples: self.whole.count, total_ns: self.whole.ns, functions, tree }
    }

    /// `stacks` are in order, and have the same `depth` outermost functions.
    fn nodes(&self, stacks: &[(&[u32], Weight)], depth: usize) -> Vec<Node> {
        let at_depth = |stack: &(&[u32], Weight)| stack.0.iter().rev().nth(depth).copied();
        let node = |same: &[(&[u32], Weight)]| {
            let ending = same.iter().take_while(|stack| stack.0.len() == depth + 1).count();
            Some(Node {
                function: self.time(at_depth(&same[0])?, sum(&same[..ending]), sum(same)),
                calls: if depth + 1 < TREE_DEPTH {
                    self.nodes(&same[ending..], depth + 1)
                } else {
                    Vec::new()
                },
            })
        };
        let mut nodes: Vec<_> =
            stacks.chunk_by(|a, b| at_depth(a) == at_depth(b)).filter_map(node).collect();
        nodes.sort_by_key(|node| Reverse(node.function.total_ns));
        nodes
    }

    fn time(&self, function: u32, own: Weight, total: Weight) -> FunctionTime {
        let function = &self.profile.stacks.functions[function as usize];
        let error = |part: Weight| {
            (!self.profile.is_off_cpu).then(|| sampling_error(part.count, self.whole))
        };
        FunctionTime {
            name: function.name.clone(),
            file: function.file.clone(),
            self_ns: own.ns,
            total_ns: total.ns,
            self_error_ns: error(own),
            total_error_ns: error(total),
        }
    }
}

fn sum(stacks: &[(&[u32], Weight)]) -> Weight {
    let mut sum = Weight::default();
    for (_, weight) in stacks {
        sum += *weight;
    }
    sum
}

/// Half of Agresti and Coull's 95% interval, which also holds for a function with few samples or none.
fn sampling_error(count: u64, whole: Weight) -> u128 {
    let trials = whole.count as f64 + 4.0;
    let share = (count as f64 + 2.0) / trials;
    (1.96 * (share * (1.0 - share) / trials).sqrt() * whole.ns as f64) as u128
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_a_thousand_samples_is_right_within_three_points() {
        let error = sampling_error(500, Weight { ns: 1_000_000, count: 1000 });
        assert_eq!(error / 1000, 30);
        assert!(sampling_error(0, Weight { ns: 1_000_000, count: 1000 }) > 2000);
    }
}
