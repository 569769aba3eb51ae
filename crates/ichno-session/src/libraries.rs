//! The libraries that run inside traced programs: carried in the command, and unpacked for the loader.

use std::fs::{self, Permissions};
use std::hash::{BuildHasher, Hash};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::process::geteuid;

use crate::Error;
use crate::target::Environment;
use crate::target::maps::Mapping;

macro_rules! built {
    ($name:literal) => {
        ($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name)) as &[u8])
    };
}

/// `libichno.so.1`, which C programs link.
pub static C_LIBRARY: &[u8] = built!("libichno.so.1").1;
/// The stand-in for LTTng's library that controls sessions, with its name.
pub static CONTROL_LIBRARY: (&str, &[u8]) = built!("liblttng-ctl.so.0");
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

impl Library {
    fn files(self) -> &'static [(&'static str, &'static [u8])] {
        match self {
            Self::Guard => &FILES[..1],
            Self::LttngStandIn => &FILES[1..4],
            Self::PatchRuntime => &FILES[4..],
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot unpack ichno's libraries in {}: {cause}", home.display())]
pub struct UnpackError {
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
    /// Each `variant` has a folder of its own. The error is that of the first place.
    pub fn new(variant: impl Hash) -> Result<Self, UnpackError> {
        let name = format!("{:016x}", hash((FILES, variant)));
        let attempt =
            |home: PathBuf| unpack(&home, &name).map_err(|cause| UnpackError { home, cause });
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

    /// Where the libraries really are. Other files may be put beside them.
    pub fn files_folder(&self) -> PathBuf {
        self.folder.join(FOLDER)
    }

    /// Writes a file into a folder below that, and returns the folder.
    pub fn add(&self, folder: &str, name: &str, bytes: &[u8]) -> Result<PathBuf, Error> {
        let folder = self.files_folder().join(folder);
        let added = make_folder(&folder, self.socket_folder())
            .and_then(|()| Ok(write_if_different(&folder.join(name), bytes)?));
        added.map_err(|cause| UnpackError { home: folder.clone(), cause })?;
        Ok(folder)
    }

    pub fn preload(&self, library: Library, environment: &mut Environment) {
        let folder = self.folder.join(SANITIZER_LINK).join("$PLATFORM");
        for (name, _) in library.files() {
            environment.append("LD_PRELOAD", folder.join(name));
        }
        if library == Library::LttngStandIn {
            // Scripts often replace one of these two variables, and an RPATH overrules this one.
            environment.prepend("LD_LIBRARY_PATH", folder);
        } else if library == Library::Guard {
            let forbidden = format!("{:08x}", ichno_ring::sandbox::inherited());
            environment.set(ichno_ring::sandbox::VARIABLE, forbidden.into());
        }
    }
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

fn unpack(home: &Path, name: &str) -> Result<Unpacked, Unfit> {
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
    let folder = own.join(name);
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
    is_unpacked(path) || path.ends_with("libichno.so.1")
}

pub(crate) fn is_unpacked(path: &Path) -> bool {
    path.iter().any(|part| part == FOLDER || part == SANITIZER_LINK)
}

/// The first mapping of one of the unpacked libraries.
pub(crate) fn find(library: Library, mappings: &[Mapping]) -> Option<&Mapping> {
    let (name, _) = library.files()[0];
    mappings.iter().find(|mapping| mapping.path.ends_with(name) && is_unpacked(&mapping.path))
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

pub(crate) fn write_if_different(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == bytes) {
        return Ok(());
    }
    install(path, |draft| {
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(draft)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(0o755))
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
