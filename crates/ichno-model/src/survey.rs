//! What is known of the open traces before the model sees an event.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ichno_ctf::model::Scope;
use ichno_stream::{Decoders, Item, Notes, Producer, Reader, Trace};

use crate::circumstances::number;
use crate::entities::Entities;
use crate::error::Error;
use crate::losses::{StreamFacts, Topic};
use crate::meaning::{Meaning, Naming, Role};
use crate::pairing::Pairing;
use crate::producers::Producers;
use crate::record::UNKNOWN_THREAD;
use crate::ros2::{Callback, Graph};
use crate::step::SliceKind;
use crate::{addresses, producers, runs};

/// What the model must know of one trace.
#[derive(Clone, Debug)]
pub(crate) struct TraceFacts {
    /// Its events without a thread's id can be those of several threads.
    pub has_several_threads: bool,
    pub has_syscalls: bool,
    pub has_nameless_syscall_exits: bool,
    pub has_old_task_states: bool,
    /// It has the switches of some threads only.
    pub is_of_target_alone: bool,
    /// Where LTTng gave a process buffers of its own.
    pub pid: Option<u32>,
    pub process_name: Option<String>,
}

#[derive(Clone)]
pub struct Survey {
    reader: Reader,
    /// By class number.
    pub meanings: Vec<Meaning>,
    pub entities: Arc<Entities>,
    pub(crate) traces: Vec<TraceFacts>,
    /// By stream. Times are on one clock where these numbers are equal.
    pub(crate) clocks: Vec<u32>,
    /// By run and CPU number: the thread that the first switch ends, and that switch's stream.
    pub(crate) first_switches: HashMap<(u32, u32), (u32, u32)>,
    /// With the label of each callback.
    pub(crate) ros2: Option<Arc<(Graph, Vec<u32>)>>,
    pub(crate) pairs_across_threads: bool,
    pub(crate) pairs_fan_out: bool,
    /// The events that tell causes are read too.
    pub(crate) reads_causes: bool,
    pub(crate) pairs_syscalls: bool,
}

impl Survey {
    pub fn new(reader: &Reader) -> Result<Self, Error> {
        Self::after(reader, None)
    }

