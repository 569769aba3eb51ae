//! Finds the thread that an id stands for at this moment, and keeps what each thread has open.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::entities::{Entities, Identity, Thread};
use crate::observer::State;
use crate::record::Ids;
use crate::stacks::{SavedStack, Stack};
use crate::step::SliceKind;

/// How many ids are looked up without a hash.
const RECENT: usize = 1 << 10;

/// With so many threads that have had one id in their pid namespaces, the dead ones are forgotten.
const NAMESAKES: usize = 64;

/// A thread's state, since some time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Since {
    pub state: State,
    pub time: i64,
    pub cpu: Option<u32>,
    pub selected: Option<bool>,
}

/// What is known of a thread at one moment, besides its calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub pid: Option<u32>,
    /// Tells apart the threads that have had one index.
    pub generation: u32,
    pub has_run: bool,
    pub is_exiting: bool,
    pub is_dead: bool,
    /// LTTng-UST keeps the name that a thread had at its first event, so the kernel's goes first.
    pub is_named_by_kernel: bool,
    pub is_listed_as_caller: bool,
    /// It is the thread that a real-time operating system runs when no other can.
    pub is_idle: bool,
    pub since: Option<Since>,
    /// The time and the selection of a `sched_waking` that no `sched_wakeup` has followed.
    pub waking: Option<(i64, Option<bool>)>,
    /// The thread on which its innermost call jumped.
    pub jumped_on: u32,
    /// Where it stands for several threads: how many calls are open that each exit would match,
    /// and whether that was ever more than one.
    pub open_calls: HashMap<(SliceKind, Option<u32>), (u32, bool)>,
}

pub(crate) struct Task<T> {
    pub status: Status,
    pub stack: Stack<T>,
    is_touched: bool,
}

/// A thread at a save before which it did something.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTask<T> {
    save: u32,
    status: Status,
    stack: SavedStack<T>,
}

/// By thread.
pub(crate) type SavedTasks<T> = Vec<Vec<SavedTask<T>>>;

/// Where and when a thread is met.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Meeting {
    pub run: u32,
    pub trace: u32,
    pub time: i64,
}

pub(crate) struct Tasks<'a, T> {
    /// For the threads so far. In a replay, each is loaded when it is first needed.
    tasks: Vec<Option<Box<Task<T>>>>,
    touched: Vec<u32>,
    /// What a replay goes on from, and the number of that save.
    past: Option<(&'a SavedTasks<T>, u32)>,
    /// Otherwise a new thread takes the index of the dead one whose id it has.
    keeps_threads: bool,
    /// How many threads have ended. Until the next one does, an id stands for the same thread.
    pub ended: u64,
    /// By the low bits of a tid: the run, the tid and the thread that were last found there.
    recent: Box<[Option<[u32; 3]>; RECENT]>,
}

impl<'a, T: Clone> Tasks<'a, T> {
    pub fn new(keeps_threads: bool) -> Self {
        Self {
            tasks: Vec::new(),
            touched: Vec::new(),
            past: None,
            keeps_threads,
            ended: 0,
            recent: Box::new([None; RECENT]),
        }
    }

    /// The entities of a replay already hold the threads that come after `count`.
    pub fn resume(saved: &'a SavedTasks<T>, save: u32, count: usize) -> Self {
        let tasks = std::iter::repeat_with(|| None).take(count).collect();
        Self { tasks, past: Some((saved, save)), ..Self::new(true) }
    }

    /// Drops the borrow of a history. A replay must not call this, since it loads its threads from there.
    pub fn unbound<'b>(self) -> Tasks<'b, T> {
        let Self { tasks, touched, keeps_threads, ended, recent, .. } = self;
        Tasks { tasks, touched, past: None, keeps_threads, ended, recent }
    }

    pub fn count(&self) -> usize {
        self.tasks.len()
    }

