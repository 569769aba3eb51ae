//! `ichno ros2`.

mod tables;

use clap::Args;
use ichno_analysis::ros2::{self, Options};

use crate::repairs::Messages;
use crate::report::{self, Notes, Outcome};
use crate::select::Selection;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// Time the way of a message through these topics, in place of the chains that are found (repeatable)
    #[arg(long, value_name = "TOPIC,...")]
    chain: Vec<String>,
    /// Say where the time went, and what differs in the slowest; it needs `record --sched`
    #[arg(long)]
    why: bool,
    /// How many of the slowest cases to list
    #[arg(long, value_name = "COUNT", default_value = "5")]
    slowest: u16,
    /// List every row, and each callback's symbol and slowest cases
    #[arg(short = 'v', long, alias = "verbose")]
    details: bool,
    /// Write one JSON object
    #[arg(long)]
    json: bool,
    /// Draw the nodes and topics, with their rates and latencies, for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    messages: Messages,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let reader = arguments.selection.open_with_progress(arguments.messages.pairing())?;
    let options = Options {
        chains: arguments
            .chain
            .iter()
            .map(|list| list.split(',').map(str::to_owned).collect())
            .collect(),
        slowest: arguments.slowest.into(),
        why: arguments.why,
        keeps_order: false,
    };
    let mut notes = Notes::default();
    let found = ros2::run(&reader, &options, &mut |item| notes.tally(&item))?;
    let cases = crate::cases::Cases::new(&arguments.selection, &[], arguments.messages.pairing());
    report::result(&found, arguments.json, |found| {
        if arguments.dot { ros2::dot(found) } else { tables::text(found, cases, arguments.details) }
    })?;
    notes.finish()
}
