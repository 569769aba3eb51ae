//! A viewer's side of LTTng's live protocol, version 2.4. Numbers are big-endian, and nothing is padded.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use ichno_ctf::limits::METADATA_BYTES;

/// A relay that is silent for this long is taken to be gone.
const TIMEOUT: Duration = Duration::from_secs(5);
const VERSION: [u32; 2] = [2, 4];
/// Of sessions or streams in one answer.
const MOST_ITEMS: u32 = 1 << 20;
const PIECE_BYTES: u64 = 4 << 20;
const OK: u32 = 1;

#[derive(Clone, Copy)]
enum Command {
    Connect = 1,
    ListSessions = 2,
    Attach = 3,
    NextIndex = 4,
    Packet = 5,
    Metadata = 6,
    NewStreams = 7,
    CreateViewer = 8,
}

pub(super) struct Session {
    pub id: u64,
    pub live_timer: Duration,
    pub host: String,
    pub name: String,
}

pub(super) struct StreamName {
    pub id: u64,
    pub trace: u64,
    pub is_metadata: bool,
    pub folder: String,
    pub name: String,
}

pub(super) enum Attachment {
    Streams(Vec<StreamName>),
    /// Another viewer has it, or the relay has not yet noticed that one has gone.
    Taken,
    NotLive,
    Gone,
}

pub(super) enum Index {
    Packet {
        offset: u64,
        bytes: u64,
        end: u64,
    },
    /// The stream has no event up to this value of its clock.
    Quiet(u64),
    Later,
    Closed,
}

pub(super) struct Connection(TcpStream);

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Connection {
    pub fn open(address: &str) -> io::Result<Self> {
        let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in address.to_socket_addrs()? {
            stream = stream.or_else(|_: io::Error| TcpStream::connect_timeout(&address, TIMEOUT));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let mut connection = Self(stream);
        const FOR_COMMANDS: u32 = 1;
        let greeting = [VERSION[0], VERSION[1], FOR_COMMANDS].map(u32::to_be_bytes);
        connection.send(Command::Connect, &[&u64::MAX.to_be_bytes(), greeting.as_flattened()])?;
        connection.long()?;
        let major = connection.word()?;
        let _minor = connection.word()?;
        let _kind = connection.word()?;
        if major != VERSION[0] {
            return Err(invalid("it does not speak version 2 of LTTng's live protocol"));
        }
        connection.send(Command::CreateViewer, &[])?;
        if connection.word()? != OK {
            return Err(invalid("it refuses a viewer"));
        }
        Ok(connection)
    }

    fn send(&mut self, command: Command, parts: &[&[u8]]) -> io::Result<()> {
        let body = parts.concat();
        let head =
            [&(body.len() as u64).to_be_bytes()[..], &(command as u32).to_be_bytes(), &[0; 4]]
                .concat();
        self.0.write_all(&[head, body].concat())?;
        // The relay writes an answer in pieces, and waits for each to be acknowledged.
        Ok(rustix::net::sockopt::set_tcp_quickack(&self.0, true)?)
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn word(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    fn text<const N: usize>(&mut self) -> io::Result<String> {
        let bytes: [u8; N] = self.bytes()?;
        Ok(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned())
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        let count = Some(self.word()?)
            .filter(|&count| count <= MOST_ITEMS)
            .ok_or_else(|| invalid("its list is impossibly long"))?;
        (0..count).map(|_| item(self)).collect()
    }

    fn copy(&mut self, length: u64, out: &mut Vec<u8>) -> io::Result<()> {
        let count = (&self.0).take(length).read_to_end(out)?;
        if count as u64 == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    pub fn sessions(&mut self) -> io::Result<Vec<Session>> {
        self.send(Command::ListSessions, &[])?;
        self.list(|this| {
            let id = this.long()?;
            let timer = this.word()?;
            let _viewers = this.word()?;
            let _streams = this.word()?;
            Ok(Session {
                id,
                live_timer: Duration::from_micros(timer.into()),
                host: this.text::<64>()?,
                name: this.text::<255>()?,
            })
        })
    }

    fn streams(&mut self) -> io::Result<Vec<StreamName>> {
        self.list(|this| {
            Ok(StreamName {
                id: this.long()?,
                trace: this.long()?,
                is_metadata: this.word()? != 0,
                folder: this.text::<4096>()?,
                name: this.text::<255>()?,
            })
        })
    }

    /// The streams begin with the oldest packets that the relay still has.
    pub fn attach(&mut self, session: u64) -> io::Result<Attachment> {
        const FROM_BEGINNING: u32 = 1;
        self.send(
            Command::Attach,
            &[&session.to_be_bytes(), &[0; 8], &FROM_BEGINNING.to_be_bytes()],
        )?;
        let status = self.word()?;
        let streams = self.streams()?;
        Ok(match status {
            OK => Attachment::Streams(streams),
            2 => Attachment::Taken,
            4 => Attachment::NotLive,
            _ => Attachment::Gone,
        })
    }

    /// Also says whether the session is closed.
    pub fn new_streams(&mut self, session: u64) -> io::Result<(Vec<StreamName>, bool)> {
        const NONE_NEW: u32 = 2;
        self.send(Command::NewStreams, &[&session.to_be_bytes()])?;
        let status = self.word()?;
        Ok((self.streams()?, ![OK, NONE_NEW].contains(&status)))
    }

    pub fn next_index(&mut self, stream: u64) -> io::Result<Index> {
        self.send(Command::NextIndex, &[&stream.to_be_bytes()])?;
        let answer: [u8; 64] = self.bytes()?;
        let [offset, bits, _, _, end, _, _, last] =
            std::array::from_fn(|index| u64::from_be_bytes(answer.as_chunks().0[index]));
        match (last >> 32) as u32 {
            OK => Ok(Index::Packet { offset, bytes: bits / 8, end }),
            2 => Ok(Index::Later),
            3 | 6 => Ok(Index::Closed),
            5 => Ok(Index::Quiet(end)),
            _ => Err(invalid("it cannot read one of its streams")),
        }
    }

    /// Returns whether the relay still had it.
    pub fn packet(
        &mut self,
        stream: u64,
        mut offset: u64,
        bytes: u64,
        out: &mut Vec<u8>,
    ) -> io::Result<bool> {
        let end = offset.saturating_add(bytes);
        while offset < end {
            let wanted = (end - offset).min(PIECE_BYTES) as u32;
            self.send(
                Command::Packet,
                &[&stream.to_be_bytes(), &offset.to_be_bytes(), &wanted.to_be_bytes()],
            )?;
            let status = self.word()?;
            let length = self.word()?;
            let _flags = self.word()?;
            if status != OK {
                return Ok(false);
            } else if !(1..=wanted).contains(&length) {
                return Err(invalid("it sends another length than was asked for"));
            }
            self.copy(length.into(), out)?;
            offset += u64::from(length);
        }
        Ok(true)
    }

    /// Appends all that is new.
    pub fn metadata(&mut self, stream: u64, out: &mut Vec<u8>) -> io::Result<()> {
        loop {
            self.send(Command::Metadata, &[&stream.to_be_bytes()])?;
            let length = self.long()?;
            if self.word()? != OK || length == 0 {
                return Ok(());
            } else if length.saturating_add(out.len() as u64) > METADATA_BYTES {
                return Err(invalid("its metadata is past the limit"));
            }
            self.copy(length, out)?;
        }
    }
}
