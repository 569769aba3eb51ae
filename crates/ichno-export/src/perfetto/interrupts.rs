//! Interrupts as slices, on a track for each CPU, named by what they work for.

use std::collections::HashMap;

use ichno_model::{Entities, Interrupt};

use super::output::Output;
use super::schema::*;
use super::tracks::Tracks;

#[derive(Default)]
pub struct Interrupts {
    /// By CPU.
    track_uuids: HashMap<u32, u64>,
}

impl Interrupts {
    pub fn write(
        &mut self,
        interrupt: Interrupt,
        end: i64,
        entities: &Entities,
        tracks: &mut Tracks<'_>,
        out: &mut Output<'_>,
    ) {
        let track_uuid = *self.track_uuids.entry(interrupt.cpu).or_insert_with(|| {
            let cpu = &entities.cpus[interrupt.cpu as usize];
            let title = tracks.on_host(cpu.run, &format!("Interrupts on CPU {}", cpu.number));
            tracks.named(title, out)
        });
        let edge = |kind| TrackEvent { kind, track_uuid, ..TrackEvent::default() };
        let name = interrupt.source.name().to_owned();
        out.event(0, interrupt.begin, &TrackEvent { name, ..edge(SLICE_BEGIN) }, &[]);
        out.event(0, end, &edge(SLICE_END), &[]);
    }
}
