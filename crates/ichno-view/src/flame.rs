//! The time in each stack of calls, within a range of time.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ichno_analysis::profile;
use ichno_model::{
    Ending, Entities, Facts, Frame, Identity, Observer, Seen, Slice, SliceKind, Thread,
};
use ichno_stream::Watch;
use serde_json::{Value, json};

use crate::cache::Work;
use crate::error::Error;
use crate::indexer::Indexer;
use crate::scan::Pass;
use crate::viewport::View;

/// Past this, a call in a new stack counts as its caller's own time.
const NODES: usize = 100_000;
/// Calls with more callers than this are not drawn, here as on the timeline.
const DEPTH: usize = 255;
/// The label of all pairs.
const PAIR: u32 = u32::MAX;

#[derive(Default)]
struct Node {
    parent: Option<u32>,
    /// For a root, a thread with its name.
    label: u32,
    total: u128,
    count: u64,
}

/// What a flame graph is made of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stacks {
    /// Or the pairs, in a pairing's index.
    Calls,
    Samples,
    Waits,
}

struct Tree<'a> {
    range: (i64, i64),
    /// The only one whose threads count.
    run: Option<u32>,
    of_pairs: bool,
    /// As in the index.
    uncounted: &'a HashSet<u64>,
    /// The first steps of the pairs that are open where the replay stops, and that end after it.
    lasting: HashSet<u64>,
    nodes: Vec<Node>,
    children: HashMap<(u32, u32), u32>,
    /// By thread: its root, and the labels and nodes of its last stack.
    paths: Vec<(u32, Vec<(u32, u32)>)>,
    /// The slices that have no end, or that `ichno latency` sets aside.
    untimed: u64,
    left_out: u64,
}

fn root_name(thread: &Thread) -> &str {
    if matches!(thread.identity, Identity::Goroutine { .. }) { "goroutines" } else { thread.name() }
}

impl<'a> Tree<'a> {
    /// Threads of one name share a root.
    fn new(
        range: (i64, i64),
        run: Option<u32>,
        entities: &Entities,
        uncounted: &'a HashSet<u64>,
    ) -> Self {
        let mut nodes = Vec::new();
        let mut roots = HashMap::default();
        let mut paths = Vec::new();
        for (thread, label) in entities.threads.iter().zip(0..) {
            let root = *roots.entry(root_name(thread)).or_insert_with(|| {
                nodes.push(Node { label, ..Node::default() });
                nodes.len() as u32 - 1
            });
            paths.push((root, Vec::new()));
        }
        Self {
            range,
            run,
            of_pairs: false,
            uncounted,
            lasting: HashSet::default(),
            nodes,
            children: HashMap::default(),
            paths,
            untimed: 0,
            left_out: 0,
        }
    }

    /// The node of the stack with these labels, if there is room for it.
    fn node(&mut self, thread: u32, labels: impl Iterator<Item = u32>) -> Option<&mut Node> {
        let (root, path) = self.paths.get_mut(thread as usize)?;
        let mut node = *root;
        for (depth, label) in labels.enumerate() {
            if path.get(depth).is_none_or(|known| known.0 != label) {
                path.truncate(depth);
                if self.nodes.len() >= NODES && !self.children.contains_key(&(node, label)) {
                    return None;
                }
                let child = self.children.entry((node, label)).or_insert_with(|| {
                    self.nodes.push(Node { parent: Some(node), label, ..Node::default() });
                    self.nodes.len() as u32 - 1
                });
                path.push((label, *child));
            }
            node = path[depth].1;
        }
        Some(&mut self.nodes[node as usize])
    }
}

impl Pass for Tree<'_> {}

impl Observer for Tree<'_> {
    type Taken = ();
    type Open = ();

    fn end(
        &mut self,
        slice: Slice<'_, ()>,
        callers: &mut [Frame<()>],
        _: Option<&Seen<'_, ()>>,
        facts: &Facts,
    ) {
        let open = &slice.open;
        let is_elsewhere =
            self.run.is_some_and(|run| run != facts.entities.thread(slice.stack).run);
        if is_elsewhere || (open.kind == SliceKind::Pair) != self.of_pairs {
            return;
        }
        // It is open when the replay stops, and the first pass saw it end well.
        let ends_later = slice.ending == Ending::Open
            && !self.uncounted.contains(&open.step)
            && (!self.of_pairs || self.lasting.contains(&open.step));
        let begin = open.begin.max(self.range.0);
        let end = if ends_later { self.range.1 } else { slice.end.min(self.range.1) };
        if begin > end || !(slice.is_selected || ends_later) || callers.len() > DEPTH {
            return;
        }
        if !slice.is_timed() && !ends_later {
            self.untimed += 1;
            return;
        }
        let own = if open.kind == SliceKind::Pair { PAIR } else { open.label };
        match self.node(slice.stack, callers.iter().map(|caller| caller.label).chain([own])) {
            Some(node) => {
                node.total += u128::from(end.abs_diff(begin));
                node.count += 1;
            }
            None => self.left_out += 1,
        }
    }
}

