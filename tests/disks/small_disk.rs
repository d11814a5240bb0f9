//! A real file system of a few megabytes: a tmpfs in a mount namespace of its own.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Cluster, Process, wait_for};

/// Set by `.ci/run`.
const REQUIRED_VARIABLE: &str = "TIDEMARK_REQUIRE_MOUNT";
/// Any user may make a user namespace on most systems. Where none may, root needs none.
const WAYS_TO_UNSHARE: [&[&str]; 2] = [&["--user", "--map-root-user", "--mount"], &["--mount"]];
const SCRIPT: &str = r#"exec unshare "$@" sh -c \
    'mount -t tmpfs -o size=8m tmpfs disk && echo "held by $$." && read _'"#;

pub struct SmallDisk {
    /// The file system lasts as long as this process, and is reached through its root.
    _holder: Process,
    root: PathBuf,
}

impl SmallDisk {
    /// Puts the node's data directory on a new one. `None`, after a line that no test runner hides,
    /// if this machine allows no mount.
    pub fn under(cluster: &Cluster, node: i32) -> Option<Self> {
        let mount_point = cluster.sandbox.path("disk");
        fs::create_dir(&mount_point).unwrap();
        let mut refusals = String::new();
        for way in WAYS_TO_UNSHARE {
            let mut command = Command::new("sh");
            command.args(["-c", SCRIPT, "sh"]).args(way);
            let mut holder = cluster.sandbox.spawn("mount", &mut command);
            let is_mounted = wait_for("a mount", || match holder.exit_status() {
                Some(_) => Some(false),
                None => holder.has_said(&format!("held by {}.", holder.id())).then_some(true),
            });
            if is_mounted {
                let mount_point = mount_point.canonicalize().unwrap();
                let root = format!("/proc/{}/root{}", holder.id(), mount_point.display());
                let root = PathBuf::from(root);
                fs::create_dir(root.join("data")).unwrap();
                symlink(root.join("data"), cluster.data_dir(node)).unwrap();
                let disk = Self { _holder: holder, root };
                assert!(disk.free_bytes() <= 8 << 20, "this is not the small disk");
                return Some(disk);
            }
            refusals += &holder.output();
        }
        let why = format!("this machine lets no test mount a tmpfs:\n{refusals}");
        assert!(std::env::var_os(REQUIRED_VARIABLE).is_none(), "{REQUIRED_VARIABLE} is set: {why}");
        // The test runner captures `eprintln!`.
        let line = format!("\nSKIPPED, a test of a full disk: {why}\n");
        io::stderr().write_all(line.as_bytes()).unwrap();
        None
    }

    pub fn free_bytes(&self) -> u64 {
        let volume = rustix::fs::statvfs(&self.root).unwrap();
        volume.f_bavail * volume.f_frsize
    }

    /// Somebody else's file takes all that is free.
    pub fn fill(&self) {
        let path = self.root.join("stranger");
        let mut file = OpenOptions::new().create(true).append(true).open(path).unwrap();
        let error = std::iter::repeat_with(|| file.write_all(&[1; 4096])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
    }

    pub fn remove_filling(&self) {
        fs::remove_file(self.root.join("stranger")).unwrap();
    }
}
