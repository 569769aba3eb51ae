//! Calls and spans nested by thread, with the events inside them.

mod fields;
mod forms;
mod nesting;
mod spool;

use std::io::{self, Write};
use std::path::PathBuf;

use fields::Payloads;
use forms::{Form, Json, Lines};
use ichno_ctf::model::Scope;
use ichno_model::{Survey, Timelines};
use ichno_stream::{Decoded, Notes, Reader};
use nesting::{Nesting, Pruning};

use crate::clock::TimeFormat;
use crate::error::Error;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub slower_than_ns: Option<u64>,
    pub depth: Option<usize>,
    pub tid: Option<u32>,
    pub binaries: Vec<PathBuf>,
    /// Each call also has its thread's time in each state.
    pub why: bool,
    /// `None` asks for JSON.
    pub time: Option<TimeFormat>,
}

/// The inner error is that of `out`.
pub fn write(
    reader: &Reader,
    options: &Options,
    out: &mut dyn Write,
    notes: Notes<'_>,
) -> Result<io::Result<()>, Error> {
    match options.time.clone() {
        Some(time) => {
            write_as(reader, options, (Lines::new(time), Payloads::write_text), out, notes)
        }
        None => write_as(reader, options, (Json, Payloads::write_json), out, notes),
    }
}

type WriteFields = fn(&Payloads, &Decoded<'_>, &mut Vec<u8>);

fn write_as<F: Form>(
    reader: &Reader,
    options: &Options,
    (form, write_fields): (F, WriteFields),
    out: &mut dyn Write,
    notes: Notes<'_>,
) -> Result<io::Result<()>, Error> {
    let mut survey = Survey::new(reader)?;
    survey.name_functions(&options.binaries, notes)?;
    let timelines = options.why.then(|| {
        survey.read_causes();
        Timelines::new(&survey)
    });
    let is_call = |class: usize| survey.meanings[class].call_kind().is_some();
    if let Some(warning) = survey.unnamed_threads(is_call) {
        notes(warning);
    }
    let payloads = Payloads::new(&survey);
    let take = |event: &Decoded<'_>, bytes: &mut Vec<u8>| {
        let start = bytes.len();
        write_fields(&payloads, event, bytes);
        start..bytes.len()
    };
    let pruning = Pruning {
        slower_than_ns: options.slower_than_ns,
        depth: options.depth.unwrap_or(usize::MAX).min(F::DEPTH),
        tid: options.tid,
    };
    let names = reader.catalog().classes().map(|(_, class)| class.name()).collect();
    let mut nesting = Nesting::new(form, pruning, names, timelines);
    let model = ichno_model::Options { keeps_threads: true, pairs_calls: true };
    let wants = |class| reader.wants(class) || is_call(class);
    let facts = survey.run(model, wants, |_| Scope::Payload, take, &mut nesting, notes);
    let Nesting { form, mut spool, .. } = nesting;
    if let Some(error) = spool.error.take() {
        return Err(Error::Spool(error));
    }

    let [before, between, after] = F::FRAME;
    let mut write_all = || {
        out.write_all(before.as_bytes())?;
        let threads =
            facts.entities.threads.iter().zip(0..).filter(|(_, index)| spool.len(*index) > 0);
        for (position, (thread, index)) in threads.enumerate() {
            write!(
                out,
                "{}{}",
                if position > 0 { between } else { "" },
                form.thread(thread, &facts.entities)
            )?;
            spool.copy(index, out)?;
            out.write_all(F::THREAD_END.as_bytes())?;
        }
        out.write_all(after.as_bytes())
    };
    Ok(write_all())
}
