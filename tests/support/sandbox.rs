//! One test's directory, ports and logs.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::Process;
use super::ports::Ports;

const TAIL_LINES: usize = 25;

/// Drop it after its processes. If the test failed, or a process panicked, it then prints the end
/// of each log and keeps the directory.
pub struct Sandbox {
    dir: TempDir,
    ports: Ports,
}

impl Sandbox {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("tidemark-test-").tempdir().unwrap();
        fs::create_dir(dir.path().join("logs")).unwrap();
        Self { dir, ports: Ports::claim() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A free loopback address. Each has the port after that of the one before.
    pub fn address(&mut self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.take()).into()
    }

    /// Runs `command` in this directory. Processes of the same name add to the same log.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        command.current_dir(self.dir.path()).env("TMPDIR", self.dir.path());
        Process::spawn(command, self.path("logs").join(name))
    }

    /// Every log, by name.
    pub fn logs(&self) -> Vec<(String, String)> {
        let files = fs::read_dir(self.path("logs")).into_iter().flatten().flatten();
        let read = |file: fs::DirEntry| {
            let text = String::from_utf8_lossy(&fs::read(file.path()).ok()?).into_owned();
            Some((file.file_name().into_string().ok()?, text))
        };
        let mut logs: Vec<_> = files.filter_map(read).collect();
        logs.sort();
        logs
    }

    /// The lines of all logs that contain `text`, each behind its log's name.
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let mut found = Vec::new();
        for (name, log) in self.logs() {
            let lines = log.lines().filter(|line| line.contains(text));
            found.extend(lines.map(|line| format!("{name}: {line}")));
        }
        found
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // In the debug profile a panic ends one task, and the node may look well.
        let (panics, has_failed) = (self.lines_with("panicked at"), std::thread::panicking());
        if panics.is_empty() && !has_failed {
            return;
        }
        for (name, log) in self.logs() {
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
            eprintln!("---- the end of the log of {name} ----\n{tail}");
        }
        self.dir.disable_cleanup(true);
        eprintln!("The whole logs and the data are in {}", self.dir.path().display());
        panics.iter().for_each(|line| eprintln!("{line}"));
        assert!(has_failed, "a process panicked");
    }
}
