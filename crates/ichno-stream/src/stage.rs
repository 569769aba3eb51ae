//! The part of a growing stream that one round of following gives.

use ichno_ctf::model::ClockScale;

use crate::packet::{Order, Packet};

/// Its times are those of the trace's own clock, without any correction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stage {
    pub scale: ClockScale,
    /// The last packet that earlier rounds have begun, and the time up to which they have given events.
    pub given: Option<(Order, i64)>,
    pub until: i64,
}

impl Stage {
    fn time(&self, cycles: Option<u64>) -> i64 {
        cycles.and_then(|cycles| self.scale.to_ns(cycles)).unwrap_or(i64::MIN)
    }

    /// The time up to which earlier rounds have given the packet's events, if they have begun it.
    fn given_until(&self, packet: &Packet) -> Option<i64> {
        self.given.filter(|(last, _)| packet.order() <= *last).map(|(_, time)| time)
    }

    /// Whether an earlier round began the packet, and so reported the losses before it.
    pub fn has_begun(&self, packet: &Packet) -> bool {
        self.given_until(packet).is_some()
    }

    pub fn has_finished(&self, packet: &Packet) -> bool {
        self.given_until(packet).is_some_and(|time| self.time(packet.end) <= time)
    }

    /// Tests whether this round gives the packet's event of those cycles. `None` means that it gives all.
    pub fn selection(&self, packet: &Packet) -> Option<impl Fn(u64) -> bool + use<>> {
        let stage = *self;
        let after = self.given_until(packet);
        // An event that is stamped after its packet's end goes with the rest of that.
        let until = Some(self.until).filter(|&until| until < self.time(packet.end));
        (after.is_some() || until.is_some()).then_some(move |cycles| {
            let time = stage.time(Some(cycles));
            after.is_none_or(|after| time > after) && until.is_none_or(|until| time <= until)
        })
    }
}
