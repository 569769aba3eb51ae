//! The sink itself.

use std::path::PathBuf;
use std::time::Duration;

use ichno_ctf::model::Version;

use super::classes;
use super::fields::Form;
use super::folder::Folder;
use super::hits::{self, HitClasses, PlainClass};
use super::kernel::KernelWriter;
use super::kernel_schema;
use super::output::{Output, Packets};
use super::schema::{self, Context};
use super::select::{Filter, Pair, Part, Selector};
use super::streams::{Encoded, Streams};
use crate::{Catalog, Content, Error, Event, Hit, KernelItem, Loss, Needs, Sink, Start, Track};

/// How often events reach the disk, if they fill no packet sooner.
const FLUSH: Duration = Duration::from_millis(250);
const LIVE_FLUSH: Duration = Duration::from_millis(50);
const LIVE_BYTES: usize = 1 << 20;
/// The metadata of the kernel's events and stacks needs room too.
const SMALLEST_WITH_KERNEL: u64 = 2 << 20;

pub type OnPackets = Box<dyn FnMut(&Packets)>;

pub struct Settings {
    pub folder: PathBuf,
    /// The oldest events are deleted to keep the trace within this.
    pub max_bytes: Option<u64>,
    pub version: Version,
    pub contexts: Vec<Context>,
    /// The folder then holds two traces, `ust` and `kernel`, which share `max_bytes` equally.
    pub has_kernel: bool,
    pub filter: Option<Box<dyn Filter>>,
    /// It is given each packet soon after that is written.
    pub on_packets: Option<OnPackets>,
}

impl Settings {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            max_bytes: None,
            version: Version::Ctf1,
            contexts: Vec::new(),
            has_kernel: false,
            filter: None,
            on_packets: None,
        }
    }
}

/// What became of the events that reached the writer.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub kept: u64,
    /// Deleted to keep the trace within its size.
    pub rotated: u64,
    /// Lost, because a trace has at most 65,536 event classes.
    pub without_class: u64,
    /// The filter did not want them.
    pub left_out: u64,
    pub cut_strings: u64,
    /// What is wrong with the filter.
    pub complaint: Option<String>,
}

pub struct Writer {
    streams: Streams,
    /// With the folder that holds both traces.
    kernel: Option<(KernelWriter, Folder)>,
    selector: Option<Selector>,
    /// By the ring's class: not seen yet, or past the limit, or its id in the trace.
    tracepoints: Vec<Option<Option<u16>>>,
    hits: HitClasses,
    needs_cpu: bool,
    on_packets: Option<OnPackets>,
    flushed_at: u64,
    without_class: u64,
    payload: Vec<u8>,
}

impl Writer {
    pub fn create(settings: Settings) -> Result<Self, Error> {
        // Past `ulimit -f`, a write is then an error and not the end of ichno.
        crate::target::signals::catch();
        let Settings { folder, max_bytes, version, contexts, has_kernel, filter, on_packets } =
            settings;
        let mut trace = schema::trace_class(version, &contexts);
        let is_live = on_packets.is_some();
        let (output, kernel) = if has_kernel {
            if max_bytes.is_some_and(|bytes| bytes < SMALLEST_WITH_KERNEL) {
                return Err(Error::TraceTooSmall { smallest: SMALLEST_WITH_KERNEL });
            }
            let parent = Folder::claim(&folder)?;
            let create = |name, trace| {
                Output::create(&folder.join(name), max_bytes.map(|bytes| bytes / 2), trace, is_live)
            };
            let kernel = create("kernel", kernel_schema::trace_class(&mut trace));
            parent.drop_index();
            let kernel = KernelWriter::new(kernel?);
            (create("ust", trace)?, Some((kernel, parent)))
        } else {
            (Output::create(&folder, max_bytes, trace, is_live)?, None)
        };
        let mut hits = HitClasses::default();
        hits.is_filtered = filter.is_some();
        Ok(Self {
            needs_cpu: contexts.contains(&Context::CpuId)
                || filter.as_ref().is_some_and(|filter| filter.uses_cpu()),
            streams: Streams::new(output, contexts),
            kernel,
            selector: filter.map(Selector::new),
            tracepoints: Vec::new(),
            hits,
            on_packets,
            flushed_at: 0,
            without_class: 0,
            payload: Vec::new(),
        })
    }

