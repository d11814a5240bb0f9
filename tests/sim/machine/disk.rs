//! A machine's disk. It keeps through a power cut only what POSIX promises: a file's bytes once the
//! file is synced, and a name once its directory is.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use protocol::PartitionId;

use super::StoredLog;
use super::inode::{Inode, Loss};
use crate::dice::Random;
use crate::trace;

const ROOT: usize = 0;
const EIO: i32 = 5;

#[derive(Clone)]
pub(super) enum Named {
    File(Arc<Mutex<Inode>>),
    Dir(usize),
}

#[derive(Default)]
pub(super) struct Dir {
    pub names: BTreeMap<String, Named>,
    durable: BTreeMap<String, Named>,
}

/// Names given or taken away in one step: each a directory, a name and its new meaning.
type Change = Vec<(usize, String, Option<Named>)>;

/// Calls under one top-level directory that fail with an I/O error.
#[derive(Clone, Debug)]
pub struct Breakage {
    pub dir: String,
    pub spares_all_but_syncs: bool,
    /// So many calls work first.
    pub after_calls: u64,
    pub failing_calls: u64,
}

pub(super) struct State {
    pub random: Random,
    pub dirs: Vec<Dir>,
    unsynced: Vec<Change>,
    pub reserves_blocks: bool,
    pub cold_percent: usize,
    /// `None` while there is plenty.
    pub free_bytes: Option<usize>,
    breakage: Option<Breakage>,
    /// The top-level directories in which a call has failed, since they were last asked for.
    failed_dirs: BTreeSet<String>,
    max_delay_ms: u64,
}

#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