    pub fn save(&mut self, saved: &mut SavedTasks<T>, save: u32) {
        saved.resize_with(self.tasks.len(), Vec::new);
        for thread in self.touched.drain(..) {
            let Some(task) = &mut self.tasks[thread as usize] else { continue };
            task.is_touched = false;
            let stack = task.stack.save();
            let saves = &mut saved[thread as usize];
            // A thread of a pool is mostly between two calls, as it was at the last save.
            let is_same = |last: &SavedTask<T>| last.stack.is_empty() && last.status == task.status;
            if !(stack.is_empty() && saves.last().is_some_and(is_same)) {
                saves.push(SavedTask { save, status: task.status.clone(), stack });
            }
        }
    }

    #[inline(always)]
    pub fn get(&mut self, thread: u32) -> &mut Task<T> {
        if !self.tasks[thread as usize].as_ref().is_some_and(|task| task.is_touched) {
            self.touch(thread);
        }
        self.tasks[thread as usize].as_mut().expect("it was touched")
    }

    #[inline(always)]
    pub fn status(&mut self, thread: u32) -> &mut Status {
        &mut self.get(thread).status
    }

    #[cold]
    fn touch(&mut self, thread: u32) {
        let saves = self.past.and_then(|(saved, last)| {
            let saves = saved.get(thread as usize)?;
            Some(&saves[..saves.partition_point(|task| task.save <= last)])
        });
        let saves = saves.unwrap_or_default();
        let task = self.tasks[thread as usize].get_or_insert_with(|| {
            Box::new(Task {
                status: saves.last().map(|task| task.status.clone()).unwrap_or_default(),
                stack: Stack::restore(saves.iter().rev().map(|task| &task.stack)),
                is_touched: false,
            })
        });
        task.is_touched = true;
        self.touched.push(thread);
    }

    /// The last thread so far to have `identity`, dead or alive.
    #[inline]
    pub fn find(&self, entities: &Entities, identity: Identity) -> Option<u32> {
        let mut thread = *entities.latest.get(&identity)?;
        while thread as usize >= self.tasks.len() {
            thread = entities.thread(thread).predecessor?;
        }
        Some(thread)
    }

    /// Begins a thread. Any earlier one with its identity has ended.
    #[cold]
    pub fn create(&mut self, entities: &mut Arc<Entities>, identity: Identity, at: Meeting) -> u32 {
        let predecessor = self.find(entities, identity);
        if let Identity::Tid { tid, .. } = identity {
            self.recent[tid as usize % RECENT] = None;
        }
        let mut new = Thread {
            identity,
            run: at.run,
            trace: at.trace,
            pid: None,
            // A record leaves out a name that is the same as the last one for its id.
            names: Vec::from_iter(
                predecessor.map(|old| (at.time, entities.thread(old).name().into())),
            ),
            begin: predecessor.map(|_| at.time),
            end: None,
            predecessor,
            main: None,
            inner_tid: None,
        };
        if let Some(old) = predecessor.filter(|_| !self.keeps_threads) {
            new.predecessor = None;
            Arc::make_mut(entities).threads[old as usize] = Arc::new(new);
            let status = self.status(old);
            *status = Status { generation: status.generation.wrapping_add(1), ..Status::default() };
            return old;
        }
        let thread = self.tasks.len() as u32;
        self.tasks.push(None);
        if entities.threads.len() < self.tasks.len() {
            let entities = Arc::make_mut(entities);
            entities.threads.push(Arc::new(new));
            entities.latest.insert(identity, thread);
        }
        thread
    }

    /// A thread that the kernel's ids do not name. `describe` gives a new one its name and pid.
    #[inline]
    pub fn special(
        &mut self,
        entities: &mut Arc<Entities>,
        identity: Identity,
        at: Meeting,
        describe: impl FnOnce(&Entities) -> (String, Option<u32>),
    ) -> u32 {
        if let Some(thread) = self.find(entities, identity) {
            return thread;
        }
        let thread = self.create(entities, identity, at);
        let (name, pid) = describe(entities);
        self.status(thread).pid = pid;
        self.describe(entities, thread, |thread| {
            thread.pid = pid;
            thread.rename(at.time, name);
        });
        thread
    }