    fn outputs(&self) -> impl Iterator<Item = &Output> {
        std::iter::once(&self.streams.output)
            .chain(self.kernel.iter().map(|(kernel, _)| &kernel.output))
    }

    fn outputs_mut(&mut self) -> impl Iterator<Item = &mut Output> {
        std::iter::once(&mut self.streams.output)
            .chain(self.kernel.iter_mut().map(|(kernel, _)| &mut kernel.output))
    }

    fn has_failed(&self) -> bool {
        self.streams.has_failed || self.kernel.as_ref().is_some_and(|(kernel, _)| kernel.has_failed)
    }

    pub fn written(&self) -> Written {
        Written {
            kept: self.outputs().map(|output| output.kept).sum(),
            rotated: self.outputs().map(|output| output.rotated).sum(),
            without_class: self.without_class,
            left_out: self.selector.as_ref().map_or(0, |selector| selector.left_out),
            cut_strings: self.hits.cut_strings,
            complaint: self.selector.as_ref().and_then(|selector| selector.filter.complaint()),
        }
    }

    #[cold]
    fn learn_tracepoint(&mut self, catalog: &Catalog, class: u16) -> Option<u16> {
        let output = &mut self.streams.output;
        let id = classes::add(&mut output.trace, catalog.description(class));
        output.is_metadata_stale = true;
        self.tracepoints.resize(self.tracepoints.len().max(usize::from(class) + 1), None);
        self.tracepoints[usize::from(class)] = Some(id);
        id
    }

    #[inline(always)]
    fn tracepoint(
        &mut self,
        catalog: &Catalog,
        track: &Track,
        event: &Event<'_>,
        class: u16,
        payload: &[u8],
    ) {
        let id = match self.tracepoints.get(usize::from(class)) {
            Some(Some(id)) => *id,
            _ => self.learn_tracepoint(catalog, class),
        };
        let Some(class) = id else { return self.lose_one(track) };
        let encoded = Encoded { class, time: event.time, cpu: event.cpu, payload };
        match &mut self.selector {
            None => self.streams.push(track, encoded),
            Some(selector) => selector.push(&mut self.streams, track, encoded, None),
        }
    }

    #[inline(always)]
    fn hit(
        &mut self,
        catalog: &Catalog,
        track: &Track,
        &Event { time, cpu, .. }: &Event<'_>,
        hit: Hit<'_>,
    ) {
        if !hit.is_tail_call
            && let Some(&PlainClass { function, id, .. }) = self.hits.plain(hit.site)
        {
            let payload = &hits::start(function, hit.frame);
            self.streams.push(track, Encoded { class: id, time, cpu, payload });
        } else {
            // The copy is made only here, so that the usual hit stays in registers.
            self.other_hit(catalog, track, (time, cpu), &Hit { ..hit });
        }
    }

    #[inline(never)]
    fn other_hit(
        &mut self,
        catalog: &Catalog,
        track: &Track,
        (time, cpu): (u64, u32),
        hit: &Hit<'_>,
    ) {
        let Some(class) = self.hits.class(catalog, hit, &mut self.streams.output) else {
            return self.lose_one(track);
        };
        if !self.hits.encode(catalog, class, hit, &mut self.payload) {
            return;
        }
        let encoded = Encoded { class: class.id, time, cpu, payload: &self.payload };
        let Some(selector) = &mut self.selector else { return self.streams.push(track, encoded) };
        let pair = Pair::Call { frame: hit.frame, goroutine: hit.goroutine };
        let part = match class.form {
            Form::Call => Some(Part::Begin(pair)),
            Form::Return | Form::TailCall => Some(Part::End(pair)),
            Form::Unwind => Some(Part::Unwind),
            Form::Statement | Form::Mark => None,
        };
        selector.push(&mut self.streams, track, encoded, part);
    }

