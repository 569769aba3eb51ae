//! What the open traces can tell of causes, so that what they cannot is not taken for zero.

use crate::step::SliceKind;
use crate::survey::Survey;

#[derive(Clone, Debug, Default)]
pub struct Recorded {
    pub switches: bool,
    pub wakeups: bool,
    pub interrupts: bool,
    pub syscalls: bool,
    pub samples: bool,
    /// Samples were also taken while a thread was in the kernel.
    pub kernel_samples: bool,
    /// A wake-up tells by itself whether an interrupt made it, or the interrupts' own events do.
    pub interrupts_of_wakeups: bool,
    /// Priorities alone decide who runs, as in a real-time operating system.
    pub has_fixed_priorities: bool,
    /// By run: the end of its scheduler's events.
    pub(super) ends: Vec<i64>,
}

impl Recorded {
    pub fn new(survey: &Survey) -> Self {
        let reader = survey.reader();
        let mut recorded =
            Self { ends: vec![i64::MIN; survey.entities.runs.len()], ..Self::default() };
        for meaning in survey.meanings.iter().filter(|meaning| meaning.has_switches) {
            recorded.switches = true;
            recorded.has_fixed_priorities |= meaning.is_of_rtos;
            recorded.wakeups |= meaning.is_wake();
            recorded.interrupts |= meaning.is_interrupt();
            recorded.syscalls |= meaning.call_kind() == Some(SliceKind::Syscall);
            let fields = meaning.circumstances.as_deref().copied().unwrap_or_default();
            recorded.interrupts_of_wakeups |=
                meaning.is_interrupt() || fields.interrupt.or(fields.common_flags).is_some();
        }
        for trace in &reader.catalog().traces {
            recorded.samples |= trace.class().environment_integer("ichno_sample_hz").is_some();
            recorded.kernel_samples |=
                trace.class().environment_integer("ichno_samples_kernel") == Some(1);
        }
        for stream in &reader.catalog().streams {
            let first = survey
                .meanings
                .get(stream.trace.first_class)
                .filter(|meaning| meaning.has_switches);
            if let Some((meaning, (_, end))) =
                first.and_then(|meaning| Some((meaning, reader.extent(stream)?)))
            {
                let known = &mut recorded.ends[meaning.run as usize];
                *known = end.max(*known);
            }
        }
        recorded
    }
}
