//! Every file that is read at start-up. An input is a byte that picks a stored directory, and then
//! [`Edit`]s of it. The node must refuse to start and say why, or else serve.

use std::path::{Path, PathBuf};

use host::sealed::Format;
use protocol::node::RaftEntry;
use protocol::wire::Writer;

use super::node::{self, CONTROLLER_PORT, Files, HOST, STORED};
use super::{batches, samples};

const SEAL_HEADER_BYTES: usize = 6;
const QUORUM_HEADER_BYTES: usize = 10;
const FRAME_HEADER_BYTES: usize = 16;

/// As bytes: the file, the action, the position (u16), the count of `bytes` (u8), and those.
#[derive(Clone, Copy)]
pub struct Edit<'a> {
    pub file: u8,
    /// The low bits choose from [`Edit::apply`]. With the high bit, checksums are left wrong.
    pub action: u8,
    pub position: u16,
    pub bytes: &'a [u8],
}

impl<'a> Edit<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let [high, low] = self.position.to_be_bytes();
        [&[self.file, self.action, high, low, self.bytes.len() as u8], self.bytes].concat()
    }

    fn decode(from: &mut &'a [u8]) -> Option<Self> {
        let &[file, action, high, low, count] = from.split_off(..5)?.first_chunk()?;
        let bytes = from.split_off(..usize::from(count).min(from.len()))?;
        Some(Self { file, action, position: u16::from_be_bytes([high, low]), bytes })
    }

    fn apply(&self, files: &mut Files) {
        let Some(name) = files.keys().nth(usize::from(self.file) % files.len().max(1)) else {
            return;
        };
        let mut name = name.clone();
        let mut contents = files.remove(&name).unwrap();
        let at = usize::from(self.position) % (contents.len() + 1);
        let end = (at + self.bytes.len()).min(contents.len());
        match self.action % 8 {
            0..=2 => drop(contents.splice(at..end, self.bytes.iter().copied())),
            3 => drop(contents.splice(at..at, self.bytes.iter().copied())),
            4 => drop(contents.drain(at..end)),
            5 => contents.truncate(at),
            6 => name = renumbered(&name, self.bytes),
            _ => return,
        }
        if self.action < 0x80 {
            contents = reseal(&name, contents);
        }
        files.insert(name, contents);
    }
}

pub fn apply_edits(files: &mut Files, mut edits: &[u8]) {
    while let Some(edit) = Edit::decode(&mut edits) {
        edit.apply(files);
    }
}

/// A segment, an index or a snapshot under the name of another offset.
fn renumbered(name: &Path, bytes: &[u8]) -> PathBuf {
    let offset = bytes.iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte));
    let Some(extension) = name.extension() else { return name.into() };
    name.with_file_name(format!("{offset:020}")).with_extension(extension)
}

fn reseal(name: &Path, mut contents: Vec<u8>) -> Vec<u8> {
    if name.extension().is_some_and(|it| it == "log") {
        return batches::reseal(&contents);
    } else if name.ends_with("log") {
        reseal_frames(&mut contents);
    } else if contents.len() >= SEAL_HEADER_BYTES + 4 && !name.ends_with("meta.properties") {
        let (sealed, checksum) = contents.split_last_chunk_mut().unwrap();
        *checksum = crc32fast::hash(sealed).to_be_bytes();
    }
    contents
}

/// The quorum's log.
fn reseal_frames(contents: &mut [u8]) -> Option<()> {
    let mut position = QUORUM_HEADER_BYTES;
    loop {
        let (header, rest) =
            contents.get_mut(position..)?.split_at_mut_checked(FRAME_HEADER_BYTES)?;
        let body = rest.get(..usize::try_from(u64::from_be_bytes(*header.first_chunk()?)).ok()?)?;
        header[8..12].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
        let checked = [&(position as u64).to_be_bytes(), &header[..12]].concat();
        header[12..].copy_from_slice(&crc32fast::hash(&checked).to_be_bytes());
        position += FRAME_HEADER_BYTES + body.len();
    }
}

/// With the one kind of file that the stored directories lack.
fn directory(copy: u8) -> Files {
    let mut files = STORED[usize::from(copy % 2)].clone();
    let founder = format!("1@{HOST}:{CONTROLLER_PORT}");
    let list = [&1u32.to_be_bytes(), &(founder.len() as u32).to_be_bytes(), founder.as_bytes()];
    let sealed = Format { kind: *b"TMIC", version: 1 }.seal(&list.concat());
    files.insert("initial-controllers".into(), sealed);
    files
}

/// The clean directory, with one more entry in the quorum's log: node 2 has become a voter.
pub fn with_a_second_voter() -> Files {
    let mut to = Writer::new(0, true);
    let membership = Some(samples::two_voters());
    // A frame of one record, of the kind that holds an entry.
    to.write(&1u64);
    to.write(&2u8);
    to.write(&samples::LAST_ENTRY.index);
    to.write(&RaftEntry { term: samples::LAST_ENTRY.term, data: None, membership });
    let (body, mut files) = (to.into_bytes(), STORED[0].clone());
    let log = files.get_mut(Path::new("__cluster_metadata/log")).unwrap();
    log.extend([&(body.len() as u64).to_be_bytes(), &[0; 8], &body[..]].concat());
    reseal_frames(log);
    files
}

pub fn run(input: &[u8]) -> bool {
    let Some((&copy, edits)) = input.split_first() else { return false };
    let mut files = directory(copy);
    apply_edits(&mut files, edits);
    node::run(&files, &[], async |client| client.use_the_logs().await).is_ok()
}

/// For each file of each directory: that directory's byte, and an edit at the file's end that
/// changes nothing.
pub fn edits_of_each_file() -> Vec<(u8, Edit<'static>)> {
    let of_copy = |copy| {
        (0..).zip(directory(copy).into_values()).map(move |(file, contents)| {
            (copy, Edit { file, action: 0, position: contents.len() as u16, bytes: &[] })
        })
    };
    (0..2).flat_map(of_copy).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(copy, edit): (u8, Edit<'_>)| [&[copy][..], &edit.encode()].concat();
    edits_of_each_file().into_iter().map(seed).collect()
}
