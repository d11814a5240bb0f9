//! The voter's two files: `log`, which holds its entries and promises, and `snapshot`. A
//! ballast beside them lets the log grow for a while on a full disk.

mod contents;
mod file;
mod log;
mod room;
mod snapshots;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use host::files::FileSystem;
use host::sealed::naming;
use protocol::node::Membership;
use protocol::wire::{Reader, Writer};

pub use contents::{Contents, Record};
use file::LogFile;
pub use log::Log;
pub use snapshots::{Snapshot, Snapshots};

use super::peers::list;
use super::{Machine, roster};

pub struct Loaded {
    pub contents: Contents,
    /// `None` if the file must be written anew.
    pub file: Option<LogFile>,
    pub snapshot: Option<Snapshot>,
}

/// Recovers the files, and restores `machine` from the snapshot. `first` lists the configured voters.
pub fn load(
    files: &dyn FileSystem,
    dir: &Path,
    first: Option<Membership>,
    machine: &dyn Machine,
) -> io::Result<Loaded> {
    files.create_dir_all(dir).map_err(|error| naming(dir, &error))?;
    let loaded = recover(files, dir, first.as_ref()).and_then(|loaded| {
        if let Some(snapshot) = &loaded.snapshot {
            let path = dir.join(snapshots::NAME);
            machine.restore(snapshot.state.clone()).map_err(|error| naming(&path, &error))?;
        }
        Ok(loaded)
    });
    let loaded = loaded.map_err(|error| with_cure(dir, error))?;
    // After a change the log is the authority, and the settings are only where to start looking.
    if let Some((0, stored)) = newest_membership(&loaded.contents, loaded.snapshot.as_ref())
        && let Some(first) = first.filter(|first| ids(first) != ids(stored))
        && loaded.contents.standing == contents::Standing::Voting
    {
        let why = format!(
            "controller.quorum.voters lists {}, but the quorum stored in {} has the voters {}: \
             list those, and change them with kafka-metadata-quorum.sh",
            ids(&first),
            dir.display(),
            ids(stored)
        );
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    Ok(loaded)
}

/// The newest that is stored, or an empty one.
pub fn membership(log: &Log, snapshots: &Snapshots) -> Membership {
    let in_log = log.read(|log| log.membership().map(|(_, membership)| membership.clone()));
    in_log.or_else(|| Some(snapshots.current()?.head.membership)).unwrap_or_default()
}

fn newest_membership<'a>(
    contents: &'a Contents,
    snapshot: Option<&'a Snapshot>,
) -> Option<(u64, &'a Membership)> {
    let in_snapshot = snapshot.map(|it| (it.head.membership_entry.index, &it.head.membership));
    contents.membership().or(in_snapshot)
}

fn recover(files: &dyn FileSystem, dir: &Path, first: Option<&Membership>) -> io::Result<Loaded> {
    let snapshot = snapshots::read(files, dir)?;
    let covered = snapshot.as_ref().map(|snapshot| snapshot.head.last);
    let fault = |what: &str| Err(naming(dir, &damaged(what)));
    let Some((file, mut contents)) = LogFile::open(files, dir)?.filter(|(_, log)| log.has_joined())
    else {
        if covered.is_some() {
            return fault("there is a snapshot but no log");
        }
        // It has promised nothing, so it starts afresh, with the voters as they are set now.
        let contents = first.cloned().map(Contents::first).unwrap_or_default();
        return Ok(Loaded { contents, file: None, snapshot });
    };
    if contents.base > covered {
        return fault("the snapshot is missing, or older than the start of the log");
    }
    let mut file = Some(file);
    if let Some(covered) = covered.filter(|covered| Some(*covered) != contents.base) {
        // The process ended between saving the snapshot and shortening the log.
        if let Err(what) = contents.apply(Record::Base(covered)) {
            return fault(what);
        }
        file = None;
    }
    // A node that joins a running quorum has no entry until the leader sends the first.
    let awaits_entries = matches!(contents.standing, contents::Standing::CatchingUp(_));
    if contents.last().map_or(!awaits_entries, |last| last.term > contents.ballot.term) {
        return fault("the log is empty, or ends in a term that this voter has not reached");
    }
    Ok(Loaded { contents, file, snapshot })
}

fn ids(membership: &Membership) -> String {
    list(&roster::voters(membership))
}

fn damaged(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

fn with_cure(dir: &Path, error: io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::InvalidData {
        return error;
    }
    damaged(format!(
        "the quorum's files are damaged ({error}): if the other voters are intact, remove {} and \
         they will refill it; otherwise restore it from a backup",
        dir.display()
    ))
}

/// Both files encode their parts as messages of wire level 0 do.
fn writer() -> Writer {
    Writer::new(0, true)
}

fn reader(bytes: bytes::Bytes) -> Reader {
    Reader::new(bytes, 0, true)
}
