//! `ichno print`.

use std::fs::File;
use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use ichno_export::{json, text};
use ichno_stream::{Item, Reader};

use crate::repairs::Messages;
use crate::report::{self, Notes, Outcome};
use crate::select::Selection;
use crate::style::StyleArguments;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// The form of the output
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub messages: Messages,
    #[command(flatten)]
    pub style: StyleArguments,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// Babeltrace 2's text
    Text,
    /// JSON Lines, one object an event
    Json,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let reader =
        arguments.selection.open(arguments.style.clock_cycles, arguments.messages.pairing())?;
    // Through a pipe, the text may well end on the same terminal as a bar.
    let out = report::stdout()?;
    let reader = if out.metadata()?.is_file() { crate::progress::follow(reader) } else { reader };
    write(arguments, &reader, out)
}

pub fn write(arguments: &Arguments, reader: &Reader, mut out: File) -> Outcome {
    let zone = arguments.selection.zone();
    let style = arguments.style.style(zone.clone(), out.is_terminal());
    let warning_style =
        arguments.style.style(zone, out.is_terminal() && io::stderr().is_terminal());
    let mut notes = Notes::default();
    let note = &mut |item: Item| match &item {
        Item::Loss(loss) if let Some(line) = text::loss_warning(loss, &warning_style) => {
            report::say(line)
        }
        _ => notes.report(&item),
    };
    if arguments.json || arguments.format == Format::Json {
        json::write(reader, arguments.style.asks_for_origin(), &mut out, note)?;
    } else {
        text::write(reader, &style, &mut out, note)?;
    }
    notes.finish()
}
