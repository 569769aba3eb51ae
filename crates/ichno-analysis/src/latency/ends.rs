//! The two ends of a pair, for callers that do their own pairing.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use ichno_ctf::model::Scope;
use ichno_reader::internal::{Decoded, Place};
use ichno_reader::{Error, Reader};

use super::{Measure, Need, needs};
use crate::key;
use crate::walk::Walk;

pub struct Ends(Vec<Need>);

impl Ends {
    pub fn new(reader: &Reader, walk: &Walk, pairs: &Measure) -> Result<Self, Error> {
        needs(reader, walk, pairs, &mut drop).map(Self)
    }

    pub fn depth(&self, class: usize) -> Scope {
        Place::depth(self.0[class].matching.iter().flatten().copied())
    }

    /// A hash of the matched fields, as a beginning and as an end; 0 where it is none.
    #[inline]
    pub fn keys(&self, event: &Decoded<'_>, scratch: &mut Vec<u8>) -> [u64; 2] {
        let Need { begins, ends, matching, .. } = &self.0[event.class_number()];
        [(begins, &matching[0]), (ends, &matching[1])].map(|(&is_it, places)| {
            if !is_it {
                return 0;
            }
            scratch.clear();
            key::push_all(scratch, places.iter().map(|&place| Some(event.get(place))));
            FixedState::default().hash_one(&scratch) | 1
        })
    }
}
