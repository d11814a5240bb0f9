//! Pulling the metadata log.

use std::sync::Arc;
use std::time::Duration;

use metadata::{Changes, Image, MetadataError, RecordBatch};
use protocol::node::{PullMetadata, PullMetadataReply};

use crate::link::{Channel, Link};

const MAX_WAIT_MS: u32 = 5000;
/// Long enough for a large snapshot. A new controller ends the wait anyway.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct MetadataFeed {
    channel: Channel,
    image: Image,
}

impl MetadataFeed {
    pub fn new(link: Arc<Link>) -> Self {
        Self { channel: Channel::new(link), image: Image::default() }
    }

    /// The next image, and what has changed since the last.
    pub async fn next(&mut self) -> Result<(Image, Changes), MetadataError> {
        loop {
            let (id, offset) = (self.channel.link.identity.node_id, self.image.offset);
            let request = PullMetadata { id, offset, max_wait_ms: MAX_WAIT_MS };
            let reply = self.channel.call(&request, PATIENCE).await;
            let Some(reply) = reply.filter(|reply| !reply.error.is_error()) else {
                self.channel.back_off().await;
                continue;
            };
            let changes = self.absorb(reply)?;
            if self.image.offset > request.offset {
                return Ok((self.image.clone(), changes));
            }
        }
    }

    fn absorb(&mut self, reply: PullMetadataReply) -> Result<Changes, MetadataError> {
        let mut changes = Changes::default();
        if let Some(snapshot) = reply.snapshot {
            self.image = Image::from_snapshot(&snapshot)?;
            changes.everything = true;
        }
        for batch in reply.batches {
            let batch = RecordBatch::decode(&batch)?;
            if batch.base_offset != self.image.offset {
                return Err(MetadataError::Malformed("a batch is out of order"));
            }
            for record in batch.records {
                changes.note(&record);
                self.image.apply(record)?;
            }
        }
        Ok(changes)
    }
}
