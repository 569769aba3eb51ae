//! Tells the user of a recording while it runs.

use std::fs::File;
use std::io::IsTerminal;

use ichno_export::text::{self, Style};
use ichno_reader::internal::Follow;
use ichno_reader::{Item, LossKind};
use ichno_record::{Error, Live, Observer};
use jiff::tz::TimeZone;

use crate::report::{self, Failure, say};
use crate::style::StyleArguments;

pub struct Follower {
    /// Where events are printed, for as long as somebody reads them.
    out: Option<(File, Style)>,
    follow: Follow,
}

impl Follower {
    pub fn new(prints: bool) -> Result<Self, Failure> {
        let with_style = |out: File| {
            let style = StyleArguments::default().style(TimeZone::system(), out.is_terminal());
            (out, style)
        };
        Ok(Self {
            out: prints.then(report::stdout).transpose()?.map(with_style),
            follow: Follow::default(),
        })
    }
}

impl Observer for Follower {
    fn is_live(&self) -> bool {
        self.out.is_some()
    }

    fn packets(&mut self, live: &Live) {
        let Some((out, style)) = &mut self.out else { return };
        let note = &mut |item| match item {
            // The other kinds only say that this piece is not the first.
            Item::Loss(loss) if loss.kind() == LossKind::DiscardedEvents => {
                text::loss_warning(&loss, style).into_iter().for_each(say);
            }
            _ => {}
        };
        let reader = self.follow.next(&live.metadata, &live.files);
        if !reader.is_ok_and(|reader| text::write(&reader, style, out, note).is_ok()) {
            self.out = None;
        }
    }

    fn failed(&mut self, error: &Error) {
        say(format_args!(
            "error: {error}\n  recording has stopped; what was written is sound, and the command is unharmed"
        ));
    }

    fn lingering(&mut self) {
        say("ichno: the command has ended; recording the processes that it left, until Ctrl-C");
    }
}
