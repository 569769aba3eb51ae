//! `ichno print`.

use std::fs::File;
use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use ichno_export::{json, text};
use ichno_stream::{Item, Reader};

use crate::follow::Followed;
use crate::repairs::Messages;
use crate::report::{self, Notes, Outcome};
use crate::select::Selection;
use crate::style::StyleArguments;
use crate::tree::TreeArguments;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// The form of the output
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// Go on reading while the trace grows, until its recording ends
    #[arg(long)]
    pub follow: bool,
    #[command(flatten)]
    pub tree: TreeArguments,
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
    if !arguments.tree.tree && arguments.selection.is_followed(arguments.follow) {
        return follow(arguments, report::stdout()?);
    }
    let reader =
        arguments.selection.open(arguments.style.clock_cycles, arguments.messages.pairing())?;
    // Through a pipe, the text may well end on the same terminal as a bar.
    let out = report::stdout()?;
    let reader = if out.metadata()?.is_file() { crate::progress::follow(reader) } else { reader };
    if arguments.tree.tree {
        let is_json = arguments.json || arguments.format == Format::Json;
        let time = arguments.style.style(arguments.selection.zone(), false).time;
        return arguments.tree.write(&reader, (!is_json).then_some(time), out);
    }
    write(arguments, &reader, out)
}

pub fn follow(arguments: &Arguments, mut out: File) -> Outcome {
    let mut followed = Followed::open(&arguments.selection, arguments.style.clock_cycles)?;
    let mut notes = Notes::default();
    while !followed.is_over() {
        if followed.poll(&mut notes)? {
            write_events(arguments, &followed.round()?, &mut out, &mut notes)?;
        }
    }
    notes.finish()
}

pub fn write(arguments: &Arguments, reader: &Reader, mut out: File) -> Outcome {
    let mut notes = Notes::default();
    write_events(arguments, reader, &mut out, &mut notes)?;
    notes.finish()
}

fn write_events(
    arguments: &Arguments,
    reader: &Reader,
    out: &mut File,
    notes: &mut Notes,
) -> Outcome {
    let zone = arguments.selection.zone();
    let style = arguments.style.style(zone.clone(), out.is_terminal());
    let warning_style =
        arguments.style.style(zone, out.is_terminal() && io::stderr().is_terminal());
    let note = &mut |item: Item| match &item {
        Item::Loss(loss) if let Some(line) = text::loss_warning(loss, &warning_style) => {
            report::say(line)
        }
        _ => notes.report(&item),
    };
    if arguments.json || arguments.format == Format::Json {
        json::write(reader, arguments.style.asks_for_origin(), out, note)?;
    } else {
        text::write(reader, &style, out, note)?;
    }
    Ok(())
}
