//! Any other tracepoint: a field for each argument, and the useful members of those that point to
//! a common structure.

use std::collections::HashSet;

use ichno_capture::LocationExpression;

use super::class::*;
use super::layouts::{Layouts, Reading, argument};
use super::tracepoint::{Family, Subject, Tracepoint};
use crate::btf::{Btf, Shape};

/// Each has 4 KiB of a record that holds a long one.
const TEXTS: usize = 6;

/// By structure: the name of each field, and the way to its member.
fn useful_members(structure: &str) -> &'static [(&'static str, &'static str)] {
    match structure {
        "address_space" => &[("ino", "host.i_ino"), ("dev", "host.i_sb.s_dev")],
        "backing_dev_info" => &[("name", "dev_name")],
        "bdi_writeback" => &[("name", "bdi.dev_name")],
        "bio" => &[
            ("dev", "bi_bdev.bd_dev"),
            ("sector", "bi_iter.bi_sector"),
            ("bytes", "bi_iter.bi_size"),
        ],
        "buffer_head" => &[("dev", "b_bdev.bd_dev"), ("block", "b_blocknr"), ("size", "b_size")],
        "cgroup" => &[("id", "kn.id"), ("level", "level")],
        "dentry" => &[("name", "d_name.name"), ("ino", "d_inode.i_ino")],
        "device" => &[("name", "kobj.name")],
        "file" => &[
            ("name", "f_path.dentry.d_name.name"),
            ("ino", "f_inode.i_ino"),
            ("dev", "f_inode.i_sb.s_dev"),
        ],
        "folio" => &[("ino", "mapping.host.i_ino"), ("index", "index")],
        "hrtimer" => &[("function", "function"), ("expires", "node.expires")],
        "inode" => &[("ino", "i_ino"), ("dev", "i_sb.s_dev"), ("size", "i_size")],
        "irqaction" | "kmem_cache" | "module" | "net_device" | "workqueue_struct" => {
            &[("name", "name")]
        }
        "k_sigaction" => &[("handler", "sa.sa_handler"), ("flags", "sa.sa_flags")],
        "kernel_siginfo" => &[("errno", "si_errno"), ("code", "si_code")],
        "kiocb" => &[("name", "ki_filp.f_path.dentry.d_name.name"), ("position", "ki_pos")],
        "linux_binprm" => &[("filename", "filename")],
        "mm_struct" => &[("total_vm", "total_vm")],
        "napi_struct" => &[("device", "dev.name")],
        "pt_regs" if ichno_capture::machine::IS_ARM => &[("ip", "pc")],
        "pt_regs" => &[("ip", "ip")],
        "request" => {
            &[("disk", "q.disk.disk_name"), ("sector", "__sector"), ("bytes", "__data_len")]
        }
        "request_queue" => &[("disk", "disk.disk_name")],
        "sk_buff" => &[("len", "len"), ("device", "dev.name")],
        "sock" => &[
            ("family", "__sk_common.skc_family"),
            ("state", "__sk_common.skc_state"),
            ("sport", "__sk_common.skc_num"),
        ],
        "super_block" => &[("dev", "s_dev"), ("id", "s_id")],
        "timer_list" => &[("function", "function"), ("expires", "expires")],
        "vm_area_struct" => &[("start", "vm_start"), ("end", "vm_end")],
        "work_struct" | "kthread_work" => &[("function", "func")],
        _ => &[],
    }
}

struct Builder<'a> {
    layouts: &'a Layouts,
    btf: &'a Btf,
    class: Class,
    names: HashSet<String>,
    tasks: Vec<LocationExpression>,
}

impl Builder<'_> {
    fn unique(&mut self, mut name: String) -> String {
        while !self.names.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    fn add(&mut self, name: String, value: Reading, shape: Shape<'_>) {
        let name = self.unique(name);
        match shape {
            Shape::Integer { bytes, is_signed, .. } => {
                self.class.number(&name, Integer { bytes, is_signed, is_hex: false }, value)
            }
            Shape::Pointer(target) | Shape::Array(target)
                if matches!(self.btf.shape(target), Shape::Integer { is_character: true, .. })
                    && self.class.texts < TEXTS =>
            {
                self.class.text(&name, value)
            }
            // The name in a directory's entry is of unsigned characters.
            Shape::Pointer(target)
                if name.ends_with("_name")
                    && matches!(self.btf.shape(target), Shape::Integer { bytes: 1, .. })
                    && self.class.texts < TEXTS =>
            {
                self.class.text(&name, value)
            }
            _ => self.class.number(&name, POINTER, value),
        };
    }

    fn add_argument(&mut self, name: &str, value: Reading, shape: Shape<'_>) {
        let structure = match shape {
            Shape::Pointer(target) if let Shape::Record(_, structure) = self.btf.shape(target) => {
                structure
            }
            _ => "",
        };
        if structure == "task_struct" {
            let [comm, tid] = ["comm", "tid"].map(|member| self.unique(format!("{name}_{member}")));
            self.class.comm(&comm, self.layouts.task(&value, "comm")).thread(&tid, &value);
            return self.tasks.extend(value);
        }
        self.add(name.to_owned(), value.clone(), shape);
        for (field, path) in useful_members(structure) {
            if let Some((member, shape)) = self.layouts.typed_member(&value, structure, path) {
                self.add(format!("{name}_{field}"), Some(member), shape);
            }
        }
        if structure == "sock" {
            let port = self.layouts.member(&value, structure, "__sk_common.skc_dport");
            let name = self.unique(format!("{name}_dport"));
            self.class.computed(&name, U32, [port], |words| u16::from_be(words[0] as u16).into());
        }
    }
}

pub fn tracepoint(layouts: &Layouts, name: &str) -> Option<Tracepoint> {
    let btf = layouts.btf()?;
    let mut builder =
        Builder { layouts, btf, class: Class::new(name), names: HashSet::new(), tasks: Vec::new() };
    for ((own, of), index) in btf.arguments(name)?.into_iter().zip(0..) {
        let own = if own.is_empty() { &format!("arg{}", index + 1) } else { own };
        builder.add_argument(own, argument(index), btf.shape(of));
    }
    Some(Tracepoint::new(name, Family::Other, Subject::Running(builder.tasks), &builder.class))
}
