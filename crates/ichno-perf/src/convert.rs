//! Turns each record into an event or a loss.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use byteorder::{BigEndian, ByteOrder, LittleEndian};
use linux_perf_event_reader::{
    Endianness, EventRecord, RawData, RawEventRecord, RecordParseInfo, RecordType, SampleFormat,
};

use crate::bytes::Bytes;
use crate::error::Error;
use crate::header::{self, Header};
use crate::packets::{Content, Entry, NO_CPU, Packets};
use crate::records::{self, Record, Records};
use crate::schema;
use crate::tracepoints::Field;

/// The records that perf adds to the kernel's.
const ATTRIBUTE: u32 = 64;
const FINISHED_ROUND: u32 = 68;
const FEATURE: u32 = 80;
/// No machine has more, and each has a buffer here.
const CPUS: u32 = 8192;

#[derive(Debug)]
pub struct Converted {
    pub metadata: String,
    /// What was wrong with the file. The events before and around that were converted.
    pub faults: Vec<Error>,
    /// The context switches of `--switch-events`, which are not converted.
    pub switch_records: u64,
}

/// Gives `output` each packet, with the number of its stream.
pub fn convert(
    file: &File,
    output: &mut dyn FnMut(u32, &[u8]) -> io::Result<()>,
) -> Result<Converted, Error> {
    let mut first = [0];
    file.read_exact_at(&mut first, 0)?;
    if first == *b"P" {
        Converter::run::<LittleEndian>(file, Endianness::LittleEndian, Packets::new(output))
    } else {
        Converter::run::<BigEndian>(file, Endianness::BigEndian, Packets::new(output))
    }
}

struct Converter<'a> {
    header: Header,
    endianness: Endianness,
    /// By attribute. These are settled at the first of the kernel's records.
    layouts: Vec<(RecordParseInfo, Vec<Field>)>,
    packets: Packets<'a>,
    /// perf's own total.
    lost: u64,
    switch_records: u64,
    has_bad_record: bool,
}

impl<'a> Converter<'a> {
    fn run<B: ByteOrder>(
        file: &File,
        endianness: Endianness,
        packets: Packets<'a>,
    ) -> Result<Converted, Error> {
        let header = Header::read::<B>(file)?;
        let mut records = Records::new(file, header.data.clone())?;
        let mut converter = Self {
            header,
            endianness,
            layouts: Vec::new(),
            packets,
            lost: 0,
            switch_records: 0,
            has_bad_record: false,
        };
        let mut faults = Vec::new();
        while let Some(record) = records.next::<B>().unwrap_or_else(|fault| {
            faults.push(fault);
            None
        }) {
            converter.take::<B>(&record)?;
        }
        let Self { mut header, packets, lost, switch_records, has_bad_record, .. } = converter;
        if header.attributes.is_empty() {
            return Err(Error::NoEvents);
        }
        packets.finish(lost)?;
        faults.extend(header.fault.take());
        faults.extend(has_bad_record.then_some(Error::Damaged("record of some event")));
        let metadata = ichno_ctf::write::to_tsdl(&schema::trace_class(&header))?;
        Ok(Converted { metadata, faults, switch_records })
    }

    fn take<B: ByteOrder>(&mut self, record: &Record) -> Result<(), Error> {
        let mut body = Bytes::<B>::new(&record.body);
        match record.kind {
            FINISHED_ROUND => self.packets.finish_round()?,
            ATTRIBUTE if self.layouts.is_empty() => {
                let size = record.body.get(4..8).map_or(0, B::read_u32);
                let attribute = body.take(size.into()).unwrap_or_default();
                self.header.add_attribute::<B>(attribute, body.ids())?;
            }
            FEATURE if let Some(feature) = body.u64().filter(|&f| f != header::TRACING_DATA) => {
                self.header.add_feature::<B>(feature, body.rest);
            }
            records::TRACING_DATA if self.layouts.is_empty() => {
                self.header.add_feature::<B>(header::TRACING_DATA, body.rest);
            }
            ATTRIBUTE.. => {}
            _ => {
                self.settle_layouts()?;
                match self.entry::<B>(record) {
                    Some(entry) => entry.map_or(Ok(()), |entry| self.packets.add(entry))?,
                    None => self.has_bad_record = true,
                }
            }
        }
        Ok(())
    }

