//! The sink itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ichno_capture::Thread;
use ichno_ctf::model::TraceClass;
use wildmatch::WildMatch;

use super::chunks::{self, KERNEL, PROGRAMS};
use super::classes;
use super::fields::Form;
use super::folder::Folder;
use super::hits::{self, HitClasses, PlainClass};
use super::kernel::KernelWriter;
use super::kernel_schema;
use super::output::{Output, Storage};
use super::presence::Presence;
use super::schema::{self, Context};
use super::select::{Filter, Pair, Part, Selector};
use super::settings::{OnPackets, Settings, Written};
use super::snapshots::Snapshots;
use super::streams::{Encoded, Streams};
use crate::rings::Burst;
use crate::{Catalog, Content, Error, Event, Hit, KernelItem, Loss, Needs, Sink, Start, Track};

/// How often events reach the disk, if they fill no packet sooner.
const FLUSH: Duration = Duration::from_millis(250);
const LIVE_FLUSH: Duration = Duration::from_millis(50);
const FOLLOWED_FLUSH: Duration = Duration::from_millis(15);
/// How often the writer looks whether somebody follows its trace.
const LOOK: Duration = Duration::from_millis(50);
const LIVE_BYTES: usize = 1 << 20;
/// The metadata of the kernel's events and stacks needs room too.
const SMALLEST_WITH_KERNEL: u64 = 2 << 20;

/// What becomes of the events of one of the ring's classes.
#[derive(Clone, Copy)]
enum Treatment {
    NotSeen,
    /// With its id in the trace.
    Written(u16),
    Retained(u16),
    /// The trace can have no more classes.
    Lost,
}

pub struct Writer {
    folder: PathBuf,
    /// It holds both traces, and was made for them.
    parent: Option<Folder>,
    streams: Streams,
    kernel: Option<KernelWriter>,
    /// What makes the kernel's trace, until that is needed.
    kernel_to_come: Option<(Storage, TraceClass)>,
    selector: Option<Selector>,
    /// By the ring's class.
    tracepoints: Vec<Treatment>,
    keep: Vec<WildMatch>,
    hits: HitClasses,
    needs_cpu: bool,
    holds_programs: bool,
    on_packets: Option<OnPackets>,
    snapshots: Option<Snapshots>,
    presence: Option<Presence>,
    /// With the time at which that was seen.
    is_followed: (bool, u64),
    /// Of the last two rounds.
    times: [u64; 2],
    flushed_at: u64,
    chunk_start: jiff::Timestamp,
    without_class: u64,
    not_retained: u64,
    payload: Vec<u8>,
}

impl Writer {
    pub fn create(settings: Settings) -> Result<Self, Error> {
        // Past `ulimit -f`, a write is then an error and not the end of ichno.
        crate::target::signals::catch();
        let Settings {
            folder,
            max_bytes,
            version,
            layout,
            has_kernel,
            session_path,
            flight,
            keep,
            filter,
            on_packets,
        } = settings;
        if has_kernel && max_bytes.is_some_and(|bytes| bytes < SMALLEST_WITH_KERNEL) {
            return Err(Error::TraceTooSmall { smallest: SMALLEST_WITH_KERNEL });
        }
        let storage = Storage {
            max_bytes: max_bytes.map(|bytes| if has_kernel { bytes / 2 } else { bytes }),
            held_bytes: flight.as_ref().map(|flight| flight.bytes),
            is_only_copied: flight.is_some() && session_path.is_some(),
            is_live: on_packets.is_some()
                || flight.as_ref().is_some_and(|flight| flight.triggers.is_some()),
        };
        let holds_programs = flight.as_ref().is_some_and(|flight| flight.holds_programs);
        let own_storage =
            Storage { held_bytes: storage.held_bytes.filter(|_| holds_programs), ..storage };
        let mut trace = schema::trace_class(version, &layout);
        let may_have_kernel = has_kernel || session_path.is_some();
        let kernel_to_come =
            may_have_kernel.then(|| (storage, kernel_schema::trace_class(&mut trace)));
        let parent =
            (has_kernel && session_path.is_none()).then(|| Folder::claim(&folder)).transpose()?;
        let own_folder = match &session_path {
            Some(path) => {
                std::fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
                chunks::archive_earlier(&folder)?;
                folder.join(path)
            }
            None if has_kernel => folder.join(PROGRAMS),
            None => folder.clone(),
        };
        let output = Output::create(&own_folder, own_storage, trace);
        if let Some(parent) = &parent {
            parent.drop_index();
        }
        let mut writer = Self {
            needs_cpu: layout.has_cpu_in_packets
                || layout.contexts.contains(&Context::CpuId)
                || filter.as_ref().is_some_and(|filter| filter.uses_cpu()),
            holds_programs,
            streams: Streams::new(output?, layout),
            presence: Some(Presence::new(&folder)),
            folder,
            parent,
            kernel: None,
            kernel_to_come,
            selector: None,
            tracepoints: Vec::new(),
            keep: keep.iter().map(|glob| WildMatch::new(glob)).collect(),
            hits: HitClasses::default(),
            on_packets,
            snapshots: flight.map(|flight| Snapshots::new(flight.triggers, session_path.is_some())),
            is_followed: (false, 0),
            times: [0; 2],
            flushed_at: 0,
            chunk_start: jiff::Timestamp::now(),
            without_class: 0,
            not_retained: 0,
            payload: Vec::new(),
        };
        writer.set_filter(filter);
        if has_kernel {
            writer.add_kernel(None)?;
        }
        Ok(writer)
    }

