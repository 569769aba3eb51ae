//! The file's records, one after another, whether or not they are compressed.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use byteorder::ByteOrder;

use crate::bytes::Bytes;
use crate::error::Error;
use crate::header::SECTION_BYTES;

const HEADER_BYTES: usize = 8;
pub(crate) const TRACING_DATA: u32 = 66;
const AUXTRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_PADDED: u32 = 83;

pub(crate) struct Record {
    pub kind: u32,
    pub misc: u16,
    pub body: Vec<u8>,
}

pub(crate) struct Records<'a> {
    file: io::Take<BufReader<&'a File>>,
    /// One stream runs through all compressed records, and its records may span theirs.
    decoder: zstd::stream::write::Decoder<'static, Unpacked>,
}

#[derive(Default)]
struct Unpacked {
    bytes: Vec<u8>,
    /// Those that have been read.
    done: usize,
}

impl Write for Unpacked {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.done));
        if self.bytes.len() as u64 > 16 * SECTION_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> Records<'a> {
    pub fn new(file: &'a File, data: Range<u64>) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(1 << 18, file);
        file.seek(SeekFrom::Start(data.start.min(file.get_ref().metadata()?.len())))?;
        let decoder = zstd::stream::write::Decoder::new(Unpacked::default())?;
        Ok(Self { file: file.take(data.end.saturating_sub(data.start)), decoder })
    }

    pub fn next<B: ByteOrder>(&mut self) -> Result<Option<Record>, Error> {
        self.try_next::<B>().map_err(|_| Error::Damaged("data"))
    }

    fn try_next<B: ByteOrder>(&mut self) -> io::Result<Option<Record>> {
        loop {
            let Unpacked { bytes, done } = self.decoder.get_mut();
            match read::<B>(&mut &bytes[*done..]) {
                Ok(record) => {
                    *done += HEADER_BYTES + record.body.len();
                    return Ok(Some(record));
                }
                Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => return Err(cause),
                Err(_) if self.file.limit() == 0 && *done == bytes.len() => return Ok(None),
                Err(_) => {}
            }
            let mut record = read::<B>(&mut self.file)?;
            let mut body = Bytes::<B>::new(&record.body);
            match record.kind {
                COMPRESSED | COMPRESSED_PADDED => {
                    let size = if record.kind == COMPRESSED { None } else { body.u64() };
                    let packed = body.take(size.unwrap_or(body.rest.len() as u64));
                    self.decoder.write_all(packed.ok_or(io::ErrorKind::InvalidData)?)?;
                    self.decoder.flush()?;
                }
                // The contents of these two follow the record.
                AUXTRACE => {
                    let mut contents = (&mut self.file).take(body.u64().unwrap_or(0));
                    io::copy(&mut contents, &mut io::sink())?;
                    return Ok(Some(record));
                }
                TRACING_DATA => {
                    let size = u64::from(body.u32().unwrap_or(0)).min(SECTION_BYTES);
                    record.body.clear();
                    (&mut self.file).take(size).read_to_end(&mut record.body)?;
                    return Ok(Some(record));
                }
                _ => return Ok(Some(record)),
            }
        }
    }
}

fn read<B: ByteOrder>(input: &mut impl Read) -> io::Result<Record> {
    let mut header = [0; HEADER_BYTES];
    input.read_exact(&mut header)?;
    let size = usize::from(B::read_u16(&header[6..])).checked_sub(HEADER_BYTES);
    let mut body = vec![0; size.ok_or(io::ErrorKind::InvalidData)?];
    input.read_exact(&mut body)?;
    Ok(Record { kind: B::read_u32(&header), misc: B::read_u16(&header[4..]), body })
}
