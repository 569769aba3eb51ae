//! Samples and other stacks, from perf's buffers to the names of their functions.
//!
//! ```text
//! perf's buffers ─► collector ──────────────► namer ──────────────► session
//!                   unwinds within 2 ms,      reads symbols and
//!                   while the process lives   DWARF, however slowly
//! ```

mod buffers;
mod collector;
mod files;
mod following;
mod jit;
mod namer;
mod source;
mod space;
mod spaces;
mod unwinder;

use std::sync::mpsc::{Receiver, channel};

pub(crate) use buffers::Wanted;
use collector::Collector;
use ichno_bpf::perf::Record;
use source::StackSource;
pub use spaces::Spaces;

use crate::context::Context;
use crate::target::Aim;
use crate::{Error, Remark};

/// Also returns the records of threads, if those are wanted.
pub(crate) fn start(
    wanted: &Wanted<'_>,
    context: &Context,
) -> Result<(StackSource, Receiver<Record>), Error> {
    let buffers = buffers::open(wanted)?;
    let includes_kernel = buffers.iter().all(|buffer| buffer.opening.includes_kernel);
    if wanted.sample_hz.is_some() && !includes_kernel {
        context.remarks.add(Remark::NoKernelSamples);
    }
    let (thread_sender, threads) = channel();
    let mut collector = Collector::new(
        buffers,
        wanted.events.map(|events| events.reader.names.clone()),
        wanted.tells_of_threads.then_some(thread_sender),
        context,
    );
    if let Aim::Running(roster) = wanted.aim {
        collector.follow(roster)?;
    }
    let samples = wanted.sample_hz.map(|hz| (hz, includes_kernel));
    Ok((StackSource::start(collector, samples)?, threads))
}
