//! Reads a few rare events ahead of the model, from all of the traces whatever is selected.

use std::ops::ControlFlow;

use ichno_ctf::model::Scope;
use ichno_stream::{Batch, Decoded, Decoders, Reader, map_batches};

/// `take` runs on any core, and `keep` gets its results in time order.
pub(crate) fn gather<T: Send>(
    reader: &Reader,
    wants: impl Fn(usize) -> bool,
    take: impl Fn(&Decoded<'_>) -> Option<T> + Sync,
    mut keep: impl FnMut(T) -> ControlFlow<()> + Send,
) -> ControlFlow<()> {
    let new_worker = || {
        let mut decoders = Decoders::default();
        let take = &take;
        move |batch: Batch, found: &mut Vec<T>| {
            decoders.each(&batch, |_| Scope::Payload, |event| found.extend(take(event)));
        }
    };
    // Later events describe nothing that is selected, and progress is shown for the main pass alone.
    let events = reader.whole().within((i64::MIN, reader.range().1)).watched(Default::default());
    let outcome = map_batches(&events.narrowed(wants), new_worker, |found: &mut Vec<T>| {
        found.drain(..).try_for_each(&mut keep).continue_value().ok_or(())
    });
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}