impl Tree<'_> {
    /// Each node has its parent, its name, its total and own time, and its count.
    fn nodes<'a>(mut self, entities: &'a Entities, name: impl Fn(u32) -> Option<&'a str>) -> Value {
        // A root, or a caller that is not counted itself, lasts as long as what it holds.
        let mut inner = vec![0; self.nodes.len()];
        for (number, node) in self.nodes.iter_mut().enumerate().rev() {
            node.total = node.total.max(inner[number]);
            if let Some(parent) = node.parent {
                inner[parent as usize] += node.total;
            }
        }
        let describe = |(node, inner): (&Node, u128)| {
            let name = match node.parent {
                None => Some(root_name(entities.thread(node.label))),
                Some(_) => name(node.label),
            };
            let own = node.total - inner;
            json!([node.parent, name, node.total.to_string(), own.to_string(), node.count])
        };
        let nodes = Vec::from_iter(self.nodes.iter().zip(inner).map(describe));
        json!({ "nodes": nodes, "untimed": self.untimed, "left_out": self.left_out })
    }
}

/// Collects the first step of each slice.
struct FirstSteps(HashSet<u64>);

impl Pass for FirstSteps {}

impl Observer for FirstSteps {
    type Taken = ();
    type Open = ();

    fn end(
        &mut self,
        slice: Slice<'_, ()>,
        _: &mut [Frame<()>],
        _: Option<&Seen<'_, ()>>,
        _: &Facts,
    ) {
        self.0.insert(slice.open.step);
    }
}

fn of_calls(indexer: &Indexer, range: (i64, i64), run: Option<u32>, watch: Arc<Watch>) -> Value {
    let index = indexer.read();
    let entities = index.entities();
    let mut tree = Tree::new(range, run, entities, &index.uncounted);
    tree.of_pairs = indexer.survey.has_pairs();
    let held = index.holding(range);
    if tree.of_pairs {
        // The history has forgotten the pairs that never end, so those that it has there do end.
        let mut open = FirstSteps(HashSet::default());
        indexer.replay(&index, held.end..held.end, watch.clone(), &mut open).finish(&mut open);
        tree.lasting = open.0;
    }
    indexer.replay(&index, held, watch, &mut tree).finish(&mut tree);
    tree.nodes(entities, |label| entities.labels.get(label as usize).map(String::as_str))
}

fn of_profile(
    indexer: &Indexer,
    (range, run): ((i64, i64), Option<u32>),
    is_off_cpu: bool,
    watch: Arc<Watch>,
) -> Result<Value, Error> {
    let reader = indexer.source.reader.clone().within(range).watched(watch);
    let profile = profile::collect(&reader, is_off_cpu, &mut drop)?;
    let uncounted = HashSet::default();
    let mut tree = Tree::new(range, run, &profile.entities, &uncounted);
    for &((thread, stack), weight) in &profile.weights {
        if run.is_some_and(|run| run != profile.entities.thread(thread).run) {
            continue;
        }
        let functions = profile.stacks.numbers(stack).iter().rev().take(DEPTH).copied();
        for depth in 1..=functions.len() {
            let Some(node) = tree.node(thread, functions.clone().take(depth)) else {
                tree.left_out += weight.count;
                break;
            };
            node.total += weight.ns;
            node.count += weight.count;
        }
    }
    let name = |function: u32| Some(&*profile.stacks.functions[function as usize].name);
    let mut answer = tree.nodes(&profile.entities, name);
    answer["set_aside_ns"] = json!(profile.set_aside_ns.to_string());
    Ok(answer)
}

/// The index must be complete.
pub fn prepare(
    indexer: &Arc<Indexer>,
    stacks: Stacks,
    range: (i64, i64),
    run: Option<u32>,
) -> Work<Value> {
    let indexer = indexer.clone();
    Box::new(move |watch| {
        let mut answer = match stacks {
            Stacks::Calls => of_calls(&indexer, range, run, watch),
            _ => of_profile(&indexer, (range, run), stacks == Stacks::Waits, watch)?,
        };
        answer["missing"] = indexer.read().losses.within(&View::new(range, 0)).1;
        Ok(answer)
    })
}
