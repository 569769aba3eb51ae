//! One record of a ring, as `ichno_ring::layout` specifies it.

use ichno_ring::layout::RECORD_HEADER;

pub(super) struct Record<'a> {
    pub class: u16,
    pub cpu: u16,
    pub stamp: u64,
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// After a wrong size nothing can be found. The next totals tell what is skipped.
    #[inline(always)]
    pub fn first(records: &'a [u8]) -> Option<Self> {
        let header = records.first_chunk::<RECORD_HEADER>()?;
        let size = u32::from_ne_bytes(header.as_chunks().0[0]) as usize;
        let [class, cpu] = [2, 3].map(|index| u16::from_ne_bytes(header.as_chunks().0[index]));
        let stamp = u64::from_ne_bytes(header.as_chunks().0[1]);
        Some(Self { class, cpu, stamp, payload: records.get(RECORD_HEADER..size)? })
    }
}
