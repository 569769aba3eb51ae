//! Writes the kernel's trace, with a stream of events and one of stacks for each CPU.

use ichno_bpf::events::Description;
use ichno_capture::Thread;
use ichno_ctf::model::EnvironmentValue;
use ichno_ring::sys::monotonic_ns;

use super::kernel_schema::{self, EVENTS, FUNCTION, SAMPLE, STACK_OF_EVENT, STACKS};
use super::output::Output;
use super::select::{Candidate, Filter};
use super::stream::Stream;
use crate::{Channel, Error, KernelItem, Loss, Origin, StackReason};

/// The stream of the events that are missing on no known CPU. Those of the CPUs follow it.
const MISSES: usize = 0;

pub(super) struct KernelWriter {
    pub output: Output,
    /// After this, nothing more is written.
    failure: Option<Error>,
    pub has_failed: bool,
    start: u64,
    streams: Vec<Stream>,
    /// By the sources' classes.
    ids: Vec<Option<u16>>,
    /// By id.
    descriptions: Vec<Description>,
    /// What earlier sources have taken of the labels' numbers.
    first_label: u32,
    filter: Option<Box<dyn Filter>>,
    /// The ids below this are known to the filter.
    filtered_classes: usize,
    pub left_out: u64,
    /// By number.
    labels: Vec<String>,
    has_new_labels: bool,
    bytes: Vec<u8>,
}

impl KernelWriter {
    pub fn new(output: Output) -> Self {
        let start = monotonic_ns();
        let mut misses = Stream::of_cpu(0, EVENTS, start);
        misses.is_for_windows = true;
        Self {
            output,
            failure: None,
            has_failed: false,
            start,
            streams: vec![misses],
            ids: Vec::new(),
            descriptions: Vec::new(),
            first_label: 0,
            filter: None,
            filtered_classes: 0,
            left_out: 0,
            labels: Vec::new(),
            has_new_labels: false,
            bytes: Vec::new(),
        }
    }

    #[inline]
    fn number(&mut self, class: u32, cpu: u32) -> usize {
        let number = 1 + (2 * cpu + class) as usize;
        while self.streams.len() <= number {
            let index = self.streams.len() as u32 - 1;
            self.streams.push(Stream::of_cpu(index / 2, index % 2, self.start));
        }
        number
    }

    #[inline]
    fn id(&mut self, class: usize, description: &Description) -> u16 {
        if let Some(&Some(id)) = self.ids.get(class) {
            return id;
        }
        self.learn(class, description)
    }

    #[cold]
    fn learn(&mut self, class: usize, description: &Description) -> u16 {
        let id =
            self.descriptions.iter().position(|known| known == description).unwrap_or_else(|| {
                let id = self.descriptions.len();
                self.output.trace.events.push(kernel_schema::event_class(
                    id as u16,
                    EVENTS,
                    description,
                ));
                self.output.is_metadata_stale = true;
                self.descriptions.push(description.clone());
                id
            });
        self.ids.resize(self.ids.len().max(class + 1), None);
        self.ids[class] = Some(id as u16);
        id as u16
    }

    #[inline]
    pub fn write(&mut self, item: KernelItem<'_>) {
        match item {
            KernelItem::Setting(key, value) => {
                self.output
                    .trace
                    .environment
                    .insert(key.to_owned(), EnvironmentValue::Integer(value));
                self.has_new_labels = true;
            }
            KernelItem::Class { class, description } => _ = self.id(class, description),
            KernelItem::Event { origin, class, description, fields } => {
                let id = self.id(class, description);
                if self.filter.is_none() || self.is_wanted(id, origin, fields) {
                    self.push(EVENTS, id, origin, fields);
                }
            }
            KernelItem::NewSources => {
                self.ids.clear();
                self.first_label = self.labels.len() as u32;
            }
            KernelItem::Function { number, label } => {
                let number = self.first_label + number;
                self.labels.resize(self.labels.len().max(number as usize + 1), String::new());
                self.labels[number as usize] = label.to_owned();
                self.has_new_labels = true;
            }
            KernelItem::Stack { origin, reason, functions } => {
                self.stack(origin, reason, functions)
            }
            KernelItem::Loss { channel, cpu, count, time } => {
                self.has_new_labels |= channel == Channel::Stacks && self.labels.is_empty();
                let number =
                    self.number(if channel == Channel::Stacks { STACKS } else { EVENTS }, cpu);
                self.streams[number].lose(Loss { events: count, chunks: 0 });
                self.streams[number].leave(time);
            }
            KernelItem::Misses { count, begin, end } => {
                let stream = &mut self.streams[MISSES];
                stream.time = stream.time.max(begin);
                stream.lose(Loss { events: count, chunks: 0 });
                stream.leave(end);
            }
        }
    }