    /// It holds from the next event on.
    pub fn set_filter(&mut self, filter: Option<Box<dyn Filter>>) {
        if filter.is_some() {
            self.hits.begin_filtering();
        }
        let left_out = self.selector.as_ref().map_or(0, |selector| selector.left_out);
        self.selector = filter.map(Selector::new);
        if let Some(selector) = &mut self.selector {
            selector.epoch_ns = self.streams.output.trace.clocks[0].offset_ns() as i64;
            selector.left_out = left_out;
        }
    }

    /// Begins the kernel's trace, if there can be one and is none yet. Its events must pass `filter`.
    pub fn add_kernel(&mut self, filter: Option<Box<dyn Filter>>) -> Result<(), Error> {
        if let Some((storage, trace)) = self.kernel_to_come.take() {
            self.kernel =
                Some(KernelWriter::new(Output::create(&self.folder.join(KERNEL), storage, trace)?));
        }
        if let Some(kernel) = &mut self.kernel {
            kernel.set_filter(filter);
        }
        Ok(())
    }

    fn outputs(&self) -> impl Iterator<Item = &Output> {
        std::iter::once(&self.streams.output).chain(self.kernel.iter().map(|kernel| &kernel.output))
    }

    fn outputs_mut(&mut self) -> impl Iterator<Item = &mut Output> {
        std::iter::once(&mut self.streams.output)
            .chain(self.kernel.iter_mut().map(|kernel| &mut kernel.output))
    }

    /// Lends the snapshots, if this is a flight recorder, the folder and the traces in it.
    fn with_snapshots<T>(
        &mut self,
        work: impl FnOnce(&mut Snapshots, &Path, &mut [&mut Output]) -> T,
    ) -> Option<T> {
        let mut snapshots = self.snapshots.take()?;
        let folder = self.folder.clone();
        let result = work(&mut snapshots, &folder, &mut Vec::from_iter(self.outputs_mut()));
        self.snapshots = Some(snapshots);
        Some(result)
    }

    /// Writes what a named flight recorder holds into a new folder in `parent`, or else in its own. Returns
    /// that. Everything must have been flushed.
    pub fn snapshot(
        &mut self,
        parent: Option<&Path>,
        name: &str,
    ) -> Option<Result<PathBuf, Error>> {
        self.with_snapshots(|snapshots, folder, outputs| {
            snapshots.copy(folder, parent, name, 0, outputs)
        })
    }

    /// Forgets what a flight recorder holds.
    pub fn clear(&mut self) {
        for output in self.outputs_mut() {
            output.forget_before(u64::MAX);
        }
    }

    /// Finishes a named session's current traces, moves them among its archives, and begins new ones.
    /// Everything must have been flushed.
    pub fn rotate(&mut self) -> Result<Option<PathBuf>, Error> {
        for output in self.outputs_mut() {
            output.close(true)?;
            output.mark_finished()?;
        }
        let since = std::mem::replace(&mut self.chunk_start, jiff::Timestamp::now());
        let archive = chunks::archive(&self.folder, since)?;
        for output in self.outputs_mut() {
            output.begin_chunk()?;
        }
        Ok(archive)
    }

