//! What a file says of its events and of the machine.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use byteorder::ByteOrder;
use linux_perf_event_reader::PerfEventAttr;

use crate::bytes::Bytes;
use crate::error::Error;
use crate::tracepoints::{self, Tracepoint};

/// The header of a file that was written to a pipe. Its descriptions come as records.
const PIPE_HEADER_BYTES: u64 = 16;
const HEADER_BYTES: u64 = 104;
/// No section that is read comes near this.
pub(crate) const SECTION_BYTES: u64 = 64 << 20;

pub(crate) const TRACING_DATA: u64 = 1;
const NAMED_FEATURES: [(u64, &str); 4] =
    [(3, "host"), (4, "release"), (5, "version"), (6, "machine")];
const EVENT_DESC: u64 = 12;
const DIR_FORMAT: u64 = 24;
const CLOCK_DATA: u64 = 29;

/// Whether a file that begins with these bytes is one of perf's, in either byte order.
pub fn is_perf_data(start: &[u8]) -> bool {
    start.starts_with(b"PERFILE2") || start.starts_with(b"2ELIFREP")
}

#[derive(Default)]
pub(crate) struct Header {
    pub attributes: Vec<PerfEventAttr>,
    /// Each attribute's index, by the ids that the kernel gave it.
    pub ids: HashMap<u64, usize>,
    /// By attribute, where the file gives them.
    pub names: Vec<String>,
    /// By the id that an attribute has as its `config`.
    pub tracepoints: HashMap<u64, Tracepoint>,
    pub environment: BTreeMap<&'static str, String>,
    /// The time of day at the clock's zero, for a recording made with `--clockid`.
    pub epoch_offset_ns: Option<i128>,
    pub data: Range<u64>,
    /// Why the events' descriptions are missing.
    pub fault: Option<Error>,
}

impl Header {
    pub fn read<B: ByteOrder>(file: &File) -> Result<Self, Error> {
        let size = file.metadata()?.len();
        let section = |(offset, length): (u64, u64), name| {
            if length > SECTION_BYTES || offset.saturating_add(length) > size {
                return Err(Error::Damaged(name));
            }
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, offset)?;
            Ok(bytes)
        };
        let words = |range, name| Ok::<_, Error>(Bytes::<B>::new(&section(range, name)?).ids());
        if words((8, 8), "header")? == [PIPE_HEADER_BYTES] {
            return Ok(Self { data: PIPE_HEADER_BYTES..size, ..Self::default() });
        }
        let fixed = words((0, HEADER_BYTES), "header")?;
        let [_, _, entry_bytes, list, list_bytes, data, data_bytes, _, _, features, ..] = fixed[..]
        else {
            return Err(Error::Damaged("header"));
        };
        let mut header = Self { data: data..data.saturating_add(data_bytes), ..Self::default() };
        let entries = section((list, list_bytes), "list of events")?;
        for entry in entries.chunks_exact(entry_bytes.clamp(16, SECTION_BYTES) as usize) {
            let (attribute, place) = entry.split_at(entry.len() - 16);
            let place = (B::read_u64(place), B::read_u64(&place[8..]));
            // Lists that overlap must not multiply the work.
            if header.ids.len() as u64 > SECTION_BYTES / 8
                || place.1 > size / (header.attributes.len() as u64 + 1)
            {
                return Err(Error::Damaged("list of events"));
            }
            header.add_attribute::<B>(attribute, words(place, "list of events")?)?;
        }
        if features & 1 << DIR_FORMAT != 0 {
            return Err(Error::Directory);
        }
        if data_bytes == 0 || header.data.end > size {
            header.data.end = if data_bytes == 0 { size } else { header.data.end };
            header.fault = Some(Error::Unfinished);
            return Ok(header);
        }
        let present = (0..64).filter(|feature| features & 1 << feature != 0);
        for (feature, index) in present.zip(0..).filter(|(feature, _)| *feature <= CLOCK_DATA) {
            let name = "description of its events";
            let place = words((header.data.end + 16 * index, 16), name);
            match place.and_then(|place| section((place[0], place[1]), name)) {
                Ok(bytes) => header.add_feature::<B>(feature, &bytes),
                Err(fault) => header.fault = Some(fault),
            }
        }
        Ok(header)
    }

    pub fn add_attribute<B: ByteOrder>(
        &mut self,
        bytes: &[u8],
        ids: Vec<u64>,
    ) -> Result<(), Error> {
        let (attribute, _) =
            PerfEventAttr::parse::<_, B>(bytes).map_err(|_| Error::Damaged("list of events"))?;
        self.ids.extend(ids.into_iter().map(|id| (id, self.attributes.len())));
        self.attributes.push(attribute);
        Ok(())
    }

    pub fn add_feature<B: ByteOrder>(&mut self, feature: u64, bytes: &[u8]) {
        if self.parse_feature(feature, Bytes::<B>::new(bytes)).is_none() {
            self.fault = Some(Error::Damaged("description of its events"));
        }
    }

    fn parse_feature<B: ByteOrder>(&mut self, feature: u64, mut bytes: Bytes<'_, B>) -> Option<()> {
        if let Some((_, key)) = NAMED_FEATURES.iter().find(|(own, _)| *own == feature) {
            self.environment.insert(key, bytes.string()?);
        } else if feature == TRACING_DATA {
            tracepoints::parse(bytes, &mut self.tracepoints)?;
        } else if feature == EVENT_DESC {
            let count = bytes.u32()?;
            let attribute_bytes = bytes.u32()?;
            for _ in 0..count {
                bytes.take(attribute_bytes.into())?;
                let ids = bytes.u32()?;
                self.names.push(bytes.string()?);
                bytes.take(8 * u64::from(ids))?;
            }
        } else if feature == CLOCK_DATA {
            // Its version and the clock's id come first.
            bytes.take(8)?;
            self.epoch_offset_ns = Some(i128::from(bytes.u64()?) - i128::from(bytes.u64()?));
        }
        Some(())
    }
}
