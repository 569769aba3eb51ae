//! The interrupts that each CPU is serving.

use serde::{Deserialize, Serialize};

use crate::entities::grown;
use crate::happening::{Edge, Happening, Source, Wake};
use crate::step::Step;

/// An interrupt that has just ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupt {
    pub cpu: u32,
    pub begin: i64,
    pub source: Source,
    pub is_soft: bool,
}

/// By CPU: the hard one and the soft one, each with its beginning.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenInterrupts(Vec<[Option<(i64, Source)>; 2]>);

impl OpenInterrupts {
    /// Returns the interrupt that this step ends.
    #[inline]
    pub fn follow(&mut self, happening: Happening<'_>, step: &Step) -> Option<Interrupt> {
        let cpu = step.cpu?;
        let open = grown(&mut self.0, cpu);
        match happening {
            // No interrupt lasts beyond a switch, so the end of one that is open has not been recorded.
            Happening::Switch(_) => *open = [None; 2],
            Happening::Interrupt(Edge::Enters { is_soft }, source) => {
                open[usize::from(is_soft)] = Some((step.time, source));
            }
            Happening::Interrupt(Edge::Within, source) => {
                open.iter_mut().flatten().next()?.1 = source;
            }
            Happening::Interrupt(Edge::Leaves { is_soft }, _) => {
                let (begin, source) = open[usize::from(is_soft)].take()?;
                return Some(Interrupt { cpu, begin, source, is_soft });
            }
            _ => {}
        }
        None
    }

    /// The interrupt that makes this wake-up. Without one, the step's thread does.
    pub fn waker(&self, wake: &Wake, step: &Step) -> Option<Source> {
        let innermost = || Some(self.0.get(step.cpu? as usize)?.iter().flatten().next()?.1);
        wake.interrupt.unwrap_or_else(innermost)
    }
}
