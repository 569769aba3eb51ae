//! Runs the collector and the namer, and delivers what they make.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;
use std::sync::mpsc::{Receiver, channel, sync_channel};
use std::thread::Builder;

use super::collector::Collector;
use super::namer::{Named, Namer};
use crate::source::{Delivery, Pressure, Round, Source};
use crate::{Channel, Error, KernelItem, Remark, Sink, Summary};

/// The collector's batches that can wait for the namer, which is about half a minute of them.
const BATCHES: usize = 1 << 14;

pub(crate) struct StackSource {
    named: Receiver<Vec<Named>>,
    must_stop: Arc<AtomicBool>,
    /// The rate, and whether the kernel is sampled too, until the sink has been told.
    samples: Option<(u32, bool)>,
    stacks: u64,
    cut_short: u64,
}

impl StackSource {
    pub(super) fn start(collector: Collector, samples: Option<(u32, bool)>) -> Result<Self, Error> {
        let must_stop = Arc::new(AtomicBool::new(false));
        let (to_namer, collected) = sync_channel(BATCHES);
        let (to_session, named) = channel();
        let flag = must_stop.clone();
        Builder::new()
            .name("ichno-stacks".into())
            .spawn(move || collector.run(&flag, &to_namer))
            .map_err(Error::Thread)?;
        Builder::new()
            .name("ichno-names".into())
            .spawn(move || Namer::default().run(collected, &to_session))
            .map_err(Error::Thread)?;
        Ok(Self { named, must_stop, samples, stacks: 0, cut_short: 0 })
    }

    fn deliver_batch<S: Sink>(&mut self, batch: Vec<Named>, delivery: &mut Delivery<'_, S>) {
        for named in &batch {
            delivery.sink.kernel(match *named {
                Named::Function { number, ref label } => KernelItem::Function { number, label },
                Named::Stack { origin, ref reason, ref functions, is_cut_short } => {
                    self.stacks += 1;
                    self.cut_short += u64::from(is_cut_short);
                    KernelItem::Stack { origin, reason, functions }
                }
                Named::Loss { cpu, count, time } => {
                    delivery.lost.stacks += count;
                    KernelItem::Loss { channel: Channel::Stacks, cpu, count, time }
                }
            });
        }
    }
}

impl<S: Sink> Source<S> for StackSource {
    fn begin(&mut self, _: Round, delivery: &mut Delivery<'_, S>) -> usize {
        if let Some((hz, includes_kernel)) = self.samples.take() {
            delivery.sink.kernel(KernelItem::Setting("ichno_sample_hz", hz.into()));
            delivery
                .sink
                .kernel(KernelItem::Setting("ichno_samples_kernel", includes_kernel.into()));
        }
        while let Ok(batch) = self.named.try_recv() {
            self.deliver_batch(batch, delivery);
        }
        0
    }

    fn end(&mut self, _: &mut Delivery<'_, S>) -> Pressure {
        Pressure::None
    }

    fn finish(&mut self, delivery: &mut Delivery<'_, S>, _: &mut Summary) {
        self.must_stop.store(true, Release);
        while let Ok(batch) = self.named.recv() {
            self.deliver_batch(batch, delivery);
        }
        if self.cut_short > 0 {
            delivery.remarks.add(Remark::StacksCutShort { cut: self.cut_short, all: self.stacks });
        }
    }
}

impl Drop for StackSource {
    fn drop(&mut self) {
        self.must_stop.store(true, Release);
    }
}
