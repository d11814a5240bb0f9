//! A child process that cannot outlive its test.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};

use super::wait_for;

const SUPERVISED: &str = "--supervised";

/// The binary under test, without any variable that would change its settings.
pub fn tidemark() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidemark"));
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let is_for_commands =
            ["TIDEMARK_BOOTSTRAP_SERVER", "TIDEMARK_COMMAND_CONFIG"].contains(&&*text);
        if text.starts_with("KAFKA_") || name == "CLUSTER_ID" || is_for_commands {
            command.env_remove(name);
        }
    }
    command
}

/// A node that dies with the *thread* that starts it.
pub fn server() -> Command {
    let mut command = tidemark();
    command.args(["server", SUPERVISED]);
    command
}

pub struct Process {
    child: Child,
    /// For a command that is not supervised: kills it if the test dies without dropping this.
    watchdog: Option<Child>,
    log: PathBuf,
    /// Where this process's output starts in the log.
    log_start: u64,
    is_paused: bool,
}

impl Process {
    pub(super) fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let output = OpenOptions::new().create(true).append(true).open(&log).unwrap();
        let log_start = output.metadata().unwrap().len();
        command.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
        let child = command.spawn().unwrap();
        let mut process = Self { child, watchdog: None, log, log_start, is_paused: false };
        if !command.get_args().any(|argument| argument == SUPERVISED) {
            // Ctrl-C must not end the watchdog first.
            let script = format!("trap '' INT; read _; kill -9 {}", process.id());
            let mut shell = Command::new("sh");
            shell.args(["-c", &script]).stdin(Stdio::piped()).stderr(Stdio::null());
            process.watchdog = Some(shell.spawn().unwrap());
        }
        process
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What this process has printed so far, on either stream.
    pub fn output(&self) -> String {
        let (mut log, mut bytes) = (File::open(&self.log).unwrap(), Vec::new());
        log.seek(SeekFrom::Start(self.log_start)).unwrap();
        log.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn has_said(&self, text: &str) -> bool {
        self.output().contains(text)
    }

    #[track_caller]
    pub fn await_output(&mut self, text: &str) {
        let has_said = wait_for(&format!("{text:?} in {}", self.log.display()), || {
            let has_ended = self.exit_status().is_some();
            let has_said = self.has_said(text);
            (has_said || has_ended).then_some(has_said)
        });
        assert!(has_said, "it ended before it said {text:?}:\n{}", self.output());
    }

    pub fn is_ready(&self) -> bool {
        self.has_said(" is ready")
    }

    #[track_caller]
    pub fn await_ready(&mut self) {
        self.await_output(" is ready");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        self.dismiss_watchdog();
        Some(status)
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        wait_for(&format!("the end of {}", self.log.display()), || self.exit_status())
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once it is reaped, its id may be another process's.
        assert_eq!(self.exit_status(), None, "it has ended:\n{}", self.output());
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// SIGSTOP. It returns when every thread stands still.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap();
        self.is_paused = true;
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
        self.is_paused = false;
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    fn dismiss_watchdog(&mut self) {
        self.watchdog.take().iter_mut().for_each(kill_and_reap);
    }
}

/// SIGKILL. When it returns, the process's ports and locks are free.
impl Drop for Process {
    fn drop(&mut self) {
        self.dismiss_watchdog();
        kill_and_reap(&mut self.child);
    }
}

fn kill_and_reap(child: &mut Child) {
    let _ = child.kill();
    let _ = child.wait();
}
