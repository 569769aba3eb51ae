//! What a [`Controller`](crate::Controller) can do with a session that runs.

use ichno_ring::sys::monotonic_ns;

use crate::kernel::Kernel;
use crate::session::{SETTLING, Session};
use crate::{Error, KernelItem, KernelSources, Rule, Sink, Summary};

impl<S: Sink> Session<'_, S> {
    pub fn sink(&mut self) -> &mut S {
        self.delivery.sink
    }

    /// Has the sink get, and keep for good, every event so far.
    pub fn flush(&mut self) -> Result<(), Error> {
        std::thread::sleep(SETTLING);
        self.round(true).map(drop)
    }

    /// From now on, programs record what these rules select, or nothing while they are paused.
    pub fn set_rules(&mut self, rules: &[Rule], is_paused: bool) -> Result<(), Error> {
        self.pause_probes(is_paused);
        if let Some(((_, own), invitation)) =
            self.parts.memory.as_ref().zip(self.parts.invitation.as_ref())
        {
            own.replace(rules, is_paused)?;
            invitation.renew()?;
        }
        Ok(())
    }

    fn pause_probes(&mut self, is_paused: bool) {
        if !self.parts.probes.follows_files() || is_paused == self.paused_since.is_some() {
            return;
        }
        let now = monotonic_ns();
        self.parts.probes.pause(is_paused);
        // Without this window, a call from before the pause would be paired with a return after it.
        if let Some(since) = std::mem::replace(&mut self.paused_since, is_paused.then_some(now)) {
            self.delivery.sink.unprobed(0, since, monotonic_ns());
        }
    }

    /// Ends the kernel's sources, and starts these in their place.
    pub fn set_kernel(&mut self, wanted: KernelSources) -> Result<(), Error> {
        for mut source in self.parts.sources.drain(self.parts.first_kernel_source..) {
            source.finish(&mut self.delivery, &mut Summary::default());
        }
        if !wanted.is_empty() {
            self.delivery.sink.kernel(KernelItem::NewSources);
            let kernel = Kernel::new(wanted, self.parts.context.clone())?;
            self.parts.sources.extend(kernel.start(&self.parts.aim)?);
        }
        Ok(())
    }

    /// So far. A thread's losses after its last event are counted only at its end.
    pub fn summary(&self) -> Summary {
        let mut summary = Summary { remarks: self.delivery.remarks.all(), ..Summary::default() };
        self.delivery.count(&mut summary);
        if let Some((control, _)) = &self.parts.memory {
            summary.note_memory(control);
        }
        summary
    }
}
