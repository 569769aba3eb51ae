//! Drains one thread's ring as a program might have left it, with any bytes at all.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ichno_ctf::model::Version;
use ichno_ring::layout::{Header, RELEASED, Slot};

use crate::clock::Clock;
use crate::remark::Remarks;
use crate::rings::{Memory, RingSettings, Rings, Rules};
use crate::source::{Delivery, Round, Source};
use crate::trace::{Layout, Settings, Writer};
use crate::{Catalog, Error, Mode, Sink, Summary, Tracepoints};

/// An image is a byte of options, and then so many bytes of the slot, the buckets, the descriptions
/// and the ring. What is missing is zero.
pub const PARTS: [usize; 4] = [size_of::<Slot>(), 32, 480, 4096];

thread_local! {
    /// Memory is never given back, so each mode's serves every image.
    static MEMORIES: RefCell<[Option<Memory>; 2]> = const { RefCell::new([None, None]) };
}

/// Writes a trace, and returns the events kept.
pub fn drain(image: &[u8], folder: &Path) -> Result<u64, Error> {
    let (&options, parts) = image.split_first().unwrap_or((&0, &[]));
    let overwrites = options & 4 != 0;
    let settings = RingSettings {
        tracepoints: Some(Tracepoints::default()),
        mode: if overwrites { Mode::Overwrite } else { Mode::Discard },
        buffer_bytes: Some(PARTS[3] as u64),
        default_buffer_bytes: None,
        uses_counter: false,
        records_cpu: true,
        is_offered: false,
        has_dormant_sites: false,
        watches_crashes: false,
    };
    let used = MEMORIES.with_borrow_mut(|memories| memories[usize::from(overwrites)].take());
    let memory = used.map_or_else(|| Memory::new(&settings), Ok)?;
    fill(&memory, parts);
    let rules = Rules::new(memory.control, settings.tracepoints.as_ref())?;
    let mut rings = Rings::new(memory, settings, rules);
    let mut writer = Writer::create(Settings {
        version: if options & 1 == 0 { Version::Ctf1 } else { Version::Ctf2 },
        layout: if options & 2 == 0 { Layout::default() } else { Layout::default().like_lttng() },
        ..Settings::new(folder.to_owned())
    })?;
    let drained = drain_once(&mut rings, &mut writer);
    MEMORIES
        .with_borrow_mut(|memories| memories[usize::from(overwrites)] = Some(rings.into_memory()));
    drained.map(|()| writer.written().kept)
}

fn fill(memory: &Memory, mut parts: &[u8]) {
    let settings = memory.control.settings;
    let offsets = [
        size_of::<Header>(),
        settings.buckets_offset(),
        settings.descriptions_offset(),
        settings.control_bytes(),
    ];
    for (offset, size) in offsets.into_iter().zip(PARTS) {
        let mut part = parts.split_off(..size.min(parts.len())).unwrap_or_default().to_vec();
        part.resize(size, 0);
        rustix::io::pwrite(&memory.file, &part, offset as u64).expect("it lies in the file");
    }
    memory.control.header.slots_used.store(1, Relaxed);
    memory.control.slots[0].state.store(RELEASED, Relaxed);
}

fn drain_once(rings: &mut dyn Source<Writer>, writer: &mut Writer) -> Result<(), Error> {
    let mut delivery =
        Delivery::new(writer, Clock::new(false), Catalog::new(Arc::default()), Remarks::default());
    rings.prepare(true)?;
    let time = delivery.clock.read();
    for queue in 0..rings.begin(Round { stamp: time, time }, &mut delivery) {
        rings.deliver(queue, Some(u64::MAX), &mut delivery)?;
    }
    rings.end(&mut delivery);
    rings.finish(&mut delivery, &mut Summary::default());
    delivery.sink.finish(&delivery.catalog, time, true)
}
