//! What an executor's thread does, by the last of its events.

use super::events::Kind;
use super::finding::Work;

#[derive(Clone, Copy, Default)]
pub(super) struct Executor(Option<(Work, i64)>);

impl Executor {
    /// Returns the work that an event of this kind ends, and when that began.
    #[inline]
    pub fn pass(&mut self, kind: Kind, time: i64) -> Option<(Work, i64)> {
        let next = match (kind, self.0) {
            (Kind::Choose, _) => Work::Choosing,
            (Kind::Wait, _) => Work::Waiting,
            (Kind::Execute, _) | (Kind::CallbackStart, Some(_)) => Work::Running,
            (Kind::CallbackEnd, Some(_)) => Work::Returning,
            _ => return None,
        };
        match self.0.replace((next, time))? {
            // One piece of work can have several callbacks.
            (Work::Returning, since) if matches!(kind, Kind::CallbackStart | Kind::CallbackEnd) => {
                Some((Work::Running, since))
            }
            ended => Some(ended),
        }
    }
}
