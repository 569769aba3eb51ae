//! Describes each process, thread and track just before it is first needed.

use std::collections::{HashMap, HashSet};

use ichno_model::{Entities, Identity, Thread};

use super::output::Output;
use super::schema::*;

/// A thread's track has its index and this. Other tracks count up from 1.
const THREAD_TRACKS: u64 = 1 << 40;

pub struct Tracks<'a> {
    /// As they are at the trace's end, when every name and process is known.
    entities: &'a Entities,
    /// By thread.
    is_described: Vec<bool>,
    /// By run and pid, and by their first threads where those are known.
    processes: HashSet<(u32, u32, Option<u32>)>,
    /// By thread: the tracks beside its own, and whether each has a slice open.
    side_tracks: HashMap<u32, Vec<(u64, bool)>>,
    named: HashMap<String, u64>,
    count: u64,
}

/// The id of a thread that Perfetto can show as one.
pub fn real_tid(thread: &Thread) -> Option<i32> {
    match thread.identity {
        // Perfetto's ids are positive, and 0 is the idle thread's.
        Identity::Task { id, .. } => {
            Some(if id << 1 == 0 { i32::MAX } else { id as i32 & i32::MAX })
        }
        _ => thread.tid().filter(|&tid| tid != 0).map(|tid| tid as i32),
    }
}

impl<'a> Tracks<'a> {
    pub fn new(entities: &'a Entities) -> Self {
        Self {
            entities,
            is_described: vec![false; entities.threads.len()],
            processes: HashSet::new(),
            side_tracks: HashMap::new(),
            named: HashMap::new(),
            count: 0,
        }
    }

    fn new_uuid(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    #[inline]
    pub fn thread(&mut self, index: u32, time: i64, out: &mut Output<'_>) -> u64 {
        if !std::mem::replace(&mut self.is_described[index as usize], true) {
            self.describe_thread(index, time, out);
        }
        THREAD_TRACKS | u64::from(index)
    }

    fn describe_thread(&mut self, index: u32, time: i64, out: &mut Output<'_>) {
        let thread = self.entities.thread(index);
        let mut descriptor = TrackDescriptor {
            uuid: THREAD_TRACKS | u64::from(index),
            ..TrackDescriptor::default()
        };
        let Some(tid) = real_tid(thread) else {
            descriptor.name = self.on_host(thread.run, thread.name());
            return out.describe(thread.run, time, descriptor);
        };
        // Perfetto wants a process for every thread, so one whose process is unknown is its own.
        let pid = thread.pid.unwrap_or(tid as u32);
        let main =
            if thread.pid.is_some() { self.entities.main_thread(index) } else { Some(index) };
        if self.processes.insert((thread.run, pid, main)) {
            let name = main.map_or("", |main| self.entities.thread(main).name());
            let process = Some(ProcessDescriptor {
                pid: pid as i32,
                process_name: self.on_host(thread.run, name),
            });
            let uuid = self.new_uuid();
            out.describe(
                thread.run,
                time,
                TrackDescriptor { uuid, process, ..TrackDescriptor::default() },
            );
        }
        let thread_name = thread.name().to_owned();
        descriptor.thread = Some(ThreadDescriptor { pid: pid as i32, tid, thread_name });
        out.describe(thread.run, time, descriptor);
    }

    pub fn on_host(&self, run: u32, name: &str) -> String {
        if self.entities.has_several_hosts() {
            return format!("{}: {name}", self.entities.run(run).host_label);
        }
        name.to_owned()
    }

    /// A track beside the thread's that has no slice open, and now has.
    pub fn take_side_track(&mut self, thread: u32, time: i64, out: &mut Output<'_>) -> u64 {
        let free = self
            .side_tracks
            .get_mut(&thread)
            .and_then(|side_tracks| side_tracks.iter_mut().find(|track| !track.1));
        if let Some((uuid, is_taken)) = free {
            *is_taken = true;
            return *uuid;
        }
        let parent_uuid = self.thread(thread, time, out);
        let uuid = self.new_uuid();
        let name = "interleaved calls".to_owned();
        let descriptor = TrackDescriptor { uuid, parent_uuid, name, ..TrackDescriptor::default() };
        out.describe(self.entities.thread(thread).run, time, descriptor);
        self.side_tracks.entry(thread).or_default().push((uuid, true));
        uuid
    }

    pub fn free_side_track(&mut self, thread: u32, uuid: u64) {
        if let Some(track) = self
            .side_tracks
            .get_mut(&thread)
            .and_then(|all| all.iter_mut().find(|track| track.0 == uuid))
        {
            track.1 = false;
        }
    }

    /// A track that belongs to no thread.
    pub fn named(&mut self, name: String, out: &mut Output<'_>) -> u64 {
        if let Some(&uuid) = self.named.get(&name) {
            return uuid;
        }
        let uuid = self.new_uuid();
        out.describe(
            0,
            0,
            TrackDescriptor { uuid, name: name.clone(), ..TrackDescriptor::default() },
        );
        self.named.insert(name, uuid);
        uuid
    }
}
