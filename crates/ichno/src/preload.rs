//! Has a command and its descendants load ichno's libraries: the stand-in for LTTng-UST, which goes
//! before the real one, and the library that patches functions.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Mode, StatVfsMountFlags};
use rustix::process::{getegid, geteuid};

use crate::sdk::install;

macro_rules! embed {
    ($($name:literal),*) => { [$(($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name)) as &[u8])),*] };
}

static LIBRARIES: [(&str, &[u8]); 4] = embed!(
    "liblttng-ust.so.1",
    "liblttng-ust-tracepoint.so.1",
    "liblttng-ust-common.so.1",
    "libichno-patch.so"
);

/// The error says why LTTng's tracepoints will not be recorded.
pub fn stand_in(command: &mut Command) -> Result<(), String> {
    let folder = load(command, &LIBRARIES[..3])?;
    // Scripts often replace this variable or `LD_PRELOAD`, and an RPATH overrules this one.
    set(command, "LD_LIBRARY_PATH", |given| [folder.into()].into_iter().chain(given).collect());
    Ok(())
}

pub fn patcher(command: &mut Command) -> Result<(), String> {
    load(command, &LIBRARIES[3..]).map(drop)
}

/// Makes a list with colons, from the one that `command` would get.
fn set(command: &mut Command, name: &str, change: impl FnOnce(Option<OsString>) -> Vec<OsString>) {
    let own = command.get_envs().find(|(key, _)| *key == name).and_then(|(_, value)| value);
    let given = own.map(OsString::from).or_else(|| env::var_os(name));
    command.env(name, change(given.filter(|given| !given.is_empty())).join(OsStr::new(":")));
}

/// Returns their folder.
fn load(command: &mut Command, libraries: &[(&str, &[u8])]) -> Result<PathBuf, String> {
    let homes = [
        Some(env::temp_dir()),
        env::home_dir().map(|home| home.join(".cache")),
        env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
        Some("/var/tmp".into()),
    ];
    let mut attempts = homes.into_iter().flatten().map(|home| {
        unpack(&home).map_err(|error| {
            format!("cannot unpack ichno's libraries in {}: {error}", home.display())
        })
    });
    let first = attempts.next().unwrap_or(Err(String::new()));
    let folder = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;

    let paths = libraries.iter().map(|(name, _)| folder.join(name).into_os_string());
    set(command, "LD_PRELOAD", |given| given.into_iter().chain(paths).collect());
    // AddressSanitizer refuses to start behind any preload, though ours wraps nothing of its.
    set(command, "ASAN_OPTIONS", |given| {
        ["verify_asan_link_order=0".into()].into_iter().chain(given).collect()
    });
    Ok(folder)
}

/// The files stay, since processes that outlive the recording keep the variables that name them.
fn unpack(home: &Path) -> io::Result<PathBuf> {
    let refuse = |reason| Err(io::Error::other(reason));
    let (home, user) = (home.canonicalize()?, geteuid().as_raw());
    if home.as_os_str().as_encoded_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        return refuse("the loader cannot take such a path");
    } else if rustix::fs::statvfs(&home)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return refuse("it is mounted noexec");
    }
    let mut hasher = DefaultHasher::new();
    LIBRARIES.hash(&mut hasher);
    let own = home.join(format!("ichno-{user}"));
    let folder = own.join(format!("{:016x}", hasher.finish()));
    for path in [&own, &folder] {
        match fs::DirBuilder::new().mode(0o700).create(path) {
            // Readable whatever the umask, for descendants that become another user.
            Ok(()) => fs::set_permissions(path, Permissions::from_mode(0o755))?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        for ancestor in path.ancestors() {
            let status = fs::symlink_metadata(ancestor)?;
            let is_shared = status.mode() & 0o022 != 0
                && (status.mode() & 0o1000 == 0 || ancestor.starts_with(&own));
            if !status.is_dir() || ![0, user].contains(&status.uid()) || is_shared {
                return refuse("another user could replace them");
            }
        }
    }
    for (name, bytes) in LIBRARIES
        .into_iter()
        .filter(|(name, bytes)| !fs::read(folder.join(name)).is_ok_and(|found| found == *bytes))
    {
        install(&folder.join(name), |draft| {
            let mut file =
                fs::File::options().write(true).create_new(true).mode(0o600).open(draft)?;
            file.write_all(bytes)?;
            file.set_permissions(Permissions::from_mode(0o644))
        })?;
    }
    Ok(folder)
}

/// Whether the loader will ignore the environment for `program`, because it gains privileges.
pub fn gains_privileges(program: &OsStr) -> bool {
    let Some(path) = ichno_symbols::search::program(program) else { return false };
    let Ok(status) = fs::metadata(&path) else { return false };
    let mode = Mode::from_raw_mode(status.mode());
    (mode.contains(Mode::SUID) && status.uid() != geteuid().as_raw())
        || (mode.contains(Mode::SGID) && status.gid() != getegid().as_raw())
        || (!geteuid().is_root()
            && rustix::fs::getxattr(&path, "security.capability", &mut [0_u8; 64]).is_ok())
}
