//! A consumer of one partition, which reads from whichever replica it is told to.

use std::net::SocketAddr;

use protocol::ErrorCode;

use super::{Connection, Stored, TopicPartition, try_wait_for};

const MAX_WAIT_MS: i32 = 50;

pub struct Consumer {
    partition: TopicPartition,
    pub position: i64,
    /// The error in the last reply.
    pub last_error: ErrorCode,
    replica: Option<(SocketAddr, Connection)>,
}

impl Consumer {
    pub fn new(partition: &TopicPartition, position: i64) -> Self {
        Self { partition: partition.clone(), position, last_error: ErrorCode::NONE, replica: None }
    }

    /// The next records. `None` if that replica is down, or refuses because it is behind.
    pub fn poll(&mut self, address: SocketAddr) -> Option<Vec<Stored>> {
        let mut connection = match self.replica.take() {
            Some((same, connection)) if same == address => connection,
            _ => Connection::open_impatient(address).ok()?,
        };
        let fetched = connection.fetch(&self.partition, self.position, MAX_WAIT_MS).ok()?;
        self.replica = Some((address, connection));
        self.last_error = fetched.as_ref().err().copied().unwrap_or(ErrorCode::NONE);
        let records = fetched.ok()?.records;
        self.position = records.last().map_or(self.position, |last| last.offset + 1);
        Some(records)
    }

    /// Waits until that replica has shown everything below `end`.
    pub fn read_to(&mut self, address: SocketAddr, end: i64) -> Result<Vec<Stored>, String> {
        let mut records = Vec::new();
        while self.position < end {
            let what = format!("{address} to show offset {} of {}", self.position, self.partition);
            records.extend(try_wait_for(&what, || self.poll(address).filter(|it| !it.is_empty()))?);
        }
        Ok(records)
    }
}
