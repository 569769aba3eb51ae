//! Drains one thread's ring as a program might have left it, with any bytes at all.

use std::cell::RefCell;
use std::path::Path;

use ichno_ctf::model::Version;
use ichno_ring::layout::{Header, Slot};

use crate::classes::Classes;
use crate::clock::Clock;
use crate::flight::write_capture;
use crate::memory::Memory;
use crate::output::Output;
use crate::tenant::Tenant;
use crate::writer::Writer;
use crate::{Context, Error, Options, schema};

/// An image is a byte of options, and then so many bytes of the slot, the buckets, the descriptions
/// and the ring. What is missing is zero.
pub const PARTS: [usize; 4] = [size_of::<Slot>(), 32, 480, 4096];

thread_local!(static MEMORY: RefCell<Memory> = {
    let options = Options { buffer_bytes: Some(PARTS[3] as u64), ..Options::default() };
    Memory::new(&options, false).expect("there is room for a small buffer").into()
});

/// Writes a trace, and returns the events kept.
pub fn drain(image: &[u8], folder: &Path) -> Result<u64, Error> {
    let (&options, mut rest) = image.split_first().unwrap_or((&0, &[]));
    MEMORY.with_borrow_mut(|memory| {
        let (session, settings) = (memory.session, memory.session.settings);
        let offsets = [
            size_of::<Header>(),
            settings.buckets_offset(),
            settings.descriptions_offset(),
            settings.control_bytes(),
        ];
        for (offset, size) in offsets.into_iter().zip(PARTS) {
            let mut part = rest.split_off(..size.min(rest.len())).unwrap_or_default().to_vec();
            part.resize(size, 0);
            rustix::io::pwrite(&memory.file, &part, offset as u64).expect("it lies in the file");
        }
        let version = if options & 1 == 0 { Version::Ctf1 } else { Version::Ctf2 };
        let contexts =
            if options & 2 == 0 { vec![] } else { vec![Context::Procname, Context::CpuId] };
        let trace = schema::trace_class(version, &contexts);
        let output = Output::create(folder, None, &trace, false)?;
        let mut writer =
            Writer::new(session, Clock::new(false), Classes::new(trace), output, contexts);
        let (mut tenant, now) = (Tenant::new(0, &session.slots[0]), writer.clock.read());
        tenant.has_ended = true;
        if options & 4 == 0 {
            tenant.drain(memory, &mut writer, now, &mut Vec::new())?;
        } else {
            let capture = tenant.capture(memory)?;
            write_capture(&mut writer, &mut tenant.account, &capture, now)?;
        }
        let (account, ending) = tenant.leave(now);
        writer.finish(account, ending)?;
        writer.flush()?;
        writer.output.close(true).map(|()| writer.output.kept)
    })
}
