//! What a follower checks of its leader's records, before it takes the partition's lock.

use protocol::node::ReplicaData;
use protocol::records::{Batch, batches};

/// The first batches of a reply, as far as they can be trusted.
pub struct Received<'a> {
    pub batches: Vec<Batch<'a>>,
    /// What is wrong with the next.
    pub fault: Option<String>,
    /// The last of them leaves a gap, and nothing after it shows that its offset was not damaged.
    pub ends_in_doubt: bool,
}

/// A checksum leaves out the offset and the leader epoch, so they are held against the neighbours.
pub fn verify(data: &ReplicaData) -> Received<'_> {
    let mut received = Received { batches: Vec::new(), fault: None, ends_in_doubt: false };
    let (mut end, mut epoch) = (data.position.log_end, data.position.last_epoch);
    let mut is_last_raised = false;
    for batch in batches(&data.records) {
        let batch = match batch.and_then(|batch| batch.verify().map(|()| batch)) {
            Ok(batch) => batch,
            Err(error) => return Received { fault: Some(error.to_string()), ..received },
        };
        let header = &batch.header;
        // The first may hold the follower's end.
        let is_first = received.batches.is_empty();
        let falls_back = header.leader_epoch < epoch
            || if is_first { header.next_offset() <= end } else { header.base_offset < end };
        if falls_back || header.leader_epoch > data.position.leader_epoch {
            if falls_back && is_last_raised {
                received.batches.pop();
                received.ends_in_doubt = false;
            }
            let fault = Some("a batch's offset or leader epoch is out of order".into());
            return Received { fault, ..received };
        }
        received.ends_in_doubt = header.base_offset > end;
        is_last_raised = received.ends_in_doubt || header.leader_epoch > epoch;
        (end, epoch) = (header.next_offset(), header.leader_epoch);
        received.batches.push(batch);
    }
    received
}
