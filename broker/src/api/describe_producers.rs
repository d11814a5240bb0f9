//! DescribeProducers. Any replica answers for its own log.

use std::collections::BTreeSet;

use protocol::LeaderEpoch;
use protocol::messages::{
    DescribeProducersReply, DescribeProducersRequest, PartitionProducers, TopicProducers,
};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<DescribeProducersRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeProducersRequest,
        responder: Responder<DescribeProducersRequest>,
    ) -> Outcome {
        let view = self.broker.view.load_full();
        responder.later(async move {
            // Repeats would let a small request ask for an enormous reply.
            let (mut topics, mut seen) = (Vec::new(), BTreeSet::new());
            for topic in &request.topics {
                let mut partitions = Vec::new();
                for &index in
                    topic.partitions.iter().filter(|&&index| seen.insert((&topic.name, index)))
                {
                    let described = async {
                        let partition = &view.find_named(&topic.name, index)?.partition;
                        partition.look_up(LeaderEpoch::NONE, false, |it| it.producers()).await
                    };
                    partitions.push(match described.await {
                        Ok(producers) => {
                            PartitionProducers { index, producers, ..Default::default() }
                        }
                        Err(error) => PartitionProducers { index, error, ..Default::default() },
                    });
                }
                topics.push(TopicProducers { name: topic.name.clone(), partitions });
            }
            DescribeProducersReply { topics, ..Default::default() }
        })
    }
}