    fn has_failed(&self) -> bool {
        self.streams.has_failed || self.kernel.as_ref().is_some_and(|kernel| kernel.has_failed)
    }

    pub fn written(&self) -> Written {
        // Each such snapshot is a trace by itself, and what lies before it is missing from none.
        let copied = self.snapshots.as_ref().and_then(Snapshots::copied_events);
        let outputs = || self.outputs().filter(|_| copied.is_none());
        Written {
            kept: copied.unwrap_or_else(|| {
                outputs().map(|output| output.kept + output.retained.count).sum()
            }),
            rotated: self.outputs().map(|output| output.rotated).sum(),
            overwritten: outputs().map(|output| output.overwritten).sum(),
            without_class: self.without_class,
            left_out: self.selector.as_ref().map_or(0, |selector| selector.left_out)
                + self.kernel.as_ref().map_or(0, |kernel| kernel.left_out),
            not_retained: self.not_retained,
            cut_strings: self.hits.cut_strings,
            triggers: self.snapshots.as_ref().and_then(Snapshots::tally),
            complaint: self.selector.as_ref().and_then(|selector| selector.filter.complaint()),
        }
    }

    fn treatment(&mut self, catalog: &Catalog, class: u16) -> Treatment {
        let index = usize::from(class);
        self.tracepoints.resize(self.tracepoints.len().max(index + 1), Treatment::NotSeen);
        if let Treatment::NotSeen = self.tracepoints[index] {
            let description = catalog.description(class);
            let output = &mut self.streams.output;
            output.is_metadata_stale = true;
            self.tracepoints[index] = match classes::add(&mut output.trace, description) {
                Some(id) if self.keep.iter().any(|glob| glob.matches(&description.name)) => {
                    Treatment::Retained(id)
                }
                Some(id) => Treatment::Written(id),
                None => Treatment::Lost,
            };
        }
        self.tracepoints[index]
    }

    #[inline(always)]
    fn tracepoint(&mut self, catalog: &Catalog, track: &Track, event: Encoded<'_>) {
        let id = match self.tracepoints.get(usize::from(event.class)) {
            Some(&Treatment::Written(id)) => Some(id),
            _ => self.unusual_tracepoint(catalog, track, event),
        };
        let Some(class) = id else { return };
        let encoded = Encoded { class, ..event };
        match &mut self.selector {
            None => self.streams.push(track, encoded),
            Some(selector) => selector.push(&mut self.streams, track, encoded, None),
        }
    }

    /// Returns the event's id in the trace, if it is still to be written.
    #[cold]
    fn unusual_tracepoint(
        &mut self,
        catalog: &Catalog,
        track: &Track,
        event: Encoded<'_>,
    ) -> Option<u16> {
        match self.treatment(catalog, event.class) {
            Treatment::Written(id) => Some(id),
            Treatment::Retained(class) => {
                (!self.retain(track.thread, Encoded { class, ..event })).then_some(class)
            }
            Treatment::NotSeen | Treatment::Lost => {
                self.lose_one(track);
                None
            }
        }
    }

    fn retain(&mut self, thread: Thread, event: Encoded<'_>) -> bool {
        let has_room = self.streams.output.retained.push(thread, event);
        self.not_retained += u64::from(!has_room);
        has_room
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
        if let Some(kernel) = &mut self.kernel {
            kernel.flush()?;
        }
        let mut on_packets = self.on_packets.take();
        let now = self.times[1];
        let watched =
            self.with_snapshots(|snapshots, folder, outputs| snapshots.watch(folder, now, outputs));
        for live in self.outputs_mut().filter_map(|output| output.live.as_mut()) {
            if let Some(on_packets) = on_packets.as_mut().filter(|_| !live.files.is_empty()) {
                on_packets(live);
            }
            live.files.clear();
        }
        self.on_packets = on_packets;
        watched.unwrap_or(Ok(()))
    }

    /// How long events may wait in memory.
    fn flush_interval(&mut self, time: u64) -> Duration {
        if u128::from(time.saturating_sub(self.is_followed.1)) > LOOK.as_nanos() {
            self.is_followed = (self.presence.as_ref().is_some_and(Presence::is_followed), time);
        }
        if self.is_followed.0 {
            FOLLOWED_FLUSH
        } else if self.streams.output.live.is_some() {
            LIVE_FLUSH
        } else {
            FLUSH
        }
    }
}

