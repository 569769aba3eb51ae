//! `--keep`: the events that every chunk and snapshot of a trace gets, however old they are.
//!
//! They have streams of their own, whose files are the same everywhere. Whoever reads several chunks
//! together thus gets each event once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ichno_capture::Thread;

use super::file::{self, StreamFile};
use super::schema::{Head, Layout};
use super::stream::Stream;
use super::streams::Encoded;
use crate::Error;

/// Further events are recorded as any other.
const MOST_BYTES: usize = 32 << 20;
/// Keeps these streams' ids apart from the others'.
const FIRST_STREAM: u64 = 1 << 33;

struct Waiting {
    thread: Thread,
    class: u16,
    time: u64,
    cpu: u32,
    payload: Vec<u8>,
}

/// A process tells of its retained events late, so one stream cannot take them all.
struct KeptStream {
    stream: Stream,
    owner: Thread,
    next: Head,
    heads: Vec<Head>,
    bytes: Vec<u8>,
    /// In the current chunk, with how many of the packets it has.
    file: Option<(StreamFile, usize)>,
}

#[derive(Default)]
pub(super) struct KeptEvents {
    waiting: Vec<Waiting>,
    streams: Vec<KeptStream>,
    bytes: usize,
    pub count: u64,
}

fn name(index: usize) -> String {
    format!("kept_{index}")
}

impl KeptEvents {
    /// Returns whether there was room.
    pub fn push(
        &mut self,
        thread: Thread,
        Encoded { class, time, cpu, payload }: Encoded<'_>,
    ) -> bool {
        self.bytes = self.bytes.saturating_add(size_of::<Head>() + payload.len());
        if self.bytes > MOST_BYTES {
            return false;
        }
        self.waiting.push(Waiting { thread, class, time, cpu, payload: payload.to_vec() });
        self.count += 1;
        true
    }

    /// Makes packets of the new events, and adds those to `shown` under their files' paths in `folder`.
    pub fn pack(
        &mut self,
        layout: &Layout,
        template: Head,
        mut shown: Option<(&Path, &mut BTreeMap<PathBuf, Vec<u8>>)>,
    ) {
        self.waiting.sort_by_key(|event| event.time);
        for Waiting { thread, class, time, cpu, payload } in self.waiting.drain(..) {
            let index =
                self.streams.iter().position(|kept| kept.stream.time <= time).unwrap_or_else(
                    || {
                        let mut stream = Stream::default();
                        stream.set_owner(thread, layout);
                        let next =
                            Head { stream: FIRST_STREAM + self.streams.len() as u64, ..template };
                        self.streams.push(KeptStream {
                            stream,
                            owner: thread,
                            next,
                            heads: Vec::new(),
                            bytes: Vec::new(),
                            file: None,
                        });
                        self.streams.len() - 1
                    },
                );
            let kept = &mut self.streams[index];
            if std::mem::replace(&mut kept.owner, thread) != thread {
                kept.stream.set_owner(thread, layout);
            }
            kept.stream.push(class, time, cpu, &payload);
        }
        for (index, kept) in self.streams.iter_mut().enumerate() {
            kept.stream.close_packet();
            let start = kept.bytes.len();
            kept.heads.extend(kept.stream.batch.encode(
                &mut kept.next,
                &mut kept.bytes,
                file::padded,
            ));
            kept.stream.batch.clear();
            if let Some((folder, files)) = shown.as_mut().filter(|_| kept.bytes.len() > start) {
                files.entry(folder.join(name(index))).or_default().extend(&kept.bytes[start..]);
            }
        }
    }

    /// Adds the packets that the chunk in `folder` lacks.
    pub fn write(&mut self, folder: &Path) -> Result<(), Error> {
        for (index, kept) in self.streams.iter_mut().enumerate() {
            let (file, written) =
                kept.file.get_or_insert_with(|| (StreamFile::new(folder.join(name(index))), 0));
            let heads = &kept.heads[std::mem::replace(written, kept.heads.len())..];
            file.append(heads, &mut kept.bytes[file.end as usize..].to_vec(), &mut Vec::new())?;
        }
        Ok(())
    }

    /// The next chunk gets all of them again.
    pub fn close(&mut self, is_whole: bool) -> Result<(), Error> {
        let files = self.streams.iter_mut().filter_map(|kept| kept.file.take());
        let results: Vec<_> = files.map(|(mut file, _)| file.close(is_whole)).collect();
        results.into_iter().collect()
    }

    pub fn copy(&self, folder: &Path) -> Result<(), Error> {
        for (index, kept) in self.streams.iter().enumerate() {
            file::replace(folder, &name(index), &kept.bytes)?;
        }
        Ok(())
    }
}
