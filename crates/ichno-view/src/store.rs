//! Keeps the indexes of large traces in the user's cache folder, for the next time.
//!
//! A file holds a key, the index and a checksum. The key describes all that the index was made from,
//! this program included, so the format needs no version.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use flate2::{Crc, CrcWriter};
use ichno_model::Pairing;
use procfs::process::{MMapPath, Process};

use crate::index::Index;
use crate::options::Options;
use crate::scan::Source;

/// A trace with fewer segments is read again as quickly.
const FEWEST_SEGMENTS: usize = 4;
/// The folder keeps the indexes that were used last, up to both of these.
const FILES: usize = 32;
const BYTES: u64 = 1 << 30;
/// A file that changed more recently could change again without its times showing it.
const SETTLED: Duration = Duration::from_secs(2);

pub struct Store {
    path: PathBuf,
    inputs: Vec<PathBuf>,
    /// What [`stamps`] said of the inputs before they were read.
    stamps: String,
    key: String,
}

/// The file that holds this code, which is a library where Python runs the command.
fn own_file() -> Option<PathBuf> {
    let address = own_file as fn() -> Option<PathBuf> as usize as u64;
    let mut maps = Process::myself().ok()?.maps().ok()?.into_iter();
    match maps.find(|map| (map.address.0..map.address.1).contains(&address))?.pathname {
        MMapPath::Path(path) => Some(path).filter(|path| path.exists()),
        _ => None,
    }
}

/// No program can set a file's time of change, as one can its time of modification.
fn changed(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}

/// The identity, size and change time of each file; `None` if one has only just changed.
/// The members of an archive have no file, but the archive has.
fn stamps(paths: &[PathBuf]) -> Option<String> {
    let stamp = |path: &PathBuf| match fs::metadata(path) {
        Ok(file) if file.is_file() => (changed(&file).elapsed().ok()? >= SETTLED)
            .then(|| format!("{:?}\n", (path, file.dev(), file.ino(), file.len(), changed(&file)))),
        _ => Some(format!("{path:?}\n")),
    };
    paths.iter().map(stamp).collect()
}

fn folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let usual = || Some(std::env::home_dir()?.join(".cache"));
    Some(chosen.filter(|path| path.is_absolute()).or_else(usual)?.join("ichno/view"))
}

impl Store {
    /// `None` where the traces may still change.
    pub fn new(source: &Source, pairing: Option<&Pairing>, options: &Options) -> Option<Self> {
        let reader = Some(&source.reader).filter(|reader| !reader.is_growing())?;
        let catalog = reader.catalog();
        let mut inputs = [&options.names[..], &options.binaries, &[own_file()?]].concat();
        inputs.extend(catalog.traces.iter().map(|trace| trace.path.join("metadata")));
        inputs.extend(catalog.streams.iter().flat_map(|own| own.paths().map(Path::to_owned)));

        let names = Vec::from_iter(options.names.iter().map(|name| fs::canonicalize(name).ok()));
        let question = format!("{:?}", (names, &options.selection, reader.range(), pairing));
        let name = BuildHasherDefault::<DefaultHasher>::default().hash_one(&question);
        let offsets = Vec::from_iter(catalog.traces.iter().map(|own| reader.correction(own)));
        let sizes = Vec::from_iter(catalog.streams.iter().map(|stream| stream.bytes()));
        let labels = &source.survey.entities.labels;
        let stamps = stamps(&inputs)?;
        let key = format!("{question} {:?} {stamps}", (offsets, sizes, labels, reader.mapping()));
        Some(Self { path: folder()?.join(format!("{name:016x}")), inputs, stamps, key })
    }

    pub fn load(&self) -> Option<Index> {
        let bytes = fs::read(&self.path).ok()?;
        let (rest, checksum) = bytes.split_last_chunk()?;
        let (key, index) = postcard::take_from_bytes::<&str>(rest).ok()?;
        let mut crc = Crc::new();
        crc.update(rest);
        if key != self.key || crc.sum() != u32::from_le_bytes(*checksum) {
            return None;
        }
        let _ = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        postcard::from_bytes(index).ok()
    }

    pub fn save(&self, index: &Index) -> io::Result<()> {
        let is_unchanged = stamps(&self.inputs).as_ref() == Some(&self.stamps);
        if index.segments.len() < FEWEST_SEGMENTS || !is_unchanged {
            return Ok(());
        }
        let folder = self.path.parent().expect("it was joined to one");
        // An index has the names of a trace's threads and functions.
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut out = BufWriter::new(CrcWriter::new(tempfile::NamedTempFile::new_in(folder)?));
        postcard::to_io(&(&self.key, index), &mut out).map_err(io::Error::other)?;
        let summed = out.into_inner().map_err(io::IntoInnerError::into_error)?;
        let checksum = summed.crc().sum();
        let mut file = summed.into_inner();
        file.write_all(&checksum.to_le_bytes())?;
        file.persist(&self.path)?;
        forget_oldest(folder)
    }
}

fn forget_oldest(folder: &Path) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        files.push((Reverse(metadata.modified()?), metadata.len(), entry.path()));
    }
    files.sort();
    let mut total = 0;
    for (newer, (_, bytes, path)) in files.into_iter().enumerate() {
        total += bytes;
        if newer >= FILES || total > BYTES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
