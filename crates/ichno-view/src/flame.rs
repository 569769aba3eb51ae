//! The time in each stack of calls, within a range of time.

use std::sync::Arc;

use foldhash::HashMap;
use ichno_analysis::stacks::Frame;
use ichno_analysis::walk::{Identity, Step, Thread, World};
use serde_json::{Value, json};

use crate::cache::Work;
use crate::index::Indexer;
use crate::picture::View;
use crate::rows::{Kind, RowId, Run, UNFINISHED, thread_track};
use crate::scan::{Part, Pass, Source};
use crate::tracker::{Call, Sink, Tracker};

/// Past this, a call in a new stack counts as its caller's own time.
const NODES: usize = 100_000;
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

struct Tree {
    range: (i64, i64),
    nodes: Vec<Node>,
    children: HashMap<(u32, u32), u32>,
    /// By track: its root, and the labels and nodes of its last stack.
    paths: HashMap<u32, (u32, Vec<(u32, u32)>)>,
    unfinished: u64,
    left_out: u64,
}

fn root_name(thread: &Thread) -> &str {
    if matches!(thread.identity, Identity::Goroutine { .. }) { "goroutines" } else { &thread.name }
}

impl Tree {
    /// Threads of one name share a root.
    fn new(range: (i64, i64), world: &World) -> Self {
        let (mut nodes, mut roots, mut paths) =
            (Vec::new(), HashMap::default(), HashMap::default());
        for (thread, label) in world.threads.iter().zip(0..) {
            let root = *roots.entry(root_name(thread)).or_insert_with(|| {
                nodes.push(Node { label, ..Node::default() });
                nodes.len() as u32 - 1
            });
            paths.insert(thread_track(label), (root, Vec::new()));
        }
        Self { range, nodes, children: HashMap::default(), paths, unfinished: 0, left_out: 0 }
    }
}

impl Sink for Tree {
    fn add(&mut self, row: Option<RowId>, run: Run, callers: &[Frame<Call>]) {
        let (begin, end) = (run.begin.max(self.range.0), run.end.min(self.range.1));
        let Some(row) =
            row.filter(|row| matches!(row.kind, Kind::Calls | Kind::Pairs) && begin <= end)
        else {
            return;
        };
        let Some((root, path)) = self.paths.get_mut(&row.track) else { return };
        let (own, mut node) = (if row.kind == Kind::Pairs { PAIR } else { run.label }, *root);
        for (depth, label) in callers.iter().map(|caller| caller.label).chain([own]).enumerate() {
            if path.get(depth).is_none_or(|known| known.0 != label) {
                path.truncate(depth);
                if self.nodes.len() >= NODES && !self.children.contains_key(&(node, label)) {
                    return self.left_out += 1;
                }
                let child = self.children.entry((node, label)).or_insert_with(|| {
                    self.nodes.push(Node { parent: Some(node), label, ..Node::default() });
                    self.nodes.len() as u32 - 1
                });
                path.push((label, *child));
            }
            node = path[depth].1;
        }
        let node = &mut self.nodes[node as usize];
        (node.total, node.count) = (node.total + u128::from(end.abs_diff(begin)), node.count + 1);
        self.unfinished += u64::from(run.flags & UNFINISHED != 0);
    }
}

/// Stops at the range's end.
struct Until<'a>(Tracker<'a, Tree>);

impl Pass for Until<'_> {
    type Taken = [u64; 2];

    #[inline]
    fn step(&mut self, _: u64, step: &Step, keys: &[u64; 2], world: &World) {
        if step.time <= self.0.sink.range.1 {
            self.0.step(step, *keys, world);
        }
    }
}

/// The index must be complete.
pub fn prepare(source: &Arc<Source>, indexer: &Arc<Indexer>, range: (i64, i64)) -> Work<Value> {
    let (source, indexer) = (source.clone(), indexer.clone());
    Box::new(move |watch| {
        let index = indexer.read();
        let (all, world) = (&index.segments, &index.world);
        let first = all.partition_point(|segment| segment.end < range.0);
        let segments =
            &all[first..all.partition_point(|segment| segment.begin <= range.1).max(first)];
        let mut until =
            Until(Tracker::new(Tree::new(range, world), Some((&index.history, first as u32))));
        if !segments.is_empty() {
            indexer.replay(&source, Part::Again(segments, world), watch, &mut until)?;
        }
        let last = all.last().map_or(0, |last| last.end);
        until.0.finish(range.1.min(last), world, range.1 < last);

        let Tree { mut nodes, unfinished, left_out, .. } = until.0.sink;
        // A root, or a caller that is not selected, lasts as long as what it holds.
        let mut inner = vec![0; nodes.len()];
        for (number, node) in nodes.iter_mut().enumerate().rev() {
            node.total = node.total.max(inner[number]);
            node.parent.into_iter().for_each(|parent| inner[parent as usize] += node.total);
        }
        let name = |node: &Node| match (node.parent, node.label) {
            (None, thread) => Some(root_name(&world.threads[thread as usize])),
            (_, label) => world.labels.get(label as usize).map(String::as_str),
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
        let missing = index.holes.within(&View::new(range, 0)).1;
        Ok(
            json!({ "nodes": nodes.collect::<Vec<_>>(), "unfinished": unfinished, "left_out": left_out, "missing": missing }),
        )
    })
}
