//! What a script asks of the kernel's types: their names and sizes, and the functions' parameters.

use aya_obj::generated::*;

use super::{Btf, HOPS, NAMELESS_MEMBERS, Names, Shape, TypeId, has_flag, kind};

pub struct Function<'a> {
    pub id: TypeId,
    pub parameters: Vec<(&'a str, TypeId)>,
    /// 0 if it returns nothing.
    pub result: TypeId,
}

impl Btf {
    fn find_own(&self, kind: u32, name: &str) -> Option<TypeId> {
        let all = self.all_named.get_or_init(|| {
            let mut all = Names::default();
            for id in (self.first_id()..).take(self.starts.len()) {
                if let Some(([name @ (1..), info, _], _)) = self.get(id) {
                    all.entry(super::kind(info))
                        .or_default()
                        .entry(self.string(name).into())
                        .or_insert(id);
                }
            }
            all
        });
        all.get(&kind)?.get(name).copied()
    }

    /// As C spells it, though `struct` and `union` may be left out.
    pub fn type_named(&self, name: &str) -> Option<TypeId> {
        let (kinds, bare): (&[u32], _) = match name.trim().split_once(' ') {
            Some(("struct", bare)) => (&[BTF_KIND_STRUCT], bare.trim()),
            Some(("union", bare)) => (&[BTF_KIND_UNION], bare.trim()),
            Some(("enum", bare)) => (&[BTF_KIND_ENUM, BTF_KIND_ENUM64], bare.trim()),
            _ => (&[BTF_KIND_STRUCT, BTF_KIND_UNION, BTF_KIND_TYPEDEF, BTF_KIND_INT], name.trim()),
        };
        // Structures are the common case, and need no further index.
        let structure = kinds.contains(&BTF_KIND_STRUCT).then(|| self.structure(bare)).flatten();
        let own = || kinds.iter().find_map(|&kind| self.find_own(kind, bare));
        structure.or_else(own).or_else(|| self.base.as_ref()?.type_named(name))
    }

    /// One of its own, and not of its base.
    pub fn function(&self, name: &str) -> Option<Function<'_>> {
        let id = self.find_own(BTF_KIND_FUNC, name)?;
        let ([_, info, result], parts) = self.get(self.get(id)?.0[2])?;
        let parameters = parts.as_chunks().0.iter().map(|&[name, of]| (self.string(name), of));
        (kind(info) == BTF_KIND_FUNC_PROTO).then(|| Function {
            id,
            parameters: parameters.collect(),
            result,
        })
    }

    /// In bytes.
    pub fn size(&self, mut id: TypeId) -> Option<u64> {
        let mut count = 1_u64;
        for _ in 0..HOPS {
            let ([_, info, size], parts) = self.get(id)?;
            match kind(info) {
                BTF_KIND_PTR => return count.checked_mul(8),
                BTF_KIND_ARRAY => {
                    count = count.checked_mul(parts[2].into())?;
                    id = parts[0];
                }
                BTF_KIND_TYPEDEF | BTF_KIND_CONST | BTF_KIND_VOLATILE | BTF_KIND_RESTRICT
                | BTF_KIND_TYPE_TAG => id = size,
                BTF_KIND_FWD | BTF_KIND_FUNC | BTF_KIND_FUNC_PROTO => return None,
                _ => return count.checked_mul(size.into()),
            }
        }
        None
    }

    /// With those inside its nameless members.
    pub fn member_names(&self, record: TypeId) -> Vec<&str> {
        let members = |record| match self.shape(record) {
            Shape::Record(record, _) => {
                self.get(record).map_or(&[][..], |(_, parts)| parts.as_chunks::<3>().0)
            }
            _ => &[],
        };
        let mut names = Vec::new();
        let mut open = vec![members(record).iter()];
        let mut nameless = 0;
        while let Some(innermost) = open.last_mut() {
            match innermost.next() {
                Some(&[0, of, _]) if nameless < NAMELESS_MEMBERS => {
                    nameless += 1;
                    open.push(members(of).iter());
                }
                Some([0, ..]) => break,
                Some(&[name, ..]) => names.push(self.string(name)),
                None => drop(open.pop()),
            }
        }
        names
    }

    pub fn type_name(&self, mut id: TypeId) -> String {
        let mut suffix = String::new();
        for _ in 0..HOPS {
            let Some(([name, info, inner], parts)) = self.get(id) else { break };
            let own = if name == 0 { "{...}" } else { self.string(name) };
            let (added, next) = match kind(info) {
                BTF_KIND_PTR => ("*", inner),
                BTF_KIND_CONST => (" const", inner),
                BTF_KIND_ARRAY => ("[]", parts[0]),
                BTF_KIND_FUNC_PROTO => ("()", inner),
                BTF_KIND_VOLATILE | BTF_KIND_RESTRICT | BTF_KIND_TYPE_TAG => ("", inner),
                BTF_KIND_FWD if has_flag(info) => return format!("union {own}{suffix}"),
                BTF_KIND_STRUCT | BTF_KIND_FWD => return format!("struct {own}{suffix}"),
                BTF_KIND_UNION => return format!("union {own}{suffix}"),
                BTF_KIND_ENUM | BTF_KIND_ENUM64 => return format!("enum {own}{suffix}"),
                _ => return format!("{own}{suffix}"),
            };
            suffix.insert_str(0, added);
            id = next;
        }
        format!("void{suffix}")
    }
}
