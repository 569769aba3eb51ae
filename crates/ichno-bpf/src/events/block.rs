//! The events of block devices, with lttng-modules' names and fields.

use ichno_capture::{Arithmetic, LocationExpression};

use super::class::*;
use super::layouts::{Layouts, Reading, argument};
use super::tracepoint::{Family, InterruptNews, Local, Source, Subject, Tracepoint, Use};

/// The kernel's flags of a request, each with its bit in `rwbs`.
const FLAGS: [(&str, u64); 5] = [
    ("__REQ_RAHEAD", 3),
    ("__REQ_SYNC", 5),
    ("__REQ_META", 6),
    ("__REQ_FUA", 9),
    ("__REQ_PREFLUSH", 10),
];

fn sectors(bytes: Reading) -> Reading {
    Some(bytes?.with(Arithmetic::ShiftRightUnsigned, 9))
}

/// `words` are the request's flags, and then where this kernel has each of [`FLAGS`].
fn rwbs(words: &[u64]) -> u64 {
    let operation = match words[0] & 0xFF {
        0 => 1 << 2,
        1 => 1,
        2 => 1 << 8,
        3 => 1 << 1,
        5 => 1 << 1 | 1 << 7,
        _ => 0,
    };
    let flags = FLAGS.iter().zip(&words[1..]).map(|((_, bit), own)| (words[0] >> own & 1) << bit);
    operation | flags.sum::<u64>()
}

/// The error number for a `blk_status_t`.
fn error(words: &[u64]) -> u64 {
    use libc::*;
    let known = [
        0, EOPNOTSUPP, ETIMEDOUT, ENOSPC, ENOLINK, EREMOTEIO, EBADE, ENODATA, EILSEQ, ENOMEM, EIO,
        EREMCHG, EAGAIN,
    ];
    -known.get(usize::from(words[0] as u8)).copied().unwrap_or(EIO) as u64
}

struct Builder<'a> {
    layouts: &'a Layouts,
}

impl Builder<'_> {
    fn operation<'b>(&self, class: &'b mut Class, flags: Reading) -> &'b mut Class {
        let [a, b, c, d, e] = FLAGS.map(|(name, _)| {
            Some(LocationExpression::Constant(
                self.layouts.btf()?.enumerator("req_flag_bits", name)?.into(),
            ))
        });
        class.computed("rwbs", U32, [flags, a, b, c, d, e], rwbs)
    }

    fn of_request(&self, path: &str) -> Reading {
        self.layouts.member(&argument(0), "request", path)
    }

    fn request(&self, name: &str) -> Class {
        let mut class = Class::new(name);
        let device = ["q.disk.major", "q.disk.first_minor"].map(|path| self.of_request(path));
        class.computed("dev", U32, device, |words| words[0] << 20 | words[1]);
        if name == "block_rq_complete" {
            class.number("sector", U64, self.of_request("__sector"));
            class.number("nr_sector", U32, sectors(argument(2))).computed(
                "error",
                I32,
                [argument(1)],
                error,
            );
        } else {
            // A request without data, such as a flush, is at no sector.
            class.computed("sector", U64, [self.of_request("__sector")], |words| {
                if words[0] == u64::MAX { 0 } else { words[0] }
            });
            class.number("nr_sector", U32, sectors(self.of_request("__data_len")));
        }
        let has_sender = !matches!(name, "block_rq_complete" | "block_rq_requeue");
        if has_sender {
            class
                .number("bytes", U32, self.of_request("__data_len"))
                .thread("tid", &Local::CurrentTask.read());
        }
        self.operation(&mut class, self.of_request("cmd_flags"));
        if has_sender {
            class.comm("comm", self.layouts.task(&Local::CurrentTask.read(), "comm"));
        }
        class
    }

    fn bio(&self, name: &str, bio: &Reading) -> Class {
        let member = |path| self.layouts.member(bio, "bio", path);
        let mut class = Class::new(name);
        let device = ["bi_bdev.bd_disk.major", "bi_bdev.bd_disk.first_minor"].map(member);
        class.computed("dev", U32, device, |words| words[0] << 20 | words[1]);
        class.number("sector", U64, member("bi_iter.bi_sector"));
        class.number("nr_sector", U32, sectors(member("bi_iter.bi_size")));
        if name == "block_bio_complete" {
            class.computed("error", I32, [member("bi_status")], error);
            self.operation(&mut class, member("bi_opf"));
        } else {
            let task = Local::CurrentTask.read();
            self.operation(&mut class, member("bi_opf")).thread("tid", &task);
            class.comm("comm", self.layouts.task(&task, "comm"));
        }
        class
    }
}

pub fn tracepoints(layouts: &Layouts) -> Vec<Tracepoint> {
    let builder = Builder { layouts };
    let request = |name, usage| {
        Tracepoint::new(
            name,
            Family::Other,
            Subject::object(argument(0), usage),
            &builder.request(name),
        )
    };
    let bio = |name, index, usage| {
        let bio = argument(index);
        Tracepoint::new(
            name,
            Family::Other,
            Subject::object(bio.clone(), usage),
            &builder.bio(name, &bio),
        )
    };
    vec![
        request("block_rq_insert", Use::Claims),
        request("block_rq_issue", Use::Touches),
        request("block_rq_merge", Use::Ends),
        request("block_rq_requeue", Use::Mentions),
        request("block_rq_complete", Use::Ends).with_news(InterruptNews::Is(Source::Disk)),
        bio("block_bio_queue", 0, Use::Claims),
        bio("block_getrq", 0, Use::Mentions),
        bio("block_bio_backmerge", 0, Use::Mentions),
        bio("block_bio_frontmerge", 0, Use::Mentions),
        bio("block_bio_complete", 1, Use::Ends),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_synchronous_write_has_both_bits() {
        assert_eq!(super::rwbs(&[1 | 1 << 11, 19, 11, 12, 17, 18]), 1 | 1 << 5);
    }
}
