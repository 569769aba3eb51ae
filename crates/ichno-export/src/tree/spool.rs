//! Each thread's text, which can be cut back, in memory while it is small and then in a file.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use ichno_model::grown;

const MEMORY: usize = 32 << 20;

#[derive(Default)]
struct Text {
    /// Where its first parts are in the file, and their length together.
    extents: Vec<Range<u64>>,
    stored: u64,
    recent: Vec<u8>,
}

#[derive(Default)]
pub struct Spool {
    /// By thread.
    texts: Vec<Text>,
    in_memory: usize,
    file: Option<File>,
    file_bytes: u64,
    pub error: Option<io::Error>,
}

impl Spool {
    pub fn len(&self, thread: u32) -> u64 {
        self.texts.get(thread as usize).map_or(0, |text| text.stored + text.recent.len() as u64)
    }

    pub fn append(&mut self, thread: u32, bytes: &[u8]) {
        grown(&mut self.texts, thread).recent.extend_from_slice(bytes);
        self.in_memory += bytes.len();
        if self.in_memory > MEMORY && self.error.is_none() {
            self.error = self.store().err();
        }
    }

    pub fn truncate(&mut self, thread: u32, length: u64) {
        let text = grown(&mut self.texts, thread);
        let kept = text.recent.len().min(length.saturating_sub(text.stored) as usize);
        self.in_memory -= text.recent.len() - kept;
        text.recent.truncate(kept);
        while text.stored > length
            && let Some(last) = text.extents.last_mut()
        {
            let cut = (text.stored - length).min(last.end - last.start);
            last.end -= cut;
            text.stored -= cut;
            text.extents.pop_if(|last| last.is_empty());
        }
    }

    fn store(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        for text in self.texts.iter_mut().filter(|text| !text.recent.is_empty()) {
            let recent = std::mem::take(&mut text.recent);
            self.in_memory -= recent.len();
            file.write_all_at(&recent, self.file_bytes)?;
            text.extents.push(self.file_bytes..self.file_bytes + recent.len() as u64);
            text.stored += recent.len() as u64;
            self.file_bytes += recent.len() as u64;
        }
        Ok(())
    }

    pub fn copy(&self, thread: u32, out: &mut dyn Write) -> io::Result<()> {
        let text = &self.texts[thread as usize];
        for (extent, file) in text.extents.iter().zip(self.file.iter().cycle()) {
            let mut bytes = vec![0; (extent.end - extent.start) as usize];
            file.read_exact_at(&mut bytes, extent.start)?;
            out.write_all(&bytes)?;
        }
        out.write_all(&text.recent)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_can_be_cut_back_into_what_is_stored() {
        let mut spool = super::Spool::default();
        for part in ["abc", "def", "ghi"] {
            spool.append(0, b"-");
            spool.append(1, part.as_bytes());
            spool.store().unwrap();
        }
        spool.append(1, b"jk");
        spool.truncate(1, 4);
        spool.append(1, b"!");
        let mut out = Vec::new();
        spool.copy(1, &mut out).unwrap();
        assert_eq!((&out[..], spool.len(0)), (&b"abcd!"[..], 3));
    }
}
