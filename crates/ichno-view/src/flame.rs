//! The time in each stack of calls, within a range of time.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ichno_model::{
    Ending, Entities, Facts, Frame, Identity, Observer, Seen, Slice, SliceKind, Thread,
};
use serde_json::{Value, json};

use crate::cache::Work;
use crate::index::Indexer;
use crate::scan::{Pass, Source};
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

struct Tree<'a> {
    range: (i64, i64),
    /// As in the index.
    uncounted: &'a HashSet<u64>,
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
    fn new(range: (i64, i64), entities: &Entities, uncounted: &'a HashSet<u64>) -> Self {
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
            uncounted,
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
        _: &Facts,
    ) {
        let open = &slice.open;
        // It is open when the replay stops, and the first pass saw it end well.
        let ends_later = slice.ending == Ending::Open && !self.uncounted.contains(&open.step);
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

/// The index must be complete.
pub fn prepare(source: &Arc<Source>, indexer: &Arc<Indexer>, range: (i64, i64)) -> Work<Value> {
    let source = source.clone();
    let indexer = indexer.clone();
    Box::new(move |watch| {
        let index = indexer.read();
        let entities = index.entities();
        let first = index.segments.partition_point(|segment| segment.end < range.0);
        let after = index.segments.partition_point(|segment| segment.begin <= range.1).max(first);
        let mut tree = Tree::new(range, entities, &index.uncounted);
        indexer.replay(&source, index.again(first..after), watch, &mut tree).finish(&mut tree);

        let Tree { mut nodes, untimed, left_out, .. } = tree;
        // A root, or a caller that is not counted itself, lasts as long as what it holds.
        let mut inner = vec![0; nodes.len()];
        for (number, node) in nodes.iter_mut().enumerate().rev() {
            node.total = node.total.max(inner[number]);
            if let Some(parent) = node.parent {
                inner[parent as usize] += node.total;
            }
        }
        let name = |node: &Node| match (node.parent, node.label) {
            (None, thread) => Some(root_name(&entities.threads[thread as usize])),
            (_, label) => entities.labels.get(label as usize).map(String::as_str),
        };
        let nodes = nodes.iter().zip(inner).map(|(node, inner)| {
            (
                node.parent,
                name(node),
                node.total.to_string(),
                (node.total - inner).to_string(),
                node.count,
            )
        });
        let missing = index.losses.within(&View::new(range, 0)).1;
        Ok(
            json!({ "nodes": nodes.collect::<Vec<_>>(), "untimed": untimed, "left_out": left_out, "missing": missing }),
        )
    })
}
