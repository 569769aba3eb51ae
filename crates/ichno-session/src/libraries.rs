//! The libraries that run inside traced programs: carried in the command, and unpacked for the loader.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::process::geteuid;

use crate::target::Environment;

macro_rules! built {
    ($name:literal) => {
        ($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name)) as &[u8])
    };
}

/// `libichno.so.1`, which C programs link.
pub static C_LIBRARY: &[u8] = built!("libichno.so.1").1;
static EMPTY_32_BIT: &[u8] = built!("empty-32.so").1;
static FILES: [(&str, &[u8]); 5] = [
    built!("libichno-guard.so"),
    built!("liblttng-ust.so.1"),
    built!("liblttng-ust-tracepoint.so.1"),
    built!("liblttng-ust-common.so.1"),
    built!("libichno-patch.so"),
];

const FOLDER: &str = "ichno-libraries";
/// AddressSanitizer refuses to start unless the first library's path has its name. Ours wrap
/// nothing that it needs to see first. The guard knows ichno's libraries by this name too.
const SANITIZER_LINK: &str = "before-libasan.so";
/// What glibc's loader can put for `$PLATFORM`. Other loaders take that literally, find no file, and go on.
const PLATFORMS: [&str; 4] = ["x86_64", "haswell", "xeon_phi", "aarch64"];
const PLATFORMS_32_BIT: [&str; 2] = ["i586", "i686"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Library {
    Guard,
    LttngStandIn,
    PatchRuntime,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot unpack ichno's libraries in {}: {cause}", home.display())]
pub(crate) struct UnpackError {
    home: PathBuf,
    cause: Unfit,
}

#[derive(Debug, thiserror::Error)]
enum Unfit {
    #[error("the loader cannot take such a path")]
    Path,
    #[error("it is mounted noexec")]
    NoExec,
    #[error("another user could replace them")]
    Shared,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The files stay, since processes that outlive the session keep the variables that name them.
pub(crate) struct Unpacked {
    /// It is this build's, in a folder that is this user's.
    folder: PathBuf,
}

impl Unpacked {
    /// The error is that of the first place.
    pub fn new() -> Result<Self, UnpackError> {
        let attempt = |home: PathBuf| unpack(&home).map_err(|cause| UnpackError { home, cause });
        let others = [
            std::env::home_dir().map(|home| home.join(".cache")),
            std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
            Some("/var/tmp".into()),
        ];
        attempt(std::env::temp_dir()).or_else(|first| {
            others.into_iter().flatten().find_map(|home| attempt(home).ok()).ok_or(first)
        })
    }

    /// A process that can load the libraries can reach a socket here.
    pub fn socket_folder(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    pub fn preload(&self, library: Library, environment: &mut Environment) {
        let files = match library {
            Library::Guard => &FILES[..1],
            Library::LttngStandIn => &FILES[1..4],
            Library::PatchRuntime => &FILES[4..],
        };
        let folder = self.folder.join(SANITIZER_LINK).join("$PLATFORM");
        for (name, _) in files {
            environment.append("LD_PRELOAD", folder.join(name).into());
        }
        if library == Library::LttngStandIn {
            // Scripts often replace one of these two variables, and an RPATH overrules this one.
            environment.prepend("LD_LIBRARY_PATH", folder.into());
        } else if library == Library::PatchRuntime {
            environment.set(ichno_capture::patch::VARIABLE, OsString::from("1"));
        } else {
            let forbidden = format!("{:08x}", ichno_ring::sandbox::inherited());
            environment.set(ichno_ring::sandbox::VARIABLE, forbidden.into());
        }
    }
}

fn unpack(home: &Path) -> Result<Unpacked, Unfit> {
    let home = home.canonicalize()?;
    if home.as_os_str().as_encoded_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        return Err(Unfit::Path);
    } else if rustix::fs::statvfs(&home)
        .map_err(io::Error::from)?
        .f_flag
        .contains(StatVfsMountFlags::NOEXEC)
    {
        return Err(Unfit::NoExec);
    }
    let own = home.join(format!("ichno-{}", geteuid().as_raw()));
    let folder =
        own.join(format!("{:016x}", foldhash::quality::FixedState::default().hash_one(FILES)));
    for path in [&own, &folder, &folder.join(FOLDER), &folder.join(PLATFORMS_32_BIT[0])] {
        make_folder(path, &own)?;
    }
    for (name, bytes) in FILES {
        write_if_different(&folder.join(FOLDER).join(name), bytes)?;
        write_if_different(&folder.join(PLATFORMS_32_BIT[0]).join(name), EMPTY_32_BIT)?;
    }
    let links = PLATFORMS.map(|platform| (platform, FOLDER)).into_iter();
    for (name, target) in
        links.chain([(PLATFORMS_32_BIT[1], PLATFORMS_32_BIT[0]), (SANITIZER_LINK, ".")])
    {
        match symlink(target, folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
    }
    Ok(Unpacked { folder })
}

/// Whether a process has one of ichno's libraries by this path. A program can have its own copy of the tracer.
pub(crate) fn is_own(path: &Path) -> bool {
    path.iter().any(|part| part == FOLDER || part == SANITIZER_LINK)
        || path.ends_with("libichno.so.1")
}

/// `own` is the folder from which on everything must be this user's alone.
fn make_folder(path: &Path, own: &Path) -> Result<(), Unfit> {
    const STICKY: u32 = 0o1000;
    match fs::DirBuilder::new().mode(0o700).create(path) {
        // It is readable whatever the umask, for descendants that become another user.
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(0o755))?,
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    for ancestor in path.ancestors() {
        let status = fs::symlink_metadata(ancestor)?;
        let is_shared = status.mode() & 0o022 != 0
            && (status.mode() & STICKY == 0 || ancestor.starts_with(own));
        if !status.is_dir() || ![0, geteuid().as_raw()].contains(&status.uid()) || is_shared {
            return Err(Unfit::Shared);
        }
    }
    Ok(())
}

fn write_if_different(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == bytes) {
        return Ok(());
    }
    install(path, |draft| {
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(draft)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(0o644))
    })
}

/// Replaces `path` by renaming, since writing into a library crashes the programs that use it.
pub fn install(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_added_extension(std::process::id().to_string());
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    make(&draft)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}
