//! The requests that make or delete partitions, topic by topic.

use protocol::messages::*;
use protocol::{ErrorCode, Refusal};

use super::{Guarded, Verdict};
use crate::Image;
use crate::security::{Access, Meter};
use crate::settings::NodeConfig;

/// The controller refuses a request for more, so more must not be charged.
const MAX_COST: usize = 10_000;

/// As in Kafka, a topic passes whatever its size while nothing is owed.
pub fn ration<R: Mutating>(
    request: &mut R,
    version: i16,
    access: &Access<'_>,
    meter: &Meter,
    now_ms: u64,
) -> Verdict<R> {
    if request.is_dry_run() {
        return Verdict::Pass;
    }
    request.sieve(|item| match R::cost(item, access.image, access.config).min(MAX_COST) {
        1.. if version >= R::FIRST_STRICT_VERSION && meter.charge(0.0, now_ms) > 0 => {
            Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED
                .because("controller_mutation_rate is used up."))
        }
        cost => {
            meter.charge(cost as f64, now_ms);
            Ok(())
        }
    })
}

pub trait Mutating: Guarded {
    /// Before it a client cannot be refused for its quota, and is only slowed down.
    const FIRST_STRICT_VERSION: i16;
    type Item;

    fn sieve(&mut self, judge: impl FnMut(&Self::Item) -> Result<(), Refusal>) -> Verdict<Self>;

    /// How many partitions the item would make or delete.
    fn cost(item: &Self::Item, image: &Image, config: &NodeConfig) -> usize;

    fn is_dry_run(&self) -> bool {
        false
    }
}

impl Mutating for CreateTopicsRequest {
    const FIRST_STRICT_VERSION: i16 = 6;
    type Item = NewTopic;

    fn sieve(&mut self, mut judge: impl FnMut(&NewTopic) -> Result<(), Refusal>) -> Verdict<Self> {
        let refuse = |it: &NewTopic| Some(CreatedTopic::refused(it.name.clone(), judge(it).err()?));
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }

    fn cost(topic: &NewTopic, image: &Image, config: &NodeConfig) -> usize {
        match topic.partitions {
            _ if image.topic_named(&topic.name).is_some() => 0,
            _ if !topic.assignments.is_empty() => topic.assignments.len(),
            -1 => config.num_partitions as usize,
            count => count.max(0) as usize,
        }
    }

    fn is_dry_run(&self) -> bool {
        self.validate_only
    }
}

impl Mutating for DeleteTopicsRequest {
    const FIRST_STRICT_VERSION: i16 = 5;
    type Item = DoomedTopic;

    fn sieve(
        &mut self,
        mut judge: impl FnMut(&DoomedTopic) -> Result<(), Refusal>,
    ) -> Verdict<Self> {
        (self.topics, self.names) = (self.doomed(), Vec::new());
        let refuse = |it: &DoomedTopic| Some(DeletedTopic::refused(it.clone(), judge(it).err()?));
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }

    fn cost(doomed: &DoomedTopic, image: &Image, _: &NodeConfig) -> usize {
        let named = doomed.name.as_ref().and_then(|name| image.topic_named(name));
        named.or(image.topics.get(&doomed.id)).map_or(0, |topic| topic.partitions.len())
    }
}

impl Mutating for CreatePartitionsRequest {
    const FIRST_STRICT_VERSION: i16 = 3;
    type Item = GrownTopic;

    fn sieve(
        &mut self,
        mut judge: impl FnMut(&GrownTopic) -> Result<(), Refusal>,
    ) -> Verdict<Self> {
        let refuse = |it: &GrownTopic| Some(NamedOutcome::new(&it.name, Err(judge(it).err()?)));
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }

    fn cost(grown: &GrownTopic, image: &Image, _: &NodeConfig) -> usize {
        let now = image.topic_named(&grown.name).map_or(usize::MAX, |it| it.partitions.len());
        (grown.count.max(0) as usize).saturating_sub(now)
    }

    fn is_dry_run(&self) -> bool {
        self.validate_only
    }
}
