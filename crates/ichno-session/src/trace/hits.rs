//! Gives probes' hits their event classes, and keeps those classes' labels and costs up to date.

use foldhash::HashMap;
use ichno_bpf::Trap;
use ichno_capture::{Captured, ProbeIdentity, Site};
use ichno_ctf::model::EnvironmentValue;
use ichno_ring::class::Description;

use super::classes;
use super::fields::{Form, description, encode_values, form};
use super::output::Output;
use crate::{Catalog, Hit};

/// Where a file's functions have longer names than this in all, only those that are hit get a label.
const MOST_LABEL_BYTES: usize = 1 << 20;
/// How one site's hits are written.
#[derive(Clone, Copy)]
pub(super) struct SiteClass {
    pub id: u16,
    pub form: Form,
    function: u32,
}

/// The class of a site whose payload is only its [`start`], or else zeros. It is one word to read.
#[derive(Clone, Copy, Default)]
pub(super) struct PlainClass {
    pub function: u32,
    pub id: u16,
    is_known: bool,
}

/// The function and the frame.
#[inline(always)]
pub(super) fn start(function: u32, frame: u64) -> [u8; 12] {
    let mut bytes = [0; 12];
    bytes[..4].copy_from_slice(&function.to_ne_bytes());
    bytes[4..].copy_from_slice(&frame.to_ne_bytes());
    bytes
}

/// The functions of one file that capture nothing share a class, if their hits cost the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct GroupKey {
    first_site: u32,
    form: Form,
    trap: Option<Trap>,
}

struct Group {
    id: u16,
    /// In order. A site's position is its function's number.
    sites: Vec<u32>,
    /// The class with the labels so far, unless it has had them all from the start.
    growing: Option<Description>,
    has_grown: bool,
}

#[derive(Default)]
pub(super) struct HitClasses {
    /// By site, for its own hits and for its tail calls: not seen yet, or past the limit, or known.
    known: Vec<[Option<Option<SiteClass>>; 2]>,
    /// By site. It stays empty where a filter must see each hit.
    plain: Vec<PlainClass>,
    groups: HashMap<GroupKey, Group>,
    /// Each class's id, one of its sites, and whether the trace states its cost.
    costs: Vec<(u16, u32, bool)>,
    /// A filter must know every label from the start, and may leave out the call that a jump leads to.
    is_filtered: bool,
    pub cut_strings: u64,
}

impl HitClasses {
    /// From now on, no hit takes the shortcut past the filter.
    pub fn begin_filtering(&mut self) {
        self.is_filtered = true;
        self.plain.clear();
    }

    #[inline(always)]
    pub fn plain(&self, site: u32) -> Option<&PlainClass> {
        self.plain.get(site as usize).filter(|class| class.is_known)
    }

    /// `None` past the limit of classes.
    pub fn class(
        &mut self,
        catalog: &Catalog,
        hit: &Hit<'_>,
        output: &mut Output,
    ) -> Option<SiteClass> {
        match self.known.get(hit.site as usize).map(|both| both[usize::from(hit.is_tail_call)]) {
            Some(Some(class)) => class,
            _ => self.learn(catalog, hit, output),
        }
    }

    #[cold]
    fn learn(
        &mut self,
        catalog: &Catalog,
        hit: &Hit<'_>,
        output: &mut Output,
    ) -> Option<SiteClass> {
        let site = catalog.site(hit.site);
        let is_go = catalog.file_of(hit.site).is_go;
        let form = if hit.is_tail_call { Form::TailCall } else { form(site) };
        let found = match group_key(catalog, hit.site, form) {
            Some(key) => self.join_group(catalog, key, hit.site, output),
            None => {
                let description = description(site, form, is_go, vec![label(site, 0)]);
                self.add(&description, site.identity.clone(), form, hit.site, output)
                    .map(|id| (id, 0))
            }
        };
        let is_plain =
            matches!(form, Form::Call | Form::Return) && !is_go && site.capture.outputs.is_empty();
        let class = found.map(|(id, function)| SiteClass { id, form, function });
        if let Some((id, function)) = found.filter(|_| is_plain && !self.is_filtered) {
            self.plain.resize(catalog.site_count(), PlainClass::default());
            self.plain[hit.site as usize] = PlainClass { function, id, is_known: true };
        }
        self.known.resize(catalog.site_count(), [None; 2]);
        self.known[hit.site as usize][usize::from(hit.is_tail_call)] = Some(class);
        class
    }

    fn add(
        &mut self,
        description: &Description,
        identity: ProbeIdentity,
        form: Form,
        site: u32,
        output: &mut Output,
    ) -> Option<u16> {
        let id = classes::add(&mut output.trace, description)?;
        if !matches!(form, Form::TailCall | Form::Unwind) {
            let entries = identity.to_environment(id.into()).into_iter();
            output
                .trace
                .environment
                .extend(entries.map(|(key, value)| (key, EnvironmentValue::Text(value))));
        }
        output.is_metadata_stale = true;
        self.costs.push((id, site, false));
        Some(id)
    }

