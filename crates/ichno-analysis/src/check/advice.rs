//! The setting that would have avoided a loss.

use std::collections::{BTreeMap, BTreeSet};

use ichno_reader::{Item, LossKind};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tracer {
    Ichno,
    LttngUser,
    LttngKernel,
    Other,
}

#[derive(Default)]
pub(super) struct Advice {
    /// By tracer and whether it overwrote: the most bytes missing at one place, and a packet's.
    worst: BTreeMap<(Tracer, bool), (u64, u64)>,
    remarks: BTreeSet<&'static str>,
}

impl Advice {
    pub fn note(&mut self, item: &Item) {
        let Item::Loss(loss) = item else { return };
        let tracer = match loss.stream().trace.class().environment_text("tracer_name") {
            Some("ichno") => Tracer::Ichno,
            Some("lttng-ust") => Tracer::LttngUser,
            Some("lttng-modules") => Tracer::LttngKernel,
            _ => Tracer::Other,
        };
        let facts = loss.circumstances();
        let (is_overwritten, unit) = match loss.kind() {
            LossKind::DiscardedEvents => (facts.is_overwritten, facts.event_bytes),
            LossKind::LostPackets => (true, facts.packet_bytes),
            LossKind::Unprobed => {
                self.remarks.insert(
                    "the kernel's probes reach a new process only after it has begun to run: \
                     probing a private copy of the file, which no other process maps, leaves no gap",
                );
                return;
            }
            _ => {
                self.remarks.insert(
                    "a late start is usual in a snapshot or one chunk of a rotated trace: open all chunks \
                     together; otherwise the first packets were overwritten or deleted",
                );
                return;
            }
        };
        if loss.count() == 1 && !is_overwritten && tracer != Tracer::Other {
            self.remarks.insert("a single lost event may have been larger than a packet, and then lies anywhere in its possible window");
        }
        let worst = self.worst.entry((tracer, is_overwritten)).or_default();
        *worst = (worst.0.max(loss.count().saturating_mul(unit)), worst.1.max(facts.packet_bytes));
    }

    pub fn finish(self) -> Vec<String> {
        let line = |((tracer, is_overwritten), (missing, packet)): ((Tracer, bool), (u64, u64))| {
            // LTTng's default is four sub-buffers.
            let size = (missing / 4)
                .saturating_add(2 * packet)
                .min(1 << 40)
                .next_power_of_two()
                .div_ceil(1024);
            let larger = format!("`lttng enable-channel --subbuf-size={size}k --num-subbuf=4`");
            match (tracer, is_overwritten) {
                (Tracer::Ichno, false) => "the buffer was full: raise `--buffer-size`, or use `--mode block`".to_owned(),
                (Tracer::Ichno, true) => {
                    "old events were overwritten or deleted: raise `--buffer-size` or `--max-size`, or leave out `--mode overwrite`".to_owned()
                }
                (Tracer::Other, _) => "give the tracer a larger buffer, or empty it sooner".to_owned(),
                (_, true) => format!(
                    "the channel overwrote packets before they were saved: {larger} holds the worst burst, \
                     and `--discard` loses single events and counts them"
                ),
                (Tracer::LttngKernel, false) => format!("the buffers were full: {larger} holds the worst burst"),
                (Tracer::LttngUser, false) => format!(
                    "the buffers were full: {larger} holds the worst burst, and `--blocking-timeout=inf` \
                     (with LTTNG_UST_ALLOW_BLOCKING=1) loses nothing"
                ),
            }
        };
        self.worst
            .into_iter()
            .map(line)
            .chain(self.remarks.into_iter().map(str::to_owned))
            .collect()
    }
}
