//! Session daemons: LTTng's own, which is left alone, and the idle process that tools expect in its place.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Error, Request};

const CLIENT_SOCKET: &str = "client-lttng-sessiond";
const SYSTEM_FOLDER: &str = "/var/run/lttng";
const LOOK: Duration = Duration::from_millis(250);

fn folder() -> PathBuf {
    super::home().join(".lttng")
}

fn pid_file() -> PathBuf {
    folder().join("lttng-sessiond.pid")
}

/// Fails if LTTng's own client would find a daemon to talk to.
pub fn require_no_real_one() -> Result<(), Error> {
    let sockets = [folder(), SYSTEM_FOLDER.into()].map(|folder| folder.join(CLIENT_SOCKET));
    let alive = sockets.into_iter().find(|path| UnixStream::connect(path).is_ok());
    alive.map_or(Ok(()), |path| Err(Error::RealDaemon(path.display().to_string())))
}

pub fn is_stand_in_alive() -> bool {
    File::open(pid_file())
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// It has the name and the pid file of a session daemon, and does nothing: sessions need no daemon.
pub struct StandIn {
    path: PathBuf,
    _lock: File,
}

impl StandIn {
    pub fn new() -> Result<Self, Error> {
        require_no_real_one()?;
        ichno_session::catch_signals();
        let path = std::path::absolute(pid_file()).map_err(Error::doing("find LTTNG_HOME"))?;
        let file = fs::create_dir_all(folder())
            .and_then(|()| File::options().create(true).append(true).open(&path));
        let mut file = file.map_err(Error::doing(format_args!("write {}", path.display())))?;
        // Whoever only asks whether it is alive has the lock for an instant.
        if file.try_lock().is_err() && (is_stand_in_alive() || file.lock().is_err()) {
            return Err(Error::Other("a session daemon is running already".into()));
        }
        rustix::thread::set_name(c"lttng-sessiond")
            .map_err(Error::doing("take the daemon's name"))?;
        file.set_len(0)
            .and_then(|()| file.write_all(format!("{}\n", std::process::id()).as_bytes()))
            .map_err(Error::doing(format_args!("write {}", path.display())))?;
        Ok(Self { path, _lock: file })
    }

    /// Waits for a signal. As with LTTng, the sessions then end too.
    pub fn wait(self) -> Result<(), Error> {
        while !ichno_session::is_interrupted() {
            std::thread::sleep(LOOK);
        }
        let home = self.path.ancestors().nth(2);
        for status in
            crate::sessions()?.iter().filter(|status| status.plan.lttng_home.as_deref() == home)
        {
            let _ = crate::ask(&status.plan.name, &Request::Destroy);
        }
        // A real daemon that was started later has taken the file over.
        if fs::read_to_string(&self.path)
            .is_ok_and(|text| text.trim() == std::process::id().to_string())
        {
            let _ = fs::remove_file(&self.path);
        }
        Ok(())
    }
}
