//! Joins tracepoints to probes by name, in whichever order they are loaded and unloaded.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Release;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use ichno_tracer::internal::{KeepErrno, attach, say};

use crate::abi::*;
use crate::channel::ProviderEvent;
use crate::describe::{bytes, each};
use crate::resting::{Rest, enlist, rest};

unsafe extern "C" {
    /// Waits until no other thread is inside a tracepoint; in `shim/rcu.c`.
    safe fn lttng_ust_urcu_synchronize_rcu();
}

/// The tracepoints and the probes that share one `provider:event` name. A provider that is loaded
/// twice has two probes, and each records the event, as under LTTng.
#[derive(Default)]
struct Binding {
    /// Two libraries may list the same one.
    tracepoints: Vec<Bound>,
    probes: Vec<Registered>,
}

struct Bound {
    tracepoint: *const Tracepoint,
    /// The array that it points to.
    probes: Vec<Probe>,
    rest: Rest,
}

struct Registered {
    probe: Probe,
    /// The text of its arguments.
    signature: *const c_char,
    /// Null for a callback of the program's own.
    event: *const ProviderEvent,
}

impl Binding {
    /// Switches the tracepoints off if nothing wants them now.
    ///
    /// # Safety
    /// All that is registered must still be loaded.
    unsafe fn rest(&self) {
        // SAFETY: the caller vouches for every pointer.
        unsafe {
            let events: Vec<_> =
                self.probes.iter().filter_map(|probe| probe.event.as_ref()).collect();
            let switches = |rest: Rest| {
                let bound = self.tracepoints.iter().filter(move |bound| bound.rest == rest);
                bound.map(|bound| &(*bound.tracepoint).state)
            };
            let has_callbacks = events.len() < self.probes.len();
            for event in &events {
                event.switches.set(switches(Rest::UntilWoken).filter(|_| !has_callbacks));
            }
            if let [first, ..] = &events[..]
                && !has_callbacks
                && events.iter().all(|event| event.class().is_none())
            {
                for switch in switches(Rest::UntilWoken).chain(switches(Rest::ForGood)) {
                    rest(switch, &first.site);
                }
            }
        }
    }
}

struct Registry {
    names: BTreeMap<Vec<u8>, Binding>,
    /// The length of each library's list of tracepoints, by the start of that list.
    modules: BTreeMap<*const *const Tracepoint, usize>,
    /// Arrays of probes that were replaced, but that a thread may still be reading.
    retired: Vec<Vec<Probe>>,
}

// SAFETY: the pointers are to data that stays until it is unregistered, from any thread.
unsafe impl Send for Registry {}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { names: BTreeMap::new(), modules: BTreeMap::new(), retired: Vec::new() });

/// Holds the registry's lock across `fork`. If another thread held it then, the child would wait
/// for it forever when it exits.
struct ForkGuard(UnsafeCell<Option<MutexGuard<'static, Registry>>>);

// SAFETY: only the thread that holds the lock touches it.
unsafe impl Sync for ForkGuard {}

fn registry() -> MutexGuard<'static, Registry> {
    static FORK_GUARD: ForkGuard = ForkGuard(UnsafeCell::new(None));
    extern "C" fn before_fork() {
        let guard = REGISTRY.lock().ok();
        // SAFETY: this thread holds the lock.
        unsafe { *FORK_GUARD.0.get() = guard };
    }
    extern "C" fn after_fork() {
        // SAFETY: this thread holds the lock.
        drop(unsafe { (*FORK_GUARD.0.get()).take() });
    }
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        attach();
        // SAFETY: the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) };
    });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Registry {
    /// Makes a `change` to a name, and gives each of its tracepoints the probes that then fit it.
    ///
    /// # Safety
    /// Both names must be C strings, and all that is registered must still be loaded.
    unsafe fn update(
        &mut self,
        provider: *const c_char,
        event: *const c_char,
        change: impl FnOnce(&mut Binding, &mut Vec<Vec<Probe>>),
    ) {
        // SAFETY: the caller vouches for every pointer.
        unsafe {
            let name = [bytes(provider), b":", bytes(event)].concat();
            let binding = self.names.entry(name.clone()).or_default();
            change(binding, &mut self.retired);
            for Bound { tracepoint, probes: array, .. } in &mut binding.tracepoints {
                let fits =
                    |known: &&Registered| bytes(known.signature) == bytes((**tracepoint).signature);
                let fitting =
                    binding.probes.iter().filter(fits).map(|known| Probe { ..known.probe });
                let mut probes: Vec<_> = fitting.collect();
                if probes.is_empty() && !binding.probes.is_empty() {
                    let name = String::from_utf8_lossy(&name);
                    say(&format!("{name} is not recorded: its provider declares other arguments"));
                } else if !probes.is_empty() {
                    probes.push(Probe { func: ptr::null(), data: ptr::null() });
                }
                publish(&**tracepoint, &probes);
                let old = std::mem::replace(array, probes);
                if !old.is_empty() {
                    self.retired.push(old);
                }
            }
            binding.rest();
            if binding.tracepoints.is_empty() && binding.probes.is_empty() {
                self.names.remove(&name);
            }
        }
    }

    /// After this, no thread runs a probe that was removed, and its code may be unloaded.
    fn wait_for_readers(&mut self) {
        lttng_ust_urcu_synchronize_rcu();
        self.retired.clear();
    }
}