    #[cold]
    fn lose_one(&mut self, track: &Track) {
        self.without_class += 1;
        self.streams.lose(track, Loss { events: 1, chunks: 0 });
    }

    fn flush(&mut self, catalog: &Catalog, is_final: bool) -> Result<(), Error> {
        self.hits.update(catalog, &mut self.streams.output, is_final);
        self.streams.flush_all();
        self.streams.failure.take().map_or(Ok(()), Err)?;
        self.streams.output.write_metadata()?;
        if let Some((kernel, _)) = &mut self.kernel {
            kernel.flush()?;
        }
        if let Some(mut on_packets) = self.on_packets.take() {
            for output in self.outputs_mut() {
                output.show(&mut on_packets);
            }
            self.on_packets = Some(on_packets);
        }
        Ok(())
    }
}

impl Sink for Writer {
    fn needs(&self) -> Needs {
        Needs {
            settled_time: self.on_packets.is_some(),
            cpu: self.needs_cpu,
            names: true,
            whole_calls: true,
            ..Needs::default()
        }
    }

    fn start(&mut self, start: Start) {
        self.flushed_at = start.time;
        if let Some(selector) = &mut self.selector {
            selector.epoch_ns = start.epoch_ns;
        }
    }

    #[inline(always)]
    fn event(&mut self, catalog: &Catalog, track: &Track, event: &Event<'_>) {
        match &event.content {
            Content::Tracepoint { class, payload } => {
                self.tracepoint(catalog, track, event, *class, payload)
            }
            Content::Hit(hit) => self.hit(catalog, track, event, *hit),
        }
    }

    #[inline]
    fn kernel(&mut self, item: KernelItem<'_>) {
        if let Some((kernel, _)) = &mut self.kernel {
            kernel.write(item);
        }
    }

    fn rename(&mut self, track: &Track) {
        self.streams.rename(track);
    }

    fn loss(&mut self, track: &Track, loss: Loss, _: u64) {
        self.streams.lose(track, loss);
        if let Some(selector) = &mut self.selector {
            selector.forget(&track.thread, false);
        }
    }

    fn unprobed(&mut self, pid: u32, begin: u64, end: u64) {
        self.streams.add_window(pid, begin, end);
    }

    fn close(&mut self, track: &Track, time: u64) {
        self.streams.close(track, time);
        if let Some(selector) = &mut self.selector {
            selector.forget(&track.thread, true);
        }
    }

    fn advance(&mut self, catalog: &Catalog, time: u64, is_urgent: bool) -> Result<(), Error> {
        let live = self.streams.output.live.as_ref();
        let is_full =
            live.is_some_and(|live| live.files.values().map(Vec::len).sum::<usize>() > LIVE_BYTES);
        let interval = if live.is_some() { LIVE_FLUSH } else { FLUSH };
        let is_due = u128::from(time.saturating_sub(self.flushed_at)) > interval.as_nanos();
        if is_urgent || is_full || is_due || self.has_failed() {
            self.flushed_at = time;
            self.flush(catalog, false)?;
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        false
    }

    fn finish(&mut self, catalog: &Catalog, time: u64, is_whole: bool) -> Result<(), Error> {
        self.streams.leave_all(time);
        let flushed = if self.has_failed() { Ok(()) } else { self.flush(catalog, true) };
        let is_sound = flushed.is_ok() && !self.has_failed();
        let closed: Vec<_> = self.outputs_mut().map(|output| output.close(is_sound)).collect();
        flushed?;
        closed.into_iter().collect::<Result<(), _>>()?;
        if is_whole && is_sound {
            self.outputs_mut().try_for_each(Output::mark_finished)?;
        }
        Ok(())
    }

    fn abandon(&mut self) {
        for output in self.outputs() {
            output.folder.abandon();
        }
        if let Some((_, parent)) = &self.kernel {
            parent.abandon();
        }
    }
}
