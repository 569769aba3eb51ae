//! Cuts a selection into ranges of packets that other processes can read, and join in time order.

use crate::reader::Reader;
use crate::source::Source;

/// The places where a slice can begin lie at least its size divided by this apart.
const PLACES: u64 = 64;

/// The events of a range of time, with the packet of each file at which reading them begins.
#[derive(Clone, Debug)]
pub struct Slice {
    pub range: (i64, i64),
    /// By stream and file.
    pub starts: Vec<Vec<u64>>,
}

impl Reader {
    /// Selects one of the [`slices`] of a reader like this one.
    pub fn sliced(mut self, slice: Slice) -> Self {
        self.range = slice.range;
        self.starts = slice.starts.into();
        self
    }
}

struct Place {
    offset: u64,
    /// Of the packets from here to the next place.
    bytes: u64,
    begin: i64,
    /// No event before this place is later.
    latest_before: i64,
}

/// Slices of about `bytes` each. Only one, unless all packets have full and sound times.
pub fn slices(reader: &Reader, bytes: u64) -> Vec<Slice> {
    let of_stream = |source: &Source| -> Option<Vec<_>> {
        (0..source.stream.files.len()).map(|file| places(source, file, bytes / PLACES)).collect()
    };
    let Some(streams) = reader.sources(0).map(|s| of_stream(&s)).collect::<Option<Vec<_>>>() else {
        return vec![Slice { range: reader.range, starts: Vec::new() }];
    };
    let (first, last) = reader.range;
    let all = streams.iter().flatten().flatten();
    let mut selected: Vec<_> = all.filter(|place| (first..=last).contains(&place.begin)).collect();
    selected.sort_by_key(|place| place.begin);

    let mut begins = vec![first];
    let mut taken = 0;
    for place in selected {
        if taken >= bytes && Some(&place.begin) > begins.last() {
            begins.push(place.begin);
            taken = 0;
        }
        taken += place.bytes;
    }
    let ends = begins[1..].iter().map(|next| next - 1).chain([last]);
    let slice = |(&begin, end)| {
        let start = |places: &Vec<Place>| {
            let passed = places.partition_point(|place| place.latest_before < begin);
            places[..passed].last().map_or(0, |place| place.offset)
        };
        let starts = streams.iter().map(|files| files.iter().map(start).collect()).collect();
        Slice { range: (begin, end), starts }
    };
    begins.iter().zip(ends).map(slice).collect()
}

fn places(source: &Source, file: usize, spacing: u64) -> Option<Vec<Place>> {
    let mut walker = source.stream.walker(file, 0);
    let mut damage = Vec::new();
    let mut places = Vec::<Place>::new();
    let mut latest_before = i64::MIN;
    let mut next = walker.next(&mut damage);
    while let Some(packet) = next {
        next = walker.next(&mut damage);
        let is_sound = packet.is_absolute() && packet.flaws.is_empty() && damage.is_empty();
        let time = |cycles: Option<u64>| source.time(packet.head.stream, cycles?);
        let begin = time(packet.begin).filter(|_| is_sound && !source.watch.is_cancelled())?;
        match places.last_mut() {
            Some(place) if place.bytes < spacing => place.bytes += packet.size,
            _ => places.push(Place {
                offset: packet.offset,
                bytes: packet.size,
                begin,
                latest_before,
            }),
        }
        latest_before = latest_before.max(time(packet.latest(next.as_ref())).unwrap_or(i64::MAX));
    }
    Some(places)
}