impl Disk {
    pub fn new(mut random: Random) -> Self {
        Self(Arc::new(Mutex::new(State {
            dirs: vec![Dir::default()],
            unsynced: Vec::new(),
            reserves_blocks: random.percent(75),
            cold_percent: random.pick(&[0, 5, 50]),
            free_bytes: None,
            breakage: None,
            failed_dirs: BTreeSet::new(),
            max_delay_ms: 0,
            random,
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub(super) fn job_delay_ms(&self) -> u64 {
        let state = &mut *self.lock();
        match state.max_delay_ms {
            0 => state.random.pick(&[0, 0, 0, 1, 1, 3]),
            most_ms => state.random.spread(1, most_ms),
        }
    }

    /// 0 makes it quick again.
    pub fn slow_down(&self, max_delay_ms: u64) {
        self.lock().max_delay_ms = max_delay_ms;
    }

    pub fn set_free_bytes(&self, free_bytes: Option<usize>) {
        self.lock().free_bytes = free_bytes;
    }

    pub fn set_breakage(&self, breakage: Option<Breakage>) {
        self.lock().breakage = breakage;
    }

    pub fn has_failed(&self) -> bool {
        !self.lock().failed_dirs.is_empty()
    }

    pub fn take_failed_dirs(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.lock().failed_dirs)
    }

    pub fn wipe(&self) {
        let state = &mut *self.lock();
        (state.dirs, state.unsynced) = (vec![Dir::default()], Vec::new());
    }

    pub fn lose_power(&self) {
        let state = &mut *self.lock();
        let loss = state.random.pick(&[Loss::All, Loss::Tail, Loss::Tail, Loss::Scattered]);
        trace::note(format_args!("unsynced writes lost: {loss:?}"));
        for change in std::mem::take(&mut state.unsynced) {
            match loss {
                Loss::All => {}
                Loss::Scattered if state.random.percent(15) => {}
                _ => state.make_durable(change),
            }
        }
        for dir in &mut state.dirs {
            dir.names = dir.durable.clone();
            for named in dir.names.values() {
                if let Named::File(inode) = named {
                    inode.lock().lose_power(loss, &mut state.random);
                }
            }
        }
    }

    /// A partition's segments, in whichever data directory has them.
    pub fn log(&self, topic: &str, partition: PartitionId) -> StoredLog {
        let state = self.lock();
        let name = format!("{topic}-{}", partition.index);
        let id_file = format!("{:032x}.topic", partition.topic.0);
        let child = |dir: usize, name: &str| match state.dirs[dir].names.get(name) {
            Some(&Named::Dir(child)) => Some(child),
            _ => None,
        };
        let copies =
            state.dirs[ROOT].names.keys().filter_map(|top| child(child(ROOT, top)?, &name));
        let copies =
            copies.map(|dir| &state.dirs[dir].names).filter(|it| it.contains_key(&id_file));
        let segment = |(name, named): (&String, &Named)| match named {
            Named::File(inode) => Some((name.strip_suffix(".log")?.parse().ok()?, inode.clone())),
            Named::Dir(_) => None,
        };
        StoredLog(copies.take(1).flatten().filter_map(segment).collect())
    }
}

impl State {
    pub fn find(&self, path: &Path) -> io::Result<Named> {
        let mut trail = vec![Named::Dir(ROOT)];
        for part in path.components() {
            match (part, trail.last()) {
                (Component::ParentDir, _) => drop(trail.pop()),
                (Component::Normal(name), Some(&Named::Dir(dir))) => {
                    let named = self.dirs[dir].names.get(name.to_str().unwrap());
                    trail.push(named.ok_or(ErrorKind::NotFound)?.clone());
                }
                (Component::Normal(_), _) => return Err(ErrorKind::NotADirectory.into()),
                _ => {}
            }
        }
        Ok(trail.pop().unwrap_or(Named::Dir(ROOT)))
    }

    pub fn find_dir(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Named::Dir(dir) => Ok(dir),
            Named::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// The directory that holds `path`, and the name in it.
    pub fn place_of(&self, path: &Path) -> io::Result<(usize, String)> {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        Ok((self.find_dir(path.parent().unwrap())?, name))
    }

    pub fn change(&mut self, change: Change) {
        for (dir, name, named) in &change {
            if let Some(Named::File(old)) = set(&mut self.dirs[*dir].names, name, named.clone())
                && !change
                    .iter()
                    .any(|it| matches!(&it.2, Some(Named::File(it)) if Arc::ptr_eq(it, &old)))
            {
                self.release(old.lock().bytes.len());
            }
        }
        self.unsynced.push(change);
    }

    pub fn sync_dir(&mut self, dir: usize) {
        let touches = |change: &mut Change| change.iter().any(|it| it.0 == dir);
        for change in Vec::from_iter(self.unsynced.extract_if(.., touches)) {
            self.make_durable(change);
        }
    }

    fn make_durable(&mut self, change: Change) {
        for (dir, name, named) in change {
            set(&mut self.dirs[dir].durable, &name, named);
        }
    }

    pub fn claim(&mut self, bytes: usize) -> io::Result<()> {
        if let Some(free) = &mut self.free_bytes {
            let Some(left) = free.checked_sub(bytes) else {
                trace::count("calls refused by a full disk", 1);
                return Err(ErrorKind::StorageFull.into());
            };
            *free = left;
        }
        Ok(())
    }

    pub fn release(&mut self, bytes: usize) {
        self.free_bytes = self.free_bytes.map(|free| free + bytes);
    }

    /// Fails if the breakage has this call.
    pub fn attempt(&mut self, path: &Path, is_sync: bool) -> io::Result<()> {
        let Some(breakage) = &mut self.breakage else { return Ok(()) };
        if !path.starts_with(&breakage.dir) || (breakage.spares_all_but_syncs && !is_sync) {
            return Ok(());
        }
        if breakage.after_calls > 0 {
            breakage.after_calls -= 1;
        } else if breakage.failing_calls > 0 {
            breakage.failing_calls -= 1;
            self.failed_dirs.insert(breakage.dir.clone());
            trace::count(if is_sync { "failed syncs" } else { "other failed disk calls" }, 1);
            return Err(io::Error::from_raw_os_error(EIO));
        }
        Ok(())
    }
}

fn set(names: &mut BTreeMap<String, Named>, name: &str, named: Option<Named>) -> Option<Named> {
    match named {
        Some(named) => names.insert(name.to_owned(), named),
        None => names.remove(name),
    }
}
