//! Follows the traces in and under a folder, wherever rotation moves their files.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::feed::{Feed, Progress};
use super::presence::Recorder;
use super::rounds::Rounds;
use super::tail::{Tail, is_archived};
use crate::discover::{may_be_stream, read_metadata};
use crate::error::Error;
use crate::item::Item;
use crate::recording::{ichno_format, is_unfinished};
use crate::trace::Correction;

/// A packet of another tracer waits this long for those that its other streams write at the same time.
const RIPENING: Duration = Duration::from_millis(30);
/// A stream's next packet is awaited for twice as long as its last one took to fill, up to this.
const PATIENCE: Duration = Duration::from_secs(2);
/// For this long, a recorder may be about to show itself, and metadata about to be completed.
const GRACE: Duration = Duration::from_secs(1);
/// Links may form a loop.
const DEEPEST: usize = 16;

/// A folder that has metadata.
struct Chunk {
    /// What its metadata's file looked like when it was last read.
    stamp: (u64, u64, i64, i64),
    trace: Option<usize>,
    found_at: Instant,
    recorder: Option<Recorder>,
    /// The recorder's last word on how far it has written.
    progress: Option<u64>,
    is_listed: bool,
}

pub(super) struct Disk {
    root: PathBuf,
    chunks: BTreeMap<PathBuf, Chunk>,
    /// By inode, each with its trace.
    tails: HashMap<(u64, u64), (Tail, usize)>,
    finished: HashSet<PathBuf>,
    /// Times that the streams had reached, each with the moment at which that was seen.
    ripening: VecDeque<(Instant, i64)>,
    ripe_until: i64,
    start: Instant,
    has_warned: bool,
    has_told_of_metadata: bool,
}

/// The inodes and the paths of a chunk's streams.
type Listing = Vec<((u64, u64), PathBuf)>;

impl Disk {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            chunks: BTreeMap::new(),
            tails: HashMap::new(),
            finished: HashSet::new(),
            ripening: VecDeque::new(),
            ripe_until: i64::MIN,
            start: Instant::now(),
            has_warned: false,
            has_told_of_metadata: false,
        }
    }

    fn list(&self, folder: &Path, depth: usize, found: &mut Vec<(PathBuf, Listing)>) {
        let Some(status) = fs::metadata(folder)
            .ok()
            .filter(|_| depth < DEEPEST && !self.finished.contains(folder))
        else {
            return;
        };
        let mut files = Vec::new();
        let mut has_metadata = false;
        let mut subfolders = Vec::new();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            has_metadata |= entry.file_name() == "metadata";
            if kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()) {
                subfolders.push(entry.path());
            } else if may_be_stream(&entry.file_name()) {
                files.push(((status.dev(), entry.ino()), entry.path()));
            }
        }
        if has_metadata {
            files.sort_by(|one, other| one.1.cmp(&other.1));
            found.push((folder.to_owned(), files));
        }
        subfolders.sort();
        for subfolder in subfolders.iter().filter(|path| !(has_metadata && path.ends_with("index")))
        {
            self.list(subfolder, depth + 1, found);
        }
    }

    /// Reads the chunk's metadata if that has changed. Returns its trace, once it has one.
    fn describe(&mut self, folder: &Path, rounds: &mut Rounds) -> Result<Option<usize>, Error> {
        let chunk = self.chunks.entry(folder.to_owned()).or_insert_with(|| Chunk {
            stamp: Default::default(),
            trace: None,
            found_at: Instant::now(),
            recorder: None,
            progress: None,
            is_listed: true,
        });
        chunk.is_listed = true;
        let path = folder.join("metadata");
        let Ok(status) = fs::metadata(&path) else { return Ok(chunk.trace) };
        let stamp = (status.ino(), status.len(), status.mtime(), status.mtime_nsec());
        if stamp == chunk.stamp || status.len() == 0 {
            return Ok(chunk.trace);
        }
        let is_settled =
            status.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > GRACE));
        match read_metadata(&path).and_then(|bytes| rounds.describe(&path, &bytes)) {
            Ok(trace) => {
                chunk.stamp = stamp;
                chunk.trace = Some(trace);
            }
            Err(error) if is_settled && path.exists() => return Err(error),
            Err(_) => {}
        }
        Ok(chunk.trace)
    }

    /// It must come before the files are read, since it tells what they have by then.
    fn ask_recorders(&mut self, rounds: &Rounds) {
        for (folder, chunk) in &mut self.chunks {
            let Some(class) = chunk
                .trace
                .map(|trace| rounds.traces[trace].class())
                .filter(|class| ichno_format(class) > 0)
            else {
                continue;
            };
            chunk.recorder = chunk.recorder.take().filter(Recorder::is_running);
            if chunk.recorder.is_none()
                && (chunk.found_at.elapsed() < GRACE || is_unfinished(class))
            {
                chunk.recorder = Recorder::of(folder);
            }
            chunk.progress =
                chunk.recorder.as_ref().and_then(|recorder| recorder.progress().or(chunk.progress));
        }
    }

    fn read_files(&mut self, rounds: &mut Rounds) -> Result<(), Error> {
        let mut ordered: Vec<_> = self
            .tails
            .values_mut()
            .filter_map(|(tail, trace)| Some((tail.next_order(*trace, rounds)?, tail, *trace)))
            .collect();
        ordered.sort_by(|one, other| (one.0, &one.1.path).cmp(&(other.0, &other.1.path)));
        for (_, tail, trace) in ordered {
            let is_new = tail.read(trace, rounds)?;
            if let Some(rank) =
                tail.stream.filter(|_| is_new && ichno_format(rounds.traces[trace].class()) == 0)
            {
                let stream = &mut rounds.streams[rank];
                let patience =
                    Duration::from_nanos(stream.last_span_ns()).saturating_mul(2).min(PATIENCE);
                stream.awaited_until = Some(Instant::now() + patience.saturating_sub(tail.age()));
            }
        }
        Ok(())
    }

    fn tell_of_late_metadata(&mut self, rounds: &mut Rounds) {
        let is_late = self
            .chunks
            .values()
            .any(|chunk| chunk.trace.is_none() && chunk.found_at.elapsed() > GRACE)
            || self.tails.values().any(|(tail, _)| tail.has_long_awaited_metadata());
        if is_late && !std::mem::replace(&mut self.has_told_of_metadata, true) {
            rounds.notes.push(Item::warning(
                "some events wait for the metadata that describes them\n  \
                 LTTng writes that at a stop or a rotation, or all along after \
                 `lttng enable-channel -u metadata --switch-timer 100000`",
            ));
        }
    }

    fn progress(&mut self, rounds: &mut Rounds) -> Progress {
        self.ripening.push_back((Instant::now(), rounds.known_until()));
        while let Some((_, time)) =
            self.ripening.pop_front_if(|(seen, _)| seen.elapsed() >= RIPENING)
        {
            self.ripe_until = time;
        }
        let mut progress = Progress {
            bound: i64::MAX,
            complete_until: None,
            is_over: !rounds.is_behind() && self.chunks.values().any(|chunk| chunk.trace.is_some()),
        };
        for chunk in self.chunks.values() {
            let Some(trace) = chunk.trace.map(|trace| &rounds.traces[trace]) else { continue };
            let is_young = chunk.found_at.elapsed() < GRACE;
            let told = chunk
                .progress
                .zip(trace.scale(0, Correction::default()))
                .and_then(|(cycles, scale)| scale.to_ns(cycles));
            let is_own = ichno_format(trace.class()) > 0;
            let has_ended =
                is_own && chunk.recorder.is_none() && !(is_young && is_unfinished(trace.class()));
            progress.is_over &= has_ended;
            progress.complete_until = progress.complete_until.into_iter().chain(told).min();
            progress.bound = progress.bound.min(match told {
                Some(time) => time,
                None if has_ended => i64::MAX,
                None if is_own && is_young => i64::MIN,
                None => self.ripe_until,
            });
        }
        if progress.is_over {
            let killed = self.chunks.iter().filter(|(_, chunk)| {
                chunk.trace.is_some_and(|trace| is_unfinished(rounds.traces[trace].class()))
            });
            let warnings: Vec<_> = killed.map(|(folder, _)| Item::warning(format!("{}: the recorder was killed or has failed, so the last events may be missing", folder.display()))).collect();
            rounds.notes.extend(warnings);
        }
        progress
    }
}

