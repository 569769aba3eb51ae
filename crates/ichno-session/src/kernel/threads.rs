//! Makes the scheduler's events from perf's records, which tell only of the target's own threads.

use std::sync::mpsc::Receiver;

use foldhash::HashMap;
use ichno_bpf::perf::{Content, Record};

use super::made::FieldValue::{Byte, Id, Long, Text};
use super::made::{Class, InnerIds, MadeEvents};
use super::state_dump;
use crate::source::{Delivery, Pressure, Round, Source};
use crate::{Channel, KernelItem, Origin, Sink, Summary};

/// The id of the other thread of a switch.
const UNKNOWN: u32 = u32::MAX;
/// As the kernel reports them.
const PREEMPTED: i64 = 0x100;
const ASLEEP: i64 = 1;
const DEAD: i64 = 0x10;

pub(super) struct ThreadSource {
    records: Receiver<Record>,
    has_switches: bool,
    /// By tid.
    names: HashMap<u32, Vec<u8>>,
    events: MadeEvents,
}

impl ThreadSource {
    pub fn new(records: Receiver<Record>, has_switches: bool) -> Self {
        Self { records, has_switches, names: HashMap::default(), events: MadeEvents::default() }
    }

    fn switch_out(&mut self, origin: Origin, state: i64, sink: &mut impl Sink) {
        let name = self.names.get(&origin.tid).map_or(&[][..], Vec::as_slice);
        let values = [
            Byte(1),
            Byte(0),
            Byte(0),
            Text(name),
            Id(origin.tid),
            Long(state),
            Text(b""),
            Id(UNKNOWN),
        ];
        self.events.write(Class::Switch, origin, &values, sink);
    }

    fn deliver_records<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) {
        while let Ok(Record { time, cpu, pid, tid, content, .. }) = self.records.try_recv() {
            let origin = Origin { time, cpu, tid, pid };
            let sink = &mut *delivery.sink;
            let name = self.names.get(&tid).map_or(&[][..], Vec::as_slice);
            match content {
                Content::SwitchIn => {
                    let values = [
                        Byte(0),
                        Byte(1),
                        Byte(1),
                        Text(b""),
                        Id(UNKNOWN),
                        Long(0),
                        Text(name),
                        Id(tid),
                    ];
                    self.events.write(
                        Class::Switch,
                        Origin { tid: UNKNOWN, pid: UNKNOWN, ..origin },
                        &values,
                        sink,
                    );
                }
                Content::SwitchOut { is_preempted } => {
                    self.switch_out(origin, if is_preempted { PREEMPTED } else { ASLEEP }, sink)
                }
                Content::Fork { parent_pid, parent_tid } => {
                    let name = self.names.get(&parent_tid).cloned().unwrap_or_default();
                    let values = [
                        Text(&name),
                        Id(parent_tid),
                        Id(parent_pid),
                        Text(&name),
                        Id(tid),
                        Id(pid),
                    ];
                    let origin = Origin { tid: parent_tid, pid: parent_pid, ..origin };
                    self.events.write(Class::Fork, origin, &values, sink);
                    self.events.write_inner_ids(tid, InnerIds::of(tid), origin, sink);
                    self.names.insert(tid, name);
                }
                Content::Name { name: new, is_exec } => {
                    if is_exec {
                        self.events.write(Class::Exec, origin, &[Text(&new), Id(tid)], sink);
                    } else {
                        self.events.write(
                            Class::Rename,
                            origin,
                            &[Id(tid), Text(name), Text(&new)],
                            sink,
                        );
                    }
                    self.names.insert(tid, new);
                }
                Content::Exit => {
                    self.events.write(Class::Exit, origin, &[Text(name), Id(tid)], sink);
                    // Perf lets go of a thread here, before its last switch.
                    if self.has_switches {
                        self.switch_out(origin, DEAD, sink);
                    }
                    self.names.remove(&tid);
                    delivery.count_thread(pid, tid);
                }
                Content::Followed => {
                    let Some(thread) = state_dump::thread(pid, tid) else { continue };
                    state_dump::write_thread(&thread, time, &mut self.events, sink);
                    self.names.insert(tid, thread.1.comm.into());
                    delivery.count_thread(pid, tid);
                }
                Content::Lost(count) => {
                    sink.kernel(KernelItem::Loss { channel: Channel::Events, cpu, count, time });
                    delivery.lost.kernel_events += count;
                }
                _ => {}
            }
        }
    }
}

impl<S: Sink> Source<S> for ThreadSource {
    fn begin(&mut self, _: Round, delivery: &mut Delivery<'_, S>) -> usize {
        self.deliver_records(delivery);
        0
    }

    fn end(&mut self, _: &mut Delivery<'_, S>) -> Pressure {
        Pressure::None
    }

    /// The source of the stacks has finished first, so every record has been sent.
    fn finish(&mut self, delivery: &mut Delivery<'_, S>, _: &mut Summary) {
        self.deliver_records(delivery);
    }
}
