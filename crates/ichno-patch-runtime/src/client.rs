//! Asks the recorder for patches, and never waits long for one that does not answer.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use ichno_capture::patch::{READY, Reply, Request};
use ichno_ring::notice::Topic;
use ichno_ring::socket::{Address, Connection, Failure, Purpose};
use ichno_ring::sys::{self, monotonic_ns};
use ichno_tracer::internal::control;

use crate::dormant;
use crate::settings::MAY_BLOCK;
use crate::unseen::post;

/// How long the recorder may work on one answer.
const LONGEST_WORK_NS: u64 = 5_000_000_000;

static ADDRESS: OnceLock<Address> = OnceLock::new();

/// Returns whether there is a socket to ask.
pub fn prepare(variable: &CStr) -> bool {
    sys::variable(variable)
        .and_then(Address::parse)
        .is_some_and(|address| ADDRESS.set(address).is_ok())
}

pub struct Client(Connection);

impl Client {
    pub fn open() -> Result<Self, Failure> {
        let address = ADDRESS.get().ok_or(Failure::Unreachable)?;
        if dormant::is_on() {
            return Ok(Self(Connection::open(address, Purpose::Patches, false)?.0));
        }
        let control =
            control().filter(|control| control.is_recording()).ok_or(Failure::Unreachable)?;
        let may_block = MAY_BLOCK.load(Relaxed);
        if !may_block && control.header.socket_is_stalled.load(Relaxed) != 0 {
            return Err(Failure::Stalled);
        }
        let opened = Connection::open(address, Purpose::Patches, may_block);
        if matches!(opened, Err(Failure::Stalled)) {
            control.header.socket_is_stalled.store(1, Relaxed);
        }
        Ok(Self(opened?.0))
    }

    pub fn tell(&self, request: Request, name: &[u8]) -> Result<(), Failure> {
        let request = Request { name_bytes: name.len() as u64, ..request };
        // SAFETY: a request has no padding.
        let bytes: [u8; size_of::<Request>()] = unsafe { std::mem::transmute(request) };
        self.0.send(&bytes)?;
        self.0.send(name)
    }

    /// Returns when the answer is ready.
    pub fn ask(&self, request: Request, name: &[u8]) -> Result<(), Failure> {
        self.tell(request, name)?;
        let deadline = monotonic_ns() + LONGEST_WORK_NS;
        let mut sign = [0];
        while sign != [READY] {
            if !MAY_BLOCK.load(Relaxed) && monotonic_ns() > deadline {
                return Err(Failure::Stalled);
            }
            self.0.receive(&mut sign)?;
        }
        Ok(())
    }

    pub fn reply(&self) -> Result<Reply, Failure> {
        let mut bytes = [0; size_of::<Reply>()];
        self.0.receive(&mut bytes)?;
        // SAFETY: any bits are a valid reply.
        Ok(unsafe { std::mem::transmute::<[u8; _], Reply>(bytes) })
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Result<(), Failure> {
        self.0.receive(buffer)
    }
}

/// Says why the file called `name` is not patched.
pub fn report(failure: Failure, name: &[u8]) {
    let topic = match failure {
        Failure::Forbidden => Topic::SandboxedPatch,
        Failure::Unreachable => Topic::SocketUnreachable,
        Failure::Stalled => Topic::SocketStalled,
    };
    // SAFETY: the kernel gives every program its path, as a C string.
    let program = || unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as _) }.to_bytes();
    post(topic, 0, if name.is_empty() { program() } else { name });
}