    fn settle_layouts(&mut self) -> Result<(), Error> {
        if !self.layouts.is_empty() {
            return Ok(());
        }
        for attribute in &self.header.attributes {
            if !attribute.sample_format.contains(SampleFormat::TIME) {
                return Err(Error::NoTimes);
            }
            let fields = schema::tracepoint_fields(&self.header, attribute);
            self.layouts.push((RecordParseInfo::new(attribute, self.endianness), fields));
        }
        self.packets.has_cpus = schema::has_cpus(&self.header);
        if self.layouts.is_empty() { Err(Error::NoEvents) } else { Ok(()) }
    }

    /// `None` for a record that is damaged; `Some(None)` for one that gives no entry.
    fn entry<B: ByteOrder>(&mut self, record: &Record) -> Option<Option<Entry>> {
        let kind = RecordType(record.kind);
        match kind {
            RecordType::SAMPLE
            | RecordType::COMM
            | RecordType::FORK
            | RecordType::EXIT
            | RecordType::LOST => {}
            RecordType::LOST_SAMPLES => {
                self.lost = self.lost.saturating_add(Bytes::<B>::new(&record.body).u64()?);
                return Some(None);
            }
            _ => {
                let is_switch = matches!(kind, RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE);
                self.switch_records += u64::from(is_switch);
                return Some(None);
            }
        }
        let raw = |index: usize| {
            RawEventRecord::new(
                kind,
                record.misc,
                RawData::from(&record.body[..]),
                self.layouts[index].0,
            )
        };
        // Every attribute's records have their ids in the same place.
        let index = match raw(0).id().and_then(|id| self.header.ids.get(&id)) {
            Some(&index) => index,
            None if kind == RecordType::SAMPLE && self.layouts.len() > 1 => return None,
            None => 0,
        };
        let raw = raw(index);
        let common = raw.common_data().ok()?;
        let time = common.timestamp.unwrap_or(0);
        let stream = if self.packets.has_cpus {
            common.cpu.filter(|&cpu| cpu < CPUS).unwrap_or(0)
        } else {
            0
        };
        let mut payload = Vec::new();
        let mut ids = |ids: &[i32]| payload.extend(ids.iter().flat_map(|id| id.to_le_bytes()));
        let class = match raw.parse().ok()? {
            EventRecord::Sample(sample) => {
                schema::encode_sample::<B>(
                    &sample,
                    &self.header.attributes[index],
                    &self.layouts[index].1,
                    &mut payload,
                )?;
                schema::FIRST_SAMPLE + index as u32
            }
            EventRecord::Comm(comm) => {
                ids(&[comm.pid, comm.tid]);
                schema::encode_text(&comm.name.as_slice(), &mut payload);
                schema::COMM
            }
            // perf makes up a fork without a time for each thread that is older than the recording.
            EventRecord::Fork(_) if time == 0 => return Some(None),
            EventRecord::Fork(thread) | EventRecord::Exit(thread) => {
                ids(&[thread.pid, thread.ppid, thread.tid, thread.ptid]);
                if kind == RecordType::FORK { schema::FORK } else { schema::EXIT }
            }
            EventRecord::Lost(lost) => {
                let stream = if self.packets.has_cpus { stream } else { NO_CPU };
                return Some(Some(Entry { time, stream, content: Content::Lost(lost.count) }));
            }
            _ => return Some(None),
        };
        Some(Some(Entry { time, stream, content: Content::Event(class, payload) }))
    }
}