impl Feed for Disk {
    fn poll(&mut self, rounds: &mut Rounds) -> Result<Progress, Error> {
        if self.root.is_file() {
            return Err(Error::UnknownFile(self.root.clone()));
        }
        self.ask_recorders(rounds);
        let mut found = Vec::new();
        self.list(&self.root, 0, &mut found);
        if found.is_empty()
            && self.finished.is_empty()
            && self.start.elapsed() > GRACE
            && !std::mem::replace(&mut self.has_warned, true)
        {
            rounds.notes.push(Item::warning(format!(
                "there is no trace under {} so far",
                self.root.display()
            )));
        }
        let known = self.chunks.len();
        for chunk in self.chunks.values_mut() {
            chunk.is_listed = false;
        }
        let mut listed = HashSet::new();
        for (folder, files) in &found {
            let Some(trace) = self.describe(folder, rounds)? else { continue };
            for (inode, path) in files {
                listed.insert(*inode);
                if let Some((tail, _)) = self.tails.get_mut(inode) {
                    tail.path.clone_from(path);
                } else if let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() {
                    self.tails.insert(*inode, (Tail::new(file.into(), path.clone()), trace));
                }
            }
        }
        if self.chunks.len() > known {
            self.ask_recorders(rounds);
        }
        self.read_files(rounds)?;
        // A packet that was added just now may need metadata that was too.
        for (folder, _) in &found {
            self.describe(folder, rounds)?;
        }
        self.tell_of_late_metadata(rounds);
        let progress = self.progress(rounds);
        self.tails.retain(|inode, (tail, _)| tail.is_behind || listed.contains(inode));
        let has_current =
            self.chunks.iter().any(|(folder, chunk)| chunk.is_listed && !is_archived(folder));
        // The last chunk stays, since it is the way to the recorder.
        self.chunks.retain(|_, chunk| chunk.is_listed || !has_current);
        if !rounds.is_behind() {
            let archived = self.chunks.extract_if(.., |folder, chunk| {
                has_current && is_archived(folder) && chunk.found_at.elapsed() > GRACE
            });
            self.finished.extend(archived.map(|(folder, _)| folder));
        }
        Ok(progress)
    }
}