fn publish(tracepoint: &Tracepoint, probes: &[Probe]) {
    let first = if probes.is_empty() { ptr::null_mut() } else { probes.as_ptr().cast_mut() };
    tracepoint.probes.store(first, Release);
    tracepoint.state.store((!probes.is_empty()).into(), Release);
}

fn remove(binding: &mut Binding, func: *const c_void, data: *const c_void) {
    binding.probes.retain(|Registered { probe, .. }| probe.func != func || probe.data != data);
}

/// # Safety
/// `first` must list `count` tracepoints, which stay loaded until they are unregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lttng_ust_tracepoint_module_register(
    first: *const *const Tracepoint,
    count: c_int,
) -> c_int {
    let _errno = KeepErrno::new();
    let mut registry = registry();
    registry.modules.insert(first, count as usize);
    // SAFETY: the caller vouches for the list.
    unsafe {
        for tracepoint in each(first, count as usize) {
            let bound = Bound { tracepoint, probes: Vec::new(), rest: enlist(&tracepoint.state) };
            let add = |binding: &mut Binding, _: &mut _| binding.tracepoints.push(bound);
            registry.update(tracepoint.provider_name, tracepoint.event_name, add);
        }
    }
    0
}

/// # Safety
/// The list at `first` must still be loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lttng_ust_tracepoint_module_unregister(
    first: *const *const Tracepoint,
) -> c_int {
    let _errno = KeepErrno::new();
    let mut registry = registry();
    let count = registry.modules.remove(&first).unwrap_or(0);
    // SAFETY: the caller vouches for the list.
    unsafe {
        for tracepoint in each(first, count) {
            registry.update(tracepoint.provider_name, tracepoint.event_name, |binding, retired| {
                let position = binding
                    .tracepoints
                    .iter()
                    .position(|known| ptr::eq(known.tracepoint, tracepoint));
                if let Some(position) = position {
                    retired.push(binding.tracepoints.remove(position).probes);
                }
                if !binding.tracepoints.iter().any(|known| ptr::eq(known.tracepoint, tracepoint)) {
                    publish(tracepoint, &[]);
                }
            });
        }
    }
    0
}

/// A provider's events.
pub struct Registration(Vec<(*const EventDescription, *mut ProviderEvent)>);

/// Never returns null, since a provider built with LTTng-UST 2.13 would then abort the program.
///
/// # Safety
/// `provider` must be one that LTTng's macros built, and stay loaded until it is unregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lttng_ust_probe_register(provider: &Provider) -> Box<Registration> {
    let _errno = KeepErrno::new();
    let mut registry = registry();
    let mut registration = Box::new(Registration(Vec::new()));
    // SAFETY: a provider's name and version lie at the same place in every version so far.
    unsafe {
        if !PROVIDER_MAJORS.contains(&provider.major)
            || (provider.struct_size as usize) < size_of::<Provider>()
        {
            let name = String::from_utf8_lossy(bytes(provider.provider_name));
            say(&format!(
                "provider {name} is not recorded: it is for version {} of LTTng-UST's interface, \
                 and ichno serves versions {} to {}",
                provider.major,
                PROVIDER_MAJORS.start(),
                PROVIDER_MAJORS.end()
            ));
            return registration;
        }
        for description in each(provider.event_desc, provider.nr_events as usize) {
            let event = ProviderEvent::allocate(description);
            let class = &*description.tp_class;
            let probe =
                Probe { func: class.probe_callback, data: (&raw const (*event).common).cast() };
            registry.update(provider.provider_name, description.event_name, |binding, _| {
                binding.probes.push(Registered { probe, signature: class.signature, event })
            });
            registration.0.push((description, event));
        }
    }
    registration
}

/// # Safety
/// The provider must still be loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lttng_ust_probe_unregister(registration: Option<Box<Registration>>) {
    let Some(Registration(events)) = registration.map(|boxed| *boxed) else { return };
    let _errno = KeepErrno::new();
    let mut registry = registry();
    // SAFETY: the descriptions are loaded, and the events are freed only once no probe can run.
    unsafe {
        for &(description, event) in &events {
            let EventDescription { probe_desc, event_name, tp_class, .. } = *description;
            let func = (*tp_class).probe_callback;
            let data = (&raw const (*event).common).cast();
            registry.update((*probe_desc).provider_name, event_name, |binding, _| {
                remove(binding, func, data)
            });
        }
        registry.wait_for_readers();
        for (_, event) in events {
            drop(Box::from_raw(event));
        }
    }
}

/// Attaches one of the program's own callbacks to a tracepoint.
///
/// # Safety
/// The strings must be C strings, and `func` must take the tracepoint's arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lttng_ust_tracepoint_provider_register(
    provider: *const c_char,
    event: *const c_char,
    func: *const c_void,
    data: *const c_void,
    signature: *const c_char,
) -> c_int {
    // SAFETY: the caller vouches for them.
    unsafe {
        registry().update(provider, event, |binding, _| {
            binding.probes.push(Registered {
                probe: Probe { func, data },
                signature,
                event: ptr::null(),
            })
        })
    };
    0
}

/// # Safety
/// The strings must be C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lttng_ust_tracepoint_provider_unregister(
    provider: *const c_char,
    event: *const c_char,
    func: *const c_void,
    data: *const c_void,
) -> c_int {
    let mut registry = registry();
    // SAFETY: the caller vouches for them.
    unsafe { registry.update(provider, event, |binding, _| remove(binding, func, data)) };
    registry.wait_for_readers();
    0
}
