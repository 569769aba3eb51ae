//! The distinct causes, by number, and sums of time by cause.

use foldhash::HashMap;
use serde::Serialize;

use crate::happening::Source;

/// Past this many causes, new ones have no stacks and chains are not followed.
const CAUSES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    Running,
    Runnable,
    Blocked,
    Interrupted,
    Unknown,
}

/// Who had the CPU, woke the thread or interrupted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Agent {
    Thread(u32),
    /// The trace does not follow it, so a chain ends there.
    Outsider(u32),
    /// The CPU had nothing else to do.
    Idle,
    Interrupt(Source),
    Quota,
    PageFaults,
}

/// A thread waits for another, which a third, less urgent than the first, keeps from the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Inversion {
    Certain,
    /// The trace does not give the priorities.
    Possible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Cause {
    pub activity: Activity,
    pub by: Option<Agent>,
    /// Its label.
    pub syscall: Option<u32>,
    pub stack: Option<u32>,
    pub waker_stack: Option<u32>,
    /// Its time is only that which its samples stand for, and is part of a cause without this.
    pub is_sampled: bool,
    /// It is what a waker did while the thread waited for this other cause.
    pub within: Option<u32>,
    pub inversion: Option<Inversion>,
}

impl Cause {
    pub const fn new(activity: Activity) -> Self {
        Self {
            activity,
            by: None,
            syscall: None,
            stack: None,
            waker_stack: None,
            is_sampled: false,
            within: None,
            inversion: None,
        }
    }
}

pub struct Causes {
    all: Vec<Cause>,
    numbers: HashMap<Cause, u32>,
    /// By the outer cause and the inner.
    nested: HashMap<(u32, u32), u32>,
    /// By label: running in that system call.
    in_syscalls: Vec<Option<u32>>,
}

impl Default for Causes {
    fn default() -> Self {
        let mut causes = Self {
            all: Vec::new(),
            numbers: HashMap::default(),
            nested: HashMap::default(),
            in_syscalls: Vec::new(),
        };
        for activity in [Activity::Unknown, Activity::Running, Activity::Runnable] {
            causes.number(Cause::new(activity));
        }
        causes
    }
}

impl Causes {
    pub const UNKNOWN: u32 = 0;
    pub const RUNNING: u32 = 1;
    pub const RUNNABLE: u32 = 2;

    #[inline]
    pub fn get(&self, number: u32) -> &Cause {
        &self.all[number as usize]
    }

    pub(super) fn number(&mut self, mut cause: Cause) -> u32 {
        if self.all.len() >= CAUSES && !self.numbers.contains_key(&cause) {
            cause = Cause { stack: None, waker_stack: None, ..cause };
        }
        *self.numbers.entry(cause).or_insert_with(|| {
            self.all.push(cause);
            self.all.len() as u32 - 1
        })
    }

    #[inline]
    pub(super) fn running(&mut self, syscall: Option<u32>) -> u32 {
        let Some(label) = syscall.map(|label| label as usize) else { return Self::RUNNING };
        if let Some(&Some(number)) = self.in_syscalls.get(label) {
            return number;
        }
        self.in_syscalls.resize(self.in_syscalls.len().max(label + 1), None);
        let number = self.number(Cause { syscall, ..Cause::new(Activity::Running) });
        *self.in_syscalls[label].insert(number)
    }

    /// The wait of `thread` for a CPU that `holder` has.
    pub(super) fn waiting(&mut self, thread: u32, holder: Option<Agent>) -> u32 {
        let by = holder.filter(|&holder| holder != Agent::Thread(thread));
        self.number(Cause { by, ..Cause::new(Activity::Runnable) })
    }

    #[inline]
    pub(super) fn nest(&mut self, within: Option<u32>, inner: u32) -> Option<u32> {
        let Some(outer) = within else { return Some(inner) };
        if let Some(&number) = self.nested.get(&(outer, inner)) {
            return Some(number);
        }
        let number =
            (self.all.len() < CAUSES).then(|| self.number(Cause { within, ..*self.get(inner) }))?;
        self.nested.insert((outer, inner), number);
        Some(number)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub ns: u128,
    pub samples: u64,
}

impl std::ops::AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.ns += other.ns;
        self.samples += other.samples;
    }
}

/// By cause.
pub type Sums = HashMap<u32, Amount>;

/// A time in which one thread's state had one cause.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub thread: u32,
    pub cause: u32,
    pub begin: i64,
    pub end: i64,
}

/// The sums of one interval, which has each cause once.
#[derive(Default)]
pub struct Tally {
    pub parts: Vec<(u32, Amount)>,
    /// What the parts are made of, while someone asks for that.
    pub(super) legs: Option<Vec<Leg>>,
    /// By cause: where its part may be.
    places: Vec<u32>,
}

impl Tally {
    #[inline]
    pub(super) fn add(&mut self, cause: u32, amount: Amount) {
        if self.places.len() <= cause as usize {
            self.places.resize(cause as usize + 1, 0);
        }
        match self.parts.get_mut(self.places[cause as usize] as usize) {
            Some((own, sum)) if *own == cause => *sum += amount,
            _ => {
                self.places[cause as usize] = self.parts.len() as u32;
                self.parts.push((cause, amount));
            }
        }
    }
}