    pub fn set_filter(&mut self, filter: Option<Box<dyn Filter>>) {
        self.filter = filter;
        self.filtered_classes = 0;
    }

    fn is_wanted(
        &mut self,
        id: u16,
        Origin { time, cpu, tid, pid }: Origin,
        fields: &[u8],
    ) -> bool {
        let Some(filter) = &mut self.filter else { return true };
        for (number, Description { name, context, payload }) in
            self.descriptions.iter().enumerate().skip(self.filtered_classes)
        {
            let joined = Description {
                name: name.clone(),
                context: Vec::new(),
                payload: [&context[..], payload].concat(),
            };
            filter.add_class(number, &kernel_schema::event_class(number as u16, EVENTS, &joined));
        }
        self.filtered_classes = self.descriptions.len();
        let time_ns = (self.output.trace.clocks[0].offset_ns() + i128::from(time)) as i64;
        let thread = &Thread { pid, tid, ..Thread::default() };
        let is_wanted = filter
            .test(id.into(), &Candidate { payload: fields, time_ns, thread, cpu })
            == Some(true);
        self.left_out += u64::from(!is_wanted);
        is_wanted
    }

    fn stack(&mut self, origin: Origin, reason: &StackReason, functions: &[u32]) {
        self.has_new_labels |= self.labels.is_empty();
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        bytes.extend((functions.len() as u16).to_le_bytes());
        for function in &functions[..usize::from(functions.len() as u16)] {
            bytes.extend_from_slice(
                &(self.first_label + function).to_le_bytes()[..FUNCTION.bytes.into()],
            );
        }
        let id = match reason {
            StackReason::Sample { period_ns } => {
                bytes.extend((*period_ns as u32).to_le_bytes());
                SAMPLE
            }
            StackReason::Event(name) => {
                bytes.extend(name.as_bytes().iter().chain(&[0]));
                STACK_OF_EVENT
            }
        };
        self.push(STACKS, id, origin, &bytes);
        self.bytes = bytes;
    }

    #[inline]
    fn push(&mut self, class: u32, id: u16, Origin { time, cpu, tid, pid }: Origin, fields: &[u8]) {
        let number = self.number(class, cpu);
        let stream = &mut self.streams[number];
        stream.push(id, time, cpu, [tid, pid].map(u32::to_le_bytes).as_flattened());
        stream.batch.events.extend_from_slice(fields);
        if stream.pending() >= self.output.packet_bytes {
            self.flush_stream(number);
        }
    }

    fn update_labels(&mut self) {
        if std::mem::take(&mut self.has_new_labels) {
            kernel_schema::describe_stacks(&mut self.output.trace, &self.labels);
            self.output.is_metadata_stale = true;
        }
    }

    #[cold]
    fn flush_stream(&mut self, number: usize) {
        if number != MISSES && (number as u32 - 1) % 2 == STACKS {
            self.update_labels();
        }
        let stream = &mut self.streams[number];
        if !self.has_failed {
            self.failure = self.output.flush(number, stream).err();
            self.has_failed = self.failure.is_some();
        }
        if self.has_failed {
            stream.discard();
        }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.update_labels();
        for number in 0..self.streams.len() {
            self.flush_stream(number);
        }
        self.failure.take().map_or(Ok(()), Err)?;
        self.output.write_metadata()
    }
}
