//! Running commands against a cluster.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::thread;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::Value;

use crate::support::{Cluster, tidemark};

/// The flags that every command gets.
#[derive(Clone, Default)]
pub struct Shell(pub Vec<String>);

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// The values of one key in a list of objects.
pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

impl Shell {
    pub fn of(cluster: &Cluster) -> Self {
        Self::at(Vec::from_iter(cluster.brokers.values().map(|it| it.to_string())).join(","))
    }

    pub fn at(address: impl ToString) -> Self {
        Self(vec!["-b".into(), address.to_string()])
    }

    pub fn with(&self, flag: &str, value: impl ToString) -> Self {
        Self([self.0.clone(), vec![flag.into(), value.to_string()]].concat())
    }

    /// Its words are apart by spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = tidemark();
        command.args(line.split(' ')).args(&self.0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str, input: impl AsRef<[u8]>) -> Output {
        let mut child = self.command(line).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        })
    }

    /// With a terminal for its input, on which `typed` is typed.
    pub fn run_by_hand(&self, line: &str, typed: &str) -> Output {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        keyboard.write_all(typed.as_bytes()).unwrap();
        self.command(line).stdin(terminal).output().unwrap()
    }

    /// What it prints. It must end with this status.
    #[track_caller]
    pub fn ends(&self, status: i32, line: &str, input: impl AsRef<[u8]>) -> String {
        let output = self.run(line, input);
        let (said, complained) = (text(&output.stdout), text(&output.stderr));
        assert_eq!(output.status.code(), Some(status), "{line}:\n{said}{complained}");
        said
    }

    #[track_caller]
    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> String {
        self.ends(0, line, input)
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.feed(line, "")
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// It must fail with one line that has all these words.
    #[track_caller]
    pub fn fails(&self, line: &str, words: &[&str]) {
        self.fails_on(line, "", words);
    }

    #[track_caller]
    pub fn fails_on(&self, line: &str, input: impl AsRef<[u8]>, words: &[&str]) {
        let output = self.run(line, input);
        let error = text(&output.stderr);
        assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1), "{line}: {error}");
        assert!(
            error.starts_with("error: ") && words.iter().all(|it| error.contains(it)),
            "{line}: {error}"
        );
    }
}

/// A line for each number.
pub fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|it| format!("{it}\n")).collect()
}

/// The numbers in such lines, in rising order.
pub fn sorted(text: &str) -> Vec<usize> {
    let mut numbers = Vec::from_iter(text.lines().map(|it| it.parse().unwrap()));
    numbers.sort_unstable();
    numbers
}
