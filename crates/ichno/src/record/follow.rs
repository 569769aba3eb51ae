//! `--print`: shows a recording's events while it runs.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::path::PathBuf;

use ichno_export::text;
use ichno_session::trace::OnPackets;
use ichno_stream::{Item, LossKind, Rounds};
use jiff::tz::TimeZone;

use crate::report::{self, Failure, say};
use crate::style::StyleArguments;

pub fn printer() -> Result<OnPackets, Failure> {
    let mut out = report::stdout()?;
    let style = StyleArguments::default().style(TimeZone::system(), out.is_terminal());
    let mut traces = HashMap::<PathBuf, Rounds>::new();
    let mut has_reader = true;
    Ok(Box::new(move |packets| {
        let note = &mut |item| {
            // The other kinds only say that this piece is not the first.
            if let Item::Loss(loss) = item
                && matches!(loss.kind(), LossKind::DiscardedEvents | LossKind::Unprobed)
                && let Some(warning) = text::loss_warning(&loss, &style)
            {
                say(warning);
            }
        };
        let rounds = traces.entry(packets.folder.clone()).or_default();
        has_reader = has_reader
            && rounds
                .take(&packets.folder, &packets.metadata, &packets.files)
                .is_ok_and(|reader| text::write(&reader, &style, &mut out, note).is_ok());
    }))
}