impl Sink for Writer {
    fn needs(&self) -> Needs {
        Needs {
            settled_time: self.streams.output.live.is_some(),
            cpu: self.needs_cpu,
            names: true,
            whole_calls: true,
            holds_programs: self.holds_programs,
            ..Needs::default()
        }
    }

    fn start(&mut self, start: Start) {
        self.flushed_at = start.time;
        self.times = [start.time; 2];
    }

    #[inline(always)]
    fn event(&mut self, catalog: &Catalog, track: &Track, event: &Event<'_>) {
        match &event.content {
            Content::Tracepoint { class, payload } => self.tracepoint(
                catalog,
                track,
                Encoded { class: *class, time: event.time, cpu: event.cpu, payload },
            ),
            Content::Hit(hit) => self.hit(catalog, track, event, *hit),
        }
    }

    #[inline(always)]
    fn takes_bursts(&self) -> bool {
        self.selector.is_none()
    }

    #[inline(always)]
    fn burst(&mut self, track: &Track, burst: &mut Burst<'_>) {
        let treatments = &self.tracepoints[..];
        self.streams.push_burst(track, burst, |class| match treatments.get(usize::from(class)) {
            Some(&Treatment::Written(id)) => Some(id),
            _ => None,
        });
    }

    fn retained(
        &mut self,
        catalog: &Catalog,
        thread: Thread,
        &Event { time, cpu, content }: &Event<'_>,
    ) {
        let Content::Tracepoint { class, payload } = content else { return };
        let (Treatment::Written(class) | Treatment::Retained(class)) =
            self.treatment(catalog, class)
        else {
            self.without_class += 1;
            return;
        };
        let event = Encoded { class, time, cpu, payload };
        if !self.retain(thread, event) {
            self.streams.push_late(&Track { id: 0, thread, start: time }, event);
        }
    }

    #[inline]
    fn kernel(&mut self, item: KernelItem<'_>) {
        if let Some(kernel) = &mut self.kernel {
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
        self.times = [self.times[1], time];
        let live_files = self
            .outputs()
            .filter_map(|output| output.live.as_ref())
            .flat_map(|live| live.files.values());
        let is_full = live_files.map(Vec::len).sum::<usize>() > LIVE_BYTES;
        let is_due =
            u128::from(time.saturating_sub(self.flushed_at)) > self.flush_interval(time).as_nanos();
        if is_urgent || is_full || is_due || self.has_failed() {
            self.flushed_at = time;
            self.flush(catalog, false)?;
            // An event that was stamped before this round may have been committed only after it.
            if let Some(presence) = self.presence.as_mut().filter(|_| self.is_followed.0) {
                presence.tell_progress(self.times[0]);
            }
        }
        Ok(())
    }

    fn take_snapshot(&mut self) -> Result<(), Error> {
        let now = self.times[1];
        self.with_snapshots(|snapshots, folder, outputs| snapshots.take(folder, now, outputs))
            .unwrap_or(Ok(()))
    }

    fn is_watched(&self) -> bool {
        self.is_followed.0 || self.on_packets.is_some()
    }

    fn is_done(&self) -> bool {
        false
    }

    fn finish(&mut self, catalog: &Catalog, time: u64, is_whole: bool) -> Result<(), Error> {
        self.streams.leave_all(time);
        self.times[1] = time;
        let mut flushed = if self.has_failed() { Ok(()) } else { self.flush(catalog, true) };
        if flushed.is_ok() && !self.has_failed() {
            flushed = self
                .with_snapshots(|snapshots, folder, outputs| {
                    snapshots.finish(folder, time, outputs)
                })
                .unwrap_or(Ok(()));
        }
        let is_sound = flushed.is_ok() && !self.has_failed();
        let closed: Vec<_> = self.outputs_mut().map(|output| output.close(is_sound)).collect();
        flushed?;
        closed.into_iter().collect::<Result<(), _>>()?;
        if is_whole && is_sound {
            for output in self.outputs_mut() {
                output.mark_finished()?;
            }
        }
        self.presence = None;
        Ok(())
    }

    fn abandon(&mut self) {
        for output in self.outputs() {
            output.folder.abandon();
        }
        if let Some(parent) = &self.parent {
            parent.abandon();
        }
    }
}