    /// Returns the class's id, and the function's number in it.
    fn join_group(
        &mut self,
        catalog: &Catalog,
        key: GroupKey,
        number: u32,
        output: &mut Output,
    ) -> Option<(u16, u32)> {
        let site = catalog.site(number);
        if !self.groups.contains_key(&key) {
            let file = catalog.file_of(number);
            let is_member = |&other: &u32| {
                form(catalog.site(other)) == form(site)
                    && group_key(catalog, other, key.form) == Some(key)
            };
            let sites: Vec<_> =
                (file.first_site..).take(file.plan.sites.len()).filter(is_member).collect();
            let label_bytes: usize =
                sites.iter().map(|&member| catalog.site(member).name().len()).sum();
            let grows = label_bytes > MOST_LABEL_BYTES && !self.is_filtered;
            let labels = sites
                .iter()
                .zip(0..)
                .filter(|_| !grows)
                .map(|(&member, function)| label(catalog.site(member), function));
            let description = description(site, key.form, file.is_go, labels.collect());
            let id = self.add(
                &description,
                ProbeIdentity { function: None, ..site.identity.clone() },
                key.form,
                number,
                output,
            )?;
            self.groups.insert(
                key,
                Group { id, sites, growing: grows.then_some(description), has_grown: false },
            );
        }
        let group = self.groups.get_mut(&key)?;
        let function = group.sites.binary_search(&number).ok()? as u32;
        if let Some(description) = &mut group.growing {
            description.fields[0].labels.push(label(site, function.into()));
            group.has_grown = true;
        }
        Some((group.id, function))
    }

    /// Brings labels and costs up to date. Costs that are stated change only if it `is_final`.
    pub fn update(&mut self, catalog: &Catalog, output: &mut Output, is_final: bool) {
        for group in self.groups.values_mut().filter(|group| group.has_grown) {
            let class = group.growing.as_ref().and_then(|description| {
                classes::event_class(group.id, description, output.trace.version)
            });
            if let Some(class) = class {
                output.trace.events[usize::from(group.id)] = class;
            }
            group.has_grown = false;
            output.is_metadata_stale = true;
        }
        let mut state = |key: String, ns: u64| {
            let value = EnvironmentValue::Integer(ns.into());
            output.is_metadata_stale |=
                output.trace.environment.insert(key, value.clone()) != Some(value);
        };
        let mut has_changed = false;
        for (id, site, is_stated) in
            self.costs.iter_mut().filter(|(.., is_stated)| is_final || !is_stated)
        {
            if let Some(ns) = catalog.hit_cost_ns(*site) {
                state(format!("ichno_cost_ns_{id}"), ns);
                *is_stated = true;
                has_changed = true;
            }
        }
        if has_changed
            && let Some(ns) =
                self.costs.iter().filter_map(|&(_, site, _)| catalog.call_cost_ns(site)).max()
        {
            state("ichno_call_cost_ns".into(), ns);
        }
    }

    /// Returns whether the hit makes an event.
    pub fn encode(
        &mut self,
        catalog: &Catalog,
        class: SiteClass,
        hit: &Hit<'_>,
        payload: &mut Vec<u8>,
    ) -> bool {
        let form = class.form;
        payload.clear();
        if !matches!(form, Form::Mark | Form::Unwind) {
            payload.extend(start(class.function, hit.frame));
        }
        let site = catalog.site(hit.site);
        if catalog.file_of(hit.site).is_go && !matches!(form, Form::Mark | Form::Unwind) {
            payload.extend(hit.goroutine.to_ne_bytes());
        }
        match form {
            Form::TailCall => {
                payload.push((catalog.is_chained(hit.site) && !self.is_filtered).into())
            }
            Form::Unwind => {
                let Some(Captured::Integer(landing)) = site.capture.unpack(hit.values).next()
                else {
                    return false;
                };
                payload.extend(hit.frame.to_ne_bytes());
                payload.extend(landing.to_ne_bytes());
            }
            _ => self.cut_strings += u64::from(encode_values(site, hit.values, payload)),
        }
        true
    }
}

/// `None` if the site has a class of its own.
fn group_key(catalog: &Catalog, number: u32, form: Form) -> Option<GroupKey> {
    let site = catalog.site(number);
    let is_bare = site.capture.outputs.is_empty()
        && site.identity.source.is_none()
        && site.identity.variables.is_none();
    let is_shared =
        form == Form::TailCall || (is_bare && matches!(form, Form::Call | Form::Return));
    is_shared.then(|| GroupKey {
        first_site: catalog.file_of(number).first_site,
        form,
        trap: catalog.trap(number),
    })
}

fn label(site: &Site, function: u64) -> (String, u64, u64) {
    (site.name().to_owned(), function, function)
}
