//! What a failed call on a file says about the disk.

use std::path::Path;
use std::{fmt, io};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No room, or no quota. It passes when something is removed.
    FullDisk,
    NoDescriptors,
    NoMemory,
    /// A file's contents are wrong. The disk may be sound.
    Damage,
    /// The call could not have worked on any disk.
    Refusal,
    /// The disk or the directory no longer works.
    Failure,
}

impl Fault {
    pub fn of(error: &io::Error) -> Self {
        use io::ErrorKind::*;
        if let Some(named) = error.get_ref().and_then(|inner| inner.downcast_ref::<Named>()) {
            return named.fault;
        }
        match error.kind() {
            _ if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                Self::NoDescriptors
            }
            StorageFull | QuotaExceeded => Self::FullDisk,
            OutOfMemory | WouldBlock => Self::NoMemory,
            InvalidData | UnexpectedEof => Self::Damage,
            InvalidInput | InvalidFilename | FileTooLarge | AlreadyExists | ResourceBusy
            | Unsupported => Self::Refusal,
            _ => Self::Failure,
        }
    }
}

/// Keeps the fault, which an error's kind alone does not tell.
#[derive(Debug)]
struct Named {
    message: String,
    fault: Fault,
}

impl fmt::Display for Named {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Named {}

/// The same error, with the path in its message.
pub fn naming(path: &Path, error: &io::Error) -> io::Error {
    let message = format!("{}: {error}", path.display());
    io::Error::new(error.kind(), Named { message, fault: Fault::of(error) })
}

/// Makes the error of a sync a [`Fault::Failure`], whatever its cause, so that nobody tries again:
/// Linux drops the unwritten pages, and the next sync succeeds without them. Only a file that could
/// not be opened for lack of descriptors has not been tried.
pub fn failed_sync(error: io::Error) -> io::Error {
    match Fault::of(&error) {
        Fault::NoDescriptors | Fault::Failure => error,
        _ => io::Error::other(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_outlasts_naming_and_a_failed_sync_is_final() {
        for (code, fault, of_sync) in [
            (libc::EIO, Fault::Failure, Fault::Failure),
            (libc::EROFS, Fault::Failure, Fault::Failure),
            (libc::ENOENT, Fault::Failure, Fault::Failure),
            (libc::ENOSPC, Fault::FullDisk, Fault::Failure),
            (libc::EDQUOT, Fault::FullDisk, Fault::Failure),
            (libc::ENOMEM, Fault::NoMemory, Fault::Failure),
            (libc::EINVAL, Fault::Refusal, Fault::Failure),
            (libc::EMFILE, Fault::NoDescriptors, Fault::NoDescriptors),
        ] {
            let error = io::Error::from_raw_os_error(code);
            let named = naming("dir".as_ref(), &naming("file".as_ref(), &error));
            assert_eq!(named.to_string(), format!("dir: file: {error}"));
            assert_eq!((named.kind(), Fault::of(&named)), (error.kind(), fault));
            assert_eq!(Fault::of(&failed_sync(named)), of_sync);
        }
    }
}
