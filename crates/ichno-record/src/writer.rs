//! Checks ring records, and turns them into events and losses of the trace.

use ichno_ring::layout::{MARK, RECORD_HEADER};
use ichno_ring::{Session, sys};

use crate::account::{Account, Ending, Record};
use crate::classes::Classes;
use crate::clock::Clock;
use crate::output::Output;
use crate::stream::{Gap, Stream};
use crate::summary::{Lost, add};
use crate::{Context, Error};

pub(crate) struct Writer {
    session: Session,
    pub clock: Clock,
    pub classes: Classes,
    pub output: Output,
    contexts: Vec<Context>,
    streams: Vec<Stream>,
    /// Streams without a thread.
    idle: Vec<usize>,
    pub lost: Lost,
}

impl Writer {
    pub fn new(
        session: Session,
        clock: Clock,
        classes: Classes,
        output: Output,
        contexts: Vec<Context>,
    ) -> Self {
        let (streams, idle) = (Vec::new(), Vec::new());
        Self { session, clock, classes, output, contexts, streams, idle, lost: Lost::default() }
    }

    /// A thread takes over any stream that ended before it began, so files are as many as threads at once.
    fn stream(&mut self, account: &mut Account) -> usize {
        *account.stream.get_or_insert_with(|| {
            let start = self.clock.ns(account.start).min(sys::monotonic_ns());
            let number =
                match self.idle.iter().position(|&number| self.streams[number].time <= start) {
                    Some(position) => self.idle.swap_remove(position),
                    None => {
                        self.streams.push(Stream::default());
                        self.streams.len() - 1
                    }
                };
            self.streams[number].enter(account.owner, start, &self.contexts);
            number
        })
    }

    /// Writes the `records` of one chunk that are stamped up to `cutoff`, and returns their size.
    pub fn write(
        &mut self,
        account: &mut Account,
        records: &[u8],
        cutoff: u64,
    ) -> Result<usize, Error> {
        let number = self.stream(account);
        let stream = &mut self.streams[number];
        let mut rest = records;
        while let Some(Record { class, cpu, stamp, payload }) = Record::first(rest) {
            if class == MARK {
                stream.lose(account.mark(payload, &mut self.lost));
            } else if stamp > cutoff && !self.clock.is_absurd(stamp) {
                return Ok(records.len() - rest.len());
            } else {
                account.count();
                match self.classes.get(&self.session, class) {
                    Some(class) if stamp <= cutoff && class.accepts(payload) => {
                        stream.push(
                            class.id,
                            self.clock.ns(stamp),
                            cpu,
                            &rest[RECORD_HEADER..],
                            payload.len(),
                        );
                    }
                    _ => {
                        add(&mut self.lost.malformed, 1);
                        stream.lose(Gap { events: 1, packets: 0 });
                    }
                }
                if stream.pending() >= self.output.packet_bytes {
                    self.output.flush(number, stream, &self.classes.trace)?;
                }
            }
            rest = &rest[RECORD_HEADER + payload.len()..];
        }
        Ok(records.len())
    }

    /// Accounts for whatever the thread attempted after its last record, and frees its stream.
    pub fn finish(&mut self, mut account: Account, ending: Ending) -> Result<(), Error> {
        let number = self.stream(&mut account);
        let stream = &mut self.streams[number];
        stream.lose(account.settle(ending.written, ending.discarded, &mut self.lost));
        stream.leave(self.clock.ns(ending.end));
        // These were counted with the events that found the ring full.
        for (total, count) in [
            (&mut self.lost.oversized, ending.oversized),
            (&mut self.lost.unprovided, ending.unprovided),
        ] {
            let count = count.min(self.lost.discarded);
            self.lost.discarded -= count;
            add(total, count);
        }
        self.idle.push(number);
        if stream.pending() >= self.output.packet_bytes {
            self.output.flush(number, stream, &self.classes.trace)?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let mut streams = self.streams.iter_mut().enumerate();
        streams
            .try_for_each(|(number, stream)| self.output.flush(number, stream, &self.classes.trace))
    }
}
