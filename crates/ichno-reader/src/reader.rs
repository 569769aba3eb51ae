//! Opening, selecting and iterating.

use std::path::Path;

use crate::item::Items;
use crate::note::Error;

/// Open traces and a selection of their events. Cloning is cheap, and each iteration starts anew.
#[derive(Clone, Debug)]
pub struct Reader(ichno_stream::Reader);

impl Reader {
    /// Opens every trace in and under `folders`. This reads metadata and packet headers: one a file for LTTng and
    /// ichno, and up to all of them for other tracers.
    /// A zip or tar archive, or a `perf.data` file, is unpacked to a temporary file first.
    ///
    /// # Errors
    /// If a folder cannot be read or holds no trace, or if no trace has usable metadata. Where
    /// only some metadata is unusable, that arrives as [`Item::Damage`](crate::Item::Damage).
    pub fn open<P: AsRef<Path>>(folders: impl IntoIterator<Item = P>) -> Result<Self, Error> {
        ichno_stream::Reader::open(folders).map(Self).map_err(Error)
    }

    /// Selects events at or after `time_ns`. Reading then seeks there, skipping whole packets.
    ///
    /// # Errors
    /// If a stream has no clock.
    pub fn begin(self, time_ns: i64) -> Result<Self, Error> {
        self.0.begin(time_ns).map(Self).map_err(Error)
    }

    /// Selects events at or before `time_ns`.
    ///
    /// # Errors
    /// If a stream has no clock.
    pub fn end(self, time_ns: i64) -> Result<Self, Error> {
        self.0.end(time_ns).map(Self).map_err(Error)
    }

    /// Selects events whose name matches one of `globs`, in which `*` is any text and `?` any
    /// character. Losses stay, since nobody knows which events they held.
    ///
    /// # Errors
    /// If a name without wildcards is not in the metadata; the message has the nearest names.
    pub fn named<S: AsRef<str>>(self, globs: impl IntoIterator<Item = S>) -> Result<Self, Error> {
        self.0.named(globs).map(Self).map_err(Error)
    }

    /// The selected items of all streams, by time. Events of equal time go by stream.
    pub fn items(&self) -> Items {
        Items(self.0.items())
    }

    /// Splits the selection into parts that can be read independently, on any thread. Together
    /// they hold each item once. Each is about `bytes` of one stream, in whole packets; a stream
    /// whose packets do not give the clock's full value stays in one part.
    pub fn partitions(&self, bytes: u64) -> impl Iterator<Item = Partition> + Send + use<> {
        self.0.partitions(bytes).map(Partition)
    }
}

/// Part of a selection; see [`Reader::partitions`].
#[derive(Clone, Debug)]
pub struct Partition(ichno_stream::Partition);

impl Partition {
    /// This part's items, by time.
    pub fn items(&self) -> Items {
        Items(self.0.items())
    }
}
