//! Takes numbers and strings from the front of some bytes, in the file's byte order.

use std::marker::PhantomData;

use byteorder::ByteOrder;

pub(crate) struct Bytes<'a, B> {
    pub rest: &'a [u8],
    order: PhantomData<B>,
}

impl<'a, B: ByteOrder> Bytes<'a, B> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, order: PhantomData }
    }

    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(count).ok()?)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.take(4).map(B::read_u32)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.take(8).map(B::read_u64)
    }

    /// All that is left, as ids.
    pub fn ids(mut self) -> Vec<u64> {
        std::iter::from_fn(|| self.u64()).collect()
    }

    pub fn terminated(&mut self) -> Option<String> {
        let text = until_zero(self.rest);
        self.take(text.len() as u64 + 1)?;
        Some(String::from_utf8_lossy(text).into_owned())
    }

    /// A string after its length, which includes zeros at its end.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(String::from_utf8_lossy(until_zero(self.take(length.into())?)).into_owned())
    }
}

pub(crate) fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
