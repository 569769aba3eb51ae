//! Interrupts as slices, on a track for each CPU, named by what they work for.

use std::collections::HashMap;

use ichno_model::{Edge, Entities, Source, Step};

use super::output::Output;
use super::schema::*;
use super::tracks::Tracks;

#[derive(Default)]
struct Cpu {
    track_uuid: Option<u64>,
    /// The hard one and the soft one that are open, each with its beginning.
    open: [Option<(i64, Source)>; 2],
}

#[derive(Default)]
pub struct Interrupts {
    cpus: HashMap<u32, Cpu>,
}

impl Interrupts {
    /// No interrupt lasts beyond a switch, so the end of one that is open has not been recorded.
    pub fn forget(&mut self, cpu: u32) {
        if let Some(cpu) = self.cpus.get_mut(&cpu) {
            cpu.open = [None; 2];
        }
    }

    pub fn current(&self, cpu: u32) -> Option<Source> {
        self.cpus.get(&cpu)?.open.iter().flatten().map(|(_, source)| *source).next()
    }

    pub fn take(
        &mut self,
        (edge, source): (Edge, Source),
        step: &Step,
        entities: &Entities,
        tracks: &mut Tracks<'_>,
        out: &mut Output<'_>,
    ) {
        let Some(index) = step.cpu else { return };
        let cpu = self.cpus.entry(index).or_default();
        match edge {
            Edge::Enters { is_soft } => cpu.open[usize::from(is_soft)] = Some((step.time, source)),
            Edge::Within => {
                if let Some((_, innermost)) = cpu.open.iter_mut().flatten().next() {
                    *innermost = source;
                }
            }
            Edge::Leaves { is_soft } => {
                let Some((begin, source)) = cpu.open[usize::from(is_soft)].take() else { return };
                let track_uuid = *cpu.track_uuid.get_or_insert_with(|| {
                    let own = &entities.cpus[index as usize];
                    let title =
                        tracks.on_host(own.run, &format!("Interrupts on CPU {}", own.number));
                    tracks.named(title, out)
                });
                let edge = |kind| TrackEvent { kind, track_uuid, ..TrackEvent::default() };
                let name = source.name().to_owned();
                out.event(0, begin, &TrackEvent { name, ..edge(SLICE_BEGIN) }, &[]);
                out.event(0, step.time, &edge(SLICE_END), &[]);
            }
        }
    }
}
