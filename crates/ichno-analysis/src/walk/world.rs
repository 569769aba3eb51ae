//! The threads, CPUs and names of calls that a walk has met. Steps refer to them by index.

use foldhash::HashMap;
use ichno_reader::internal::Trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Tid {
        host: u32,
        tid: u32,
    },
    /// Of a CPU.
    Idle(u32),
    /// Whoever runs on a CPU until a context switch tells.
    Unknown(u32),
    /// All threads of a trace that names none.
    Unnamed(u32),
    /// The goroutines that have had this address, one after another, in a Go process.
    Goroutine {
        host: u32,
        pid: Option<u32>,
        address: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Thread {
    pub identity: Identity,
    pub host: u32,
    pub pid: Option<u32>,
    /// The last that it had.
    pub name: String,
}

impl Thread {
    #[inline]
    pub fn tid(&self) -> Option<u32> {
        match self.identity {
            Identity::Tid { tid, .. } => Some(tid),
            Identity::Idle(_) => Some(0),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cpu {
    pub host: u32,
    pub number: u32,
    pub running: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub hosts: Vec<String>,
    pub threads: Vec<Thread>,
    pub cpus: Vec<Cpu>,
    pub labels: Vec<String>,
    /// Each trace's host and, where LTTng gave a process buffers of its own, that process.
    traces: Vec<(u32, Option<u32>, String)>,
    thread_indexes: HashMap<Identity, u32>,
    cpu_indexes: HashMap<(u32, u32), u32>,
    label_indexes: HashMap<String, u32>,
    /// Labels, by process (or thread, where that is all that is known) and address.
    pub(super) functions: HashMap<(u32, u64), u32>,
}

impl World {
    /// The label of a call whose event does not name it.
    pub const UNKNOWN: u32 = 0;

    pub(super) fn new() -> Self {
        let mut world = Self::default();
        world.label("(unknown)");
        world
    }

    /// Returns its host.
    pub(super) fn add_trace(&mut self, trace: &Trace) -> u32 {
        let class = trace.class();
        let name = class
            .environment_text("hostname")
            .or(class.environment_text("host"))
            .unwrap_or_default();
        let host = self.hosts.iter().position(|known| known == name).unwrap_or_else(|| {
            self.hosts.push(name.to_owned());
            self.hosts.len() - 1
        });
        let pid = class.environment_integer("vpid").and_then(|pid| pid.try_into().ok());
        self.traces.push((
            host as u32,
            pid,
            class.environment_text("procname").unwrap_or("all threads").to_owned(),
        ));
        host as u32
    }

    pub fn label(&mut self, name: &str) -> u32 {
        self.label_indexes.get(name).copied().unwrap_or_else(|| {
            self.labels.push(name.to_owned());
            *self.label_indexes.entry(name.to_owned()).or_insert(self.labels.len() as u32 - 1)
        })
    }

    #[inline]
    pub(super) fn function(&mut self, process: u32, address: u64) -> u32 {
        self.functions.get(&(process, address)).copied().unwrap_or_else(|| {
            let label = self.label(&format!("{address:#X}"));
            *self.functions.entry((process, address)).or_insert(label)
        })
    }

    #[inline]
    pub(super) fn cpu(&mut self, host: u32, number: u32) -> u32 {
        *self.cpu_indexes.entry((host, number)).or_insert_with(|| {
            self.cpus.push(Cpu { host, number, running: None });
            self.cpus.len() as u32 - 1
        })
    }

    #[inline]
    pub(super) fn thread(&mut self, identity: Identity) -> u32 {
        *self.thread_indexes.entry(identity).or_insert_with(|| {
            let of_cpu = |cpu: u32, what: &str| {
                let Cpu { host, number, .. } = self.cpus[cpu as usize];
                (host, None, format!("{what} on CPU {number}"))
            };
            let (host, pid, name) = match identity {
                Identity::Tid { host, .. } => (host, None, String::new()),
                Identity::Goroutine { host, pid, address } => {
                    (host, pid, format!("goroutine {address:#x}"))
                }
                Identity::Idle(cpu) => of_cpu(cpu, "idle"),
                Identity::Unknown(cpu) => of_cpu(cpu, "unknown thread"),
                Identity::Unnamed(trace) => self.traces[trace as usize].clone(),
            };
            self.threads.push(Thread { identity, host, pid, name });
            self.threads.len() as u32 - 1
        })
    }

    /// It only ever grows.
    pub fn size(&self) -> usize {
        self.threads.len() + self.cpus.len() + self.labels.len() + self.functions.len()
    }

    #[inline]
    pub fn tid(&self, thread: u32) -> Option<u32> {
        self.threads[thread as usize].tid()
    }
}
