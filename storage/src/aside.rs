//! Keeping the bytes that leave a log because of damage, in files that nothing reads again.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use host::files::Open;
use protocol::Offset;

use crate::directory::Directory;
use crate::encoding::At;
use crate::names::FileName;
use crate::segment::Sectors;

const DAMAGED: &str = "damaged";
const TORN: &str = "torn";
const COPY_BYTES: usize = 1 << 20;

/// Why bytes are set aside, which decides how long they stay.
#[derive(Clone, Copy)]
pub enum Aside {
    /// They stay as long as the log's directory.
    Damaged,
    /// From the cut with this number. They go at the second cut after it, as power cuts are common.
    Torn(u64),
}

impl Directory {
    /// Numbers a cut, and makes room for it.
    pub fn begin_torn_tail(&self) -> io::Result<Aside> {
        let number_of = |name: &str| match name.split('.').collect::<Vec<_>>()[..] {
            [_, number, TORN] => number.parse::<u32>().ok(),
            _ => None,
        };
        let entries = self.files().list(&self.path).at(&self.path)?;
        let last = entries.iter().filter_map(|entry| number_of(&entry.name)).max();
        for entry in &entries {
            if number_of(&entry.name).is_some_and(|number| Some(number) < last) {
                let path = self.path.join(&entry.name);
                self.files().remove_file(&path).at(&path)?;
            }
        }
        Ok(Aside::Torn(last.map_or(1, |last| u64::from(last) + 1)))
    }

    fn aside_path(&self, from: Offset, why: Aside) -> PathBuf {
        self.path.join(match why {
            Aside::Damaged => {
                format!("{:020}.{:016x}.{DAMAGED}", from.0, self.host().random.next_u64())
            }
            Aside::Torn(number) => format!("{:020}.{number}.{TORN}", from.0),
        })
    }

    /// Blocking. Copies the bytes that should hold the batches at `from`. The copy is durable with the
    /// directory's next sync.
    pub fn copy_aside(
        &self,
        source: &mut Sectors,
        bytes: Range<usize>,
        from: Offset,
        why: Aside,
    ) -> io::Result<PathBuf> {
        let path = self.aside_path(from, why);
        let gate = self.enter().ok_or(io::ErrorKind::ResourceBusy)?;
        let file = self.files().open(&path, Open::New).at(&path)?;
        drop(gate);
        let mut copy = || {
            for position in bytes.clone().step_by(COPY_BYTES) {
                let part = source.load(position, COPY_BYTES.min(bytes.end - position))?;
                file.write_all_at(part, (position - bytes.start) as u64).at(&path)?;
            }
            file.sync().at(&path)
        };
        copy().inspect_err(|_| drop(self.files().remove_file(&path)))?;
        Ok(path)
    }

    /// Takes a whole segment out of the log, not yet durably.
    pub fn move_aside(&self, base: Offset, why: Aside) -> io::Result<PathBuf> {
        let (from, to) = (self.path_of(FileName::Segment(base)), self.aside_path(base, why));
        self.files().rename(&from, &to).at(&from)?;
        Ok(to)
    }
}