    /// For a round of a growing trace, `earlier` has what the rounds before it have met.
    pub(crate) fn after(
        reader: &Reader,
        earlier: Option<(Entities, &Self)>,
    ) -> Result<Self, Error> {
        let catalog = reader.catalog();
        if let Some(stream) = catalog.streams.iter().find(|stream| reader.scale(stream).is_none()) {
            return Err(Error::NoClock(stream.path().to_owned()));
        }
        let (entities, earlier) = earlier.unzip();
        let mut entities = entities.unwrap_or_else(|| Entities::new(Vec::new()));
        entities.runs =
            if reader.is_growing() { runs::by_host(reader) } else { runs::find(reader) };
        let mut run_of = vec![0; catalog.traces.len()];
        for (run, number) in entities.runs.iter().zip(0..) {
            for &trace in &run.traces {
                run_of[trace] = number;
            }
        }
        let mut stream_counts = vec![0; catalog.traces.len()];
        for stream in &catalog.streams {
            stream_counts[stream.trace.number] += 1;
        }
        let mut meanings = Vec::new();
        let mut traces = Vec::new();
        let producers = Producers::new(reader)?;
        for trace in &catalog.traces {
            let own = producers.meanings(trace, run_of[trace.number], &mut entities);
            traces.push(TraceFacts::new(trace, &own, stream_counts[trace.number]));
            meanings.extend(own);
        }
        let mut survey = Self {
            reader: reader.clone(),
            meanings,
            entities: Arc::new(entities),
            traces,
            clocks: clocks(reader),
            first_switches: HashMap::default(),
            ros2: None,
            pairs_across_threads: false,
            pairs_fan_out: false,
            reads_causes: false,
            pairs_syscalls: true,
        };
        let meanings = earlier.iter().flat_map(|earlier| &earlier.meanings);
        survey.find_first_switches(
            meanings.filter(|meaning| meaning.has_switches).map(Meaning::trace).collect(),
        );
        Ok(survey)
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// A CPU's first switch tells who ran before it. A trace may also declare switches and hold
    /// none, and then tells nothing of threads. Those in `switching` are known to hold some.
    fn find_first_switches(&mut self, mut switching: HashSet<usize>) {
        let Self { reader, meanings, first_switches, .. } = self;
        let has_cpu = |meaning: &Meaning| meaning.cpu.is_some() || meaning.is_of_rtos;
        let departing = |meaning: &Meaning| match (&meaning.role, &meaning.task) {
            (Role::Switch { from, .. }, _) => from.tid,
            (_, task) => task.as_ref()?.departing(),
        };
        let is_switch = |class: usize| {
            let meaning = &meanings[class];
            (meaning.is_switch() || departing(meaning).is_some()) && has_cpu(meaning)
        };
        let holders = stream_classes(reader, is_switch);
        let switches = reader.unselected().0.narrowed(is_switch);
        let mut decoders = Decoders::default();
        let streams = reader.catalog().streams.iter();
        for stream in
            streams.filter(|stream| holders.contains(&(stream.trace.number, stream.class)))
        {
            for batch in switches.read_on(stream).filter(|batch| !batch.events.is_empty()) {
                switching.insert(stream.trace.number);
                let mut is_of_one_cpu = true;
                decoders.each(
                    &batch,
                    |_| Scope::Payload,
                    |event| {
                        let meaning @ Meaning { cpu, run, .. } = &meanings[event.class_number()];
                        is_of_one_cpu &=
                            cpu.is_none_or(|place| place.scope() == Scope::PacketContext);
                        let cpu = number(event, *cpu).unwrap_or(0) as u32;
                        let tid = number(event, departing(meaning))
                            .map_or(UNKNOWN_THREAD, |tid| tid as u32);
                        first_switches.entry((*run, cpu)).or_insert((tid, stream.rank as u32));
                    },
                );
                if is_of_one_cpu {
                    break;
                }
            }
        }
        for meaning in meanings {
            meaning.has_switches = has_cpu(meaning) && switching.contains(&meaning.trace());
        }
    }

    /// Has the model pair these events too.
    pub fn pair(&mut self, pairing: &Pairing) -> Result<(), Error> {
        for (meaning, ends) in self.meanings.iter_mut().zip(pairing.ends(&self.reader)?) {
            meaning.pair_ends = ends;
        }
        self.pairs_across_threads = pairing.across_threads;
        self.pairs_fan_out = pairing.fan_out;
        Ok(())
    }

    pub fn has_pairs(&self) -> bool {
        self.meanings.iter().any(Meaning::is_pair_end)
    }

    /// Has the model read what the timelines of causes need, whatever an observer wants.
    pub fn read_causes(&mut self) {
        self.reads_causes = true;
    }

    /// System calls are read for causes, and always in a real-time operating system's trace.
    /// This keeps them from becoming slices.
    pub fn leave_syscalls_unpaired(&mut self) {
        self.pairs_syscalls = false;
    }

    /// What ROS 2's start-up events say, after [`name_functions`](Self::name_functions).
    pub fn ros2_graph(&self) -> Option<&Graph> {
        self.ros2.as_deref().map(|(graph, _)| graph)
    }

    /// Its callbacks, each with the label of its spans.
    pub fn ros2_callbacks(&self) -> impl Iterator<Item = (&Callback, u32)> {
        let all = self.ros2.iter();
        all.flat_map(|ros2| ros2.0.callbacks.iter().zip(ros2.1.iter().copied()))
    }

    /// Gives addresses their names. This reads the trace once if there are any `binaries`, and once
    /// for ROS 2's callbacks.
    pub fn name_functions(&mut self, binaries: &[PathBuf], notes: Notes<'_>) -> Result<(), Error> {
        let names = addresses::name(&self.reader, &self.meanings, binaries, notes)?;
        let entities = Arc::make_mut(&mut self.entities);
        for (place, name) in names {
            let label = entities.label(&name);
            entities.functions.insert(place, label);
        }
        self.ros2 = Graph::read(&self.reader, &self.meanings).map(|graph| {
            let labels = graph.callbacks.iter().map(|own| entities.label(&own.label())).collect();
            (graph, labels).into()
        });
        Ok(())
    }

    /// The labels that [`name_functions`](Self::name_functions) has given.
    pub fn named_functions(&self) -> BTreeSet<u32> {
        self.entities.functions.values().copied().collect()
    }

    /// A warning, if the events of the classes that `is_used` accepts do not all name their thread.
    pub fn unnamed_threads(&self, is_used: impl Fn(usize) -> bool) -> Option<Item> {
        let mut used = self.meanings.iter().enumerate().filter(|(class, _)| is_used(*class));
        let (_, meaning) = used.find(|(_, meaning)| !meaning.names_thread())?;
        let outcome = if self.traces[meaning.trace()].has_several_threads {
            "intervals of one kind that overlap are set aside, and the rest are taken as one thread's"
        } else {
            "all events are taken as one thread's"
        };
        let hint = producers::thread_hint(self.reader.catalog().traces[meaning.trace()].producer);
        Some(Item::warning(format!("the trace does not name threads, so {outcome}\n  {hint}")))
    }

    /// A warning, if results would pool runs that have nothing to do with each other.
    pub fn separate_runs(&self) -> Option<Item> {
        let traces = &self.reader.catalog().traces;
        let [first, other] =
            runs::separate(&self.entities.runs)?.map(|run| traces[run.traces[0]].path.display());
        Some(Item::warning(format!(
            "{first} and {other} are separate runs, whose results are pooled\n  \
             open one at a time, or group with `latency --by trace`"
        )))
    }

    /// Whether the classes that `is_used` accepts are stamped by more than one clock.
    pub fn has_several_clocks(&self, is_used: impl Fn(usize) -> bool) -> bool {
        let holders = stream_classes(&self.reader, is_used);
        let streams = self.reader.catalog().streams.iter();
        let used = streams.filter(|stream| holders.contains(&(stream.trace.number, stream.class)));
        used.map(|stream| self.clocks[stream.rank]).collect::<HashSet<_>>().len() > 1
    }

    /// By stream: the topics that its losses matter to. `is_own` accepts the classes of the last.
    pub(crate) fn stream_facts(&self, is_own: &dyn Fn(usize) -> bool) -> Vec<StreamFacts> {
        let holders = Topic::ALL.map(|topic| {
            let is_about = |class: usize| {
                let meaning = &self.meanings[class];
                let kind = meaning.call_kind();
                match topic {
                    Topic::Calls => kind.is_some_and(|kind| kind != SliceKind::Syscall),
                    Topic::Syscalls => kind == Some(SliceKind::Syscall),
                    Topic::Pairs => meaning.is_pair_end(),
                    Topic::Scheduling => meaning.is_switch() || meaning.is_wake(),
                    Topic::Own => is_own(class),
                }
            };
            // Where only the switches tell an event's thread, a lost one gives it to another.
            let all = self.meanings.iter().enumerate();
            let switched: HashSet<_> = all
                .filter(|(class, meaning)| meaning.who.tid.is_none() && is_about(*class))
                .map(|(_, meaning)| meaning.trace)
                .collect();
            stream_classes(&self.reader, |class| {
                let meaning = &self.meanings[class];
                is_about(class) || (meaning.is_switch() && switched.contains(&meaning.trace))
            })
        });
        let streams = self.reader.catalog().streams.iter();
        let facts = streams.map(|stream| StreamFacts {
            run: self.meanings.get(stream.trace.first_class).map_or(0, |meaning| meaning.run),
            pid: self.traces[stream.trace.number].pid,
            matters: holders
                .each_ref()
                .map(|all| all.contains(&(stream.trace.number, stream.class))),
        });
        facts.collect()
    }
}

impl TraceFacts {
    fn new(trace: &Trace, meanings: &[Meaning], streams: usize) -> Self {
        let class = trace.class();
        let is_nameless_exit = |meaning: &Meaning| {
            matches!(
                meaning.role,
                Role::Call { kind: SliceKind::Syscall, naming: Naming::Innermost, .. }
            )
        };
        // One stream from bare metal is one thread of execution, as far as anyone can tell.
        let is_bare = matches!(trace.producer, Producer::Barectf | Producer::Other)
            && class.environment_text("domain").is_none();
        Self {
            has_several_threads: !is_bare || streams > 1,
            has_syscalls: meanings
                .iter()
                .any(|meaning| meaning.call_kind() == Some(SliceKind::Syscall)),
            has_nameless_syscall_exits: meanings.iter().any(is_nameless_exit),
            is_of_target_alone: meanings.iter().any(Meaning::is_of_target_alone),
            has_old_task_states: producers::has_old_task_states(trace),
            pid: meanings.first().and_then(|meaning| meaning.trace_pid),
            process_name: class.environment_text("procname").map(str::to_owned),
        }
    }
}

/// The traces and stream classes that can hold the event classes that `is_used` accepts.
fn stream_classes(reader: &Reader, is_used: impl Fn(usize) -> bool) -> HashSet<(usize, usize)> {
    let used = reader.catalog().classes().enumerate().filter(|(number, _)| is_used(*number));
    used.map(|(_, (trace, class))| (trace.number, class.stream)).collect()
}

/// On one host, all clocks that count from the epoch are taken to agree.
fn clocks(reader: &Reader) -> Vec<u32> {
    let mut numbers = HashMap::default();
    let mut clocks = Vec::new();
    for stream in &reader.catalog().streams {
        let clock = stream.trace.class().clock(stream.class).filter(|clock| !clock.unix_epoch);
        let next = numbers.len() as u32;
        clocks.push(
            *numbers.entry((stream.trace.host, clock.map(|clock| &clock.id))).or_insert(next),
        );
    }
    clocks
}
