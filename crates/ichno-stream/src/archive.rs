//! Unpacks zip and tar archives.
//!
//! Streams are read at many offsets at once, which compressed data does not allow. So the members
//! are laid end to end in one temporary file. That file has no name: no member's path is ever
//! created, and nothing is left behind however the process ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::error::Error;
use crate::file::DataFile;
use crate::note::Damage;

const LIMIT_GIB: u64 = 64;

pub(crate) struct Unpacked {
    /// Their paths begin with the archive's.
    pub files: Vec<DataFile>,
    pub damage: Vec<Damage>,
}

/// `None` if the file at `path`, which begins with `start`, is no archive.
pub(crate) fn unpack(path: &Path, file: File, start: &[u8]) -> Result<Option<Unpacked>, Error> {
    let input = BufReader::new(file);
    let mut store = Store::new(path)?;
    match start {
        [b'P', b'K', 3, 4, ..] => store.add_zip(input)?,
        [0x1F, 0x8B, ..] => store.add_tar(flate2::bufread::MultiGzDecoder::new(input))?,
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
            let decoder = zstd::Decoder::with_buffer(input);
            store.add_tar(decoder.map_err(|cause| Error::unreadable(path, cause))?)?;
        }
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => {
            store.add_tar(lzma_rust2::XzReader::new(input, true))?;
        }
        _ if start.get(257..262) == Some(b"ustar") => store.add_tar(input)?,
        _ => return Ok(None),
    }
    Ok(Some(store.finish()))
}

struct Store<'a> {
    archive: &'a Path,
    file: File,
    length: u64,
    /// Each member's start and size. A later member replaces an earlier one of the same name.
    members: BTreeMap<PathBuf, (u64, u64)>,
    damage: Vec<Damage>,
    buffer: Vec<u8>,
}

impl<'a> Store<'a> {
    fn new(archive: &'a Path) -> Result<Self, Error> {
        Ok(Self {
            archive,
            file: tempfile::tempfile().map_err(|cause| no_room(archive, cause))?,
            length: 0,
            members: BTreeMap::new(),
            damage: Vec::new(),
            buffer: vec![0; 1 << 18],
        })
    }

    fn add_zip(&mut self, input: BufReader<File>) -> Result<(), Error> {
        let archive = self.archive;
        let unreadable = |cause| Error::unreadable(archive, io::Error::other(cause));
        let mut zip = zip::ZipArchive::new(input).map_err(unreadable)?;
        for index in 0..zip.len() {
            let mut member = zip.by_index(index).map_err(unreadable)?;
            if member.is_file() {
                // Some programs on Windows write backslashes.
                let name = String::from_utf8_lossy(member.name_raw()).replace('\\', "/");
                self.add(name.as_ref(), member.size(), &mut member)?;
            }
        }
        Ok(())
    }

    fn add_tar(&mut self, input: impl Read) -> Result<(), Error> {
        let mut tar = tar::Archive::new(input);
        let members = tar.entries().map_err(|cause| Error::unreadable(self.archive, cause))?;
        for member in members {
            let mut member = match member {
                Ok(member) => member,
                Err(cause) => return self.end_early(cause),
            };
            let name = member.path().unwrap_or_default().into_owned();
            let kind = member.header().entry_type();
            if kind.is_hard_link() {
                let target = member.link_name().ok().flatten().unwrap_or_default();
                if let Some(&range) = self.members.get(&self.path_of(&target)) {
                    self.members.insert(self.path_of(&name), range);
                }
            } else if (kind.is_file() || kind.is_gnu_sparse())
                && !self.add(&name, member.size(), &mut member)?
            {
                return Ok(());
            }
        }
        // The checksum of the compressed data comes after the last member.
        let mut padding = tar.into_inner().take(1 << 20);
        io::copy(&mut padding, &mut io::sink()).map(drop).or_else(|cause| self.end_early(cause))
    }

    fn end_early(&mut self, cause: io::Error) -> Result<(), Error> {
        if self.members.is_empty() {
            // The library's own message would quote the bytes that it took for a header.
            let cause = io::Error::new(cause.kind(), "it holds no tar archive, or a damaged one");
            return Err(Error::unreadable(self.archive, cause));
        }
        let message = format!(
            "{}: {}\n  the archive is damaged; the files that could be unpacked were read",
            self.archive.display(),
            cause.to_string().escape_debug()
        );
        self.damage.push(Damage::new(self.archive, None, message));
        Ok(())
    }

    fn path_of(&self, name: &Path) -> PathBuf {
        let parts = name.components().filter(|part| matches!(part, Component::Normal(_)));
        self.archive.join(parts.collect::<PathBuf>())
    }

    /// Returns whether the member was whole. What there is of it is kept in any case.
    fn add(&mut self, name: &Path, size: u64, member: &mut impl Read) -> Result<bool, Error> {
        if self.length.saturating_add(size) > LIMIT_GIB << 30 {
            let path = self.archive.to_owned();
            return Err(Error::LargeArchive { path, limit_gib: LIMIT_GIB });
        }
        let start = self.length;
        // A zip member's checksum is verified by the read that finds its end.
        let mut member = member.take(size + 1);
        let fault = loop {
            let count = match member.read(&mut self.buffer) {
                Ok(0) if self.length - start == size => break None,
                Ok(0) => break Some(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => count,
                Err(cause) => break Some(cause),
            };
            let written = self.file.write_all_at(&self.buffer[..count], self.length);
            written.map_err(|cause| no_room(self.archive, cause))?;
            self.length += count as u64;
        };
        let path = self.path_of(name);
        let found = self.length - start;
        if let Some(cause) = &fault {
            let message = format!(
                "{}: {cause}\n  the archive is damaged; {found} of the file's {size} bytes were \
                 read, and may be wrong",
                path.display()
            );
            self.damage.push(Damage::new(&path, None, message));
        }
        self.members.insert(path, (start, found));
        Ok(fault.is_none())
    }

    fn finish(self) -> Unpacked {
        let file = Arc::new(self.file);
        let member = |(path, (start, size))| DataFile::unpacked(path, file.clone(), start, size);
        Unpacked { files: self.members.into_iter().map(member).collect(), damage: self.damage }
    }
}

pub(crate) fn no_room(path: &Path, cause: io::Error) -> Error {
    Error::NoRoom { path: path.to_owned(), cause: Arc::new(cause) }
}
