//! Records on their way to standard output. Another thread writes them, so that a slow reader holds
//! up no heartbeat, and no signal.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use client::{Message, Offsets};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::{Outcome, output};

/// So much may be printed twice if a group's member ends, or loses a partition, while its reader stalls.
const PIECE_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Spool {
    pub waiting: VecDeque<Message>,
    writing: Option<JoinHandle<io::Result<()>>>,
    /// By partition, the first offset in the piece that is being written, or that could not be.
    unwritten: BTreeMap<i32, i64>,
}

impl Spool {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.writing.is_none()
    }

    /// Begins the next piece, unless one is under way, and waits a while for it.
    pub async fn advance(&mut self, line: impl Fn(&Message) -> Vec<u8>) -> Outcome {
        if self.writing.is_none() {
            let mut piece = Vec::new();
            while piece.len() < PIECE_BYTES
                && let Some(message) = self.waiting.pop_front()
            {
                self.unwritten.entry(message.partition).or_insert(message.offset);
                piece.extend(line(&message));
                piece.push(b'\n');
            }
            self.writing = Some(spawn_blocking(move || output::write_through(&piece)));
        }
        self.await_piece().await
    }

    pub async fn await_piece(&mut self) -> Outcome {
        let Some(writing) = &mut self.writing else { return Ok(()) };
        let Ok(written) = timeout(PATIENCE, writing).await else { return Ok(()) };
        self.writing = None;
        written?.map_err(output::unwritten)?;
        self.unwritten.clear();
        Ok(())
    }

    /// How far all has been printed, for a reader at `positions`.
    pub fn printed(&self, positions: &Offsets) -> Offsets {
        let mut firsts = self.unwritten.clone();
        self.waiting.iter().for_each(|it| _ = firsts.entry(it.partition).or_insert(it.offset));
        positions
            .iter()
            .map(|(place, &at)| (place.clone(), firsts.get(&place.1).map_or(at, |&it| it.min(at))))
            .collect()
    }
}
