//! A member of a group, under the consumer protocol (KIP-848).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use protocol::messages::*;
use protocol::{ErrorCode, Uuid};
use tokio::time::Instant;

use crate::groups::check_group;
use crate::{Client, Error, Offsets, Place, Topic};

const REBALANCE_TIMEOUT_MS: i32 = 300_000;
/// It commits at each heartbeat, and so beats at least this often.
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// While it has no partition.
const EAGER_INTERVAL: Duration = Duration::from_millis(100);

pub struct Member {
    client: Arc<Client>,
    group: String,
    topic: Topic,
    id: String,
    epoch: i32,
    owned: BTreeSet<i32>,
    committed: Offsets,
    next_beat: Instant,
    /// Set when the group has put it out, for the caller to take.
    pub was_fenced: bool,
}

impl Member {
    pub fn new(client: Arc<Client>, group: String, topic: Topic) -> Self {
        let id = Uuid::from_random(client.host.random.bytes()).to_string();
        let (owned, committed) = Default::default();
        Self {
            client,
            group,
            topic,
            id,
            epoch: JOINING_EPOCH,
            owned,
            committed,
            next_beat: Instant::now(),
            was_fenced: false,
        }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_beat
    }

    /// Commits `positions` and sends a heartbeat. Returns the partitions that are this
    /// member's, if they have changed. Nothing may be read between this and taking them up.
    pub async fn beat(&mut self, positions: &Offsets) -> Result<Option<BTreeSet<Place>>, Error> {
        // A fenced member learns of it from the heartbeat.
        self.commit(positions)
            .await
            .or_else(|error| if is_fencing(&error) { Ok(()) } else { Err(error) })?;
        let reply = match self.heartbeat(self.epoch).await {
            Err(error) if is_fencing(&error) && self.epoch != JOINING_EPOCH => {
                (self.epoch, self.owned, self.committed) =
                    (JOINING_EPOCH, BTreeSet::new(), Offsets::new());
                self.was_fenced = true;
                return Ok(Some(BTreeSet::new()));
            }
            reply => reply?,
        };
        self.epoch = reply.member_epoch;
        let assigned = reply.assignment.map(|it| {
            let ours = it.topics.into_iter().filter(|it| it.id == self.topic.id);
            BTreeSet::from_iter(ours.flat_map(|it| it.partitions))
        });
        let Some(assigned) = assigned.filter(|it| *it != self.owned) else {
            let interval = Duration::from_millis(reply.heartbeat_interval_ms.max(0) as u64);
            let most = if self.owned.is_empty() { EAGER_INTERVAL } else { MAX_INTERVAL };
            self.next_beat = Instant::now() + interval.min(most);
            return Ok(None);
        };
        // The next heartbeat, which is due at once, acknowledges it.
        self.owned = assigned;
        self.committed.clear();
        Ok(Some(self.owned.iter().map(|&index| (self.topic.name.clone(), index)).collect()))
    }

    /// Whether the group has settled with this member holding all that it is meant to.
    pub async fn is_settled(&self) -> Result<bool, Error> {
        let group = self.client.group(&self.group).await?;
        let own = group.members.iter().find(|it| it.id == self.id);
        let owned = own.map(|it| BTreeSet::from_iter(it.partitions.iter().map(|it| it.1)));
        Ok(group.state == "Stable" && owned.as_ref() == Some(&self.owned))
    }

    /// Commits, and lets the others have its partitions at once.
    pub async fn leave(mut self, positions: &Offsets) -> Result<(), Error> {
        let committed = self.commit(positions).await;
        if self.epoch != JOINING_EPOCH {
            // Otherwise its session runs out.
            let _ = self.heartbeat(LEAVING_EPOCH).await;
        }
        committed
    }

    async fn commit(&mut self, positions: &Offsets) -> Result<(), Error> {
        if !positions.is_empty() && *positions != self.committed {
            self.client.commit(&self.group, Some((&self.id, self.epoch)), positions).await?;
            self.committed = positions.clone();
        }
        Ok(())
    }

    async fn heartbeat(&self, member_epoch: i32) -> Result<ConsumerHeartbeatReply, Error> {
        let owned = PartitionsOfTopic {
            id: self.topic.id,
            partitions: self.owned.iter().copied().collect(),
        };
        let request = ConsumerHeartbeatRequest {
            group_id: self.group.clone(),
            member_id: self.id.clone(),
            member_epoch,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            topic_names: Some(vec![self.topic.name.clone()]),
            owned: Some(Vec::from_iter((!self.owned.is_empty()).then_some(owned))),
            ..Default::default()
        };
        let take = |reply: ConsumerHeartbeatReply, _| {
            check_group(&self.group, reply.error, reply.error_message.as_deref()).map(|()| reply)
        };
        self.client.ask_coordinator(&self.group, &request, take).await
    }
}

fn is_fencing(error: &Error) -> bool {
    use ErrorCode as Code;
    matches!(
        error.code(),
        Some(Code::FENCED_MEMBER_EPOCH | Code::UNKNOWN_MEMBER_ID | Code::STALE_MEMBER_EPOCH)
    )
}