    /// The thread with these ids, which is alive if it `must_live`. `ids` has a tid.
    #[inline(always)]
    pub fn with_ids(
        &mut self,
        entities: &mut Arc<Entities>,
        ids: Ids,
        at: Meeting,
        must_live: bool,
    ) -> u32 {
        let tid = ids.tid.unwrap_or(0);
        if let Some([run, known, thread]) = self.recent[tid as usize % RECENT]
            && (run, known) == (at.run, tid)
            && let status = self.status(thread)
            && !status.is_dead
            && (ids.pid.is_none() || ids.pid == status.pid)
        {
            return thread;
        }
        self.search(entities, ids, at, must_live)
    }

    #[inline(never)]
    fn search(
        &mut self,
        entities: &mut Arc<Entities>,
        ids: Ids,
        at: Meeting,
        must_live: bool,
    ) -> u32 {
        let run = at.run;
        let tid = ids.tid.unwrap_or(0);
        let mut identity = Identity::Tid { run, tid };
        let mut found = self.find(entities, identity);
        if let Some((thread, pid)) = found.zip(ids.pid)
            && let status = self.status(thread)
            && !status.is_dead
            && status.pid.is_some_and(|known| known != pid)
        {
            identity = Identity::Namesake { run, tid, pid };
            found = self.find(entities, identity);
        }
        let thread = match found {
            Some(thread) if !(must_live && self.status(thread).is_dead) => thread,
            _ => self.create(entities, identity, at),
        };
        if ids.pid.is_some() && self.status(thread).pid.is_none() {
            self.set_pid(entities, thread, ids.pid);
        }
        if let Identity::Tid { .. } = identity {
            self.recent[tid as usize % RECENT] = Some([run, tid, thread]);
        }
        thread
    }

    pub fn set_pid(&mut self, entities: &mut Arc<Entities>, thread: u32, pid: Option<u32>) {
        self.status(thread).pid = pid;
        let run = entities.thread(thread).run;
        let main = pid.and_then(|pid| {
            let identities =
                [Identity::Namesake { run, tid: pid, pid }, Identity::Tid { run, tid: pid }];
            identities.into_iter().find_map(|identity| self.find(entities, identity))
        });
        self.describe(entities, thread, |thread| {
            thread.pid = pid;
            thread.main = main;
        });
    }

    pub fn rename(&mut self, entities: &mut Arc<Entities>, thread: u32, time: i64, name: &[u8]) {
        if entities.thread(thread).name().as_bytes() != name {
            let name = String::from_utf8_lossy(name).into_owned();
            self.describe(entities, thread, |thread| thread.rename(time, name));
        }
    }

    /// Changes what is known of a thread, unless a replay knows all of that already.
    pub fn describe(
        &self,
        entities: &mut Arc<Entities>,
        thread: u32,
        change: impl FnOnce(&mut Thread),
    ) {
        if self.past.is_none() {
            change(Arc::make_mut(&mut Arc::make_mut(entities).threads[thread as usize]));
        }
    }

    /// Only the first that is told of a thread is that of its own namespace.
    pub fn add_inner_id(&mut self, entities: &mut Arc<Entities>, thread: u32, tid: u32) {
        if self.past.is_some() || entities.thread(thread).inner_tid.is_some() {
            return;
        }
        self.describe(entities, thread, |thread| thread.inner_tid = Some(tid));
        let run = entities.thread(thread).run;
        let mut known = entities.inner_ids.get(&(run, tid)).cloned().unwrap_or_default();
        // A replay may still meet the dead ones, but only the last few can matter.
        if known.len() >= NAMESAKES {
            known.retain(|&mut other| !self.status(other).is_dead);
        }
        known.push(thread);
        Arc::make_mut(entities).inner_ids.insert((run, tid), known);
    }

    /// Lists a thread among those of its process on which a coroutine may have begun a call.
    #[cold]
    pub fn list_as_caller(&mut self, entities: &mut Arc<Entities>, thread: u32) {
        let status = self.status(thread);
        status.is_listed_as_caller = true;
        let pid = status.pid;
        if let Some(pid) = pid.filter(|_| self.past.is_none()) {
            let run = entities.thread(thread).run;
            let callers = Arc::make_mut(entities).callers.entry((run, pid)).or_default();
            if let Err(position) = callers.binary_search(&thread) {
                callers.insert(position, thread);
            }
        }
    }
}
