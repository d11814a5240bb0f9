//! What an image keeps count of as records come.

use std::sync::Arc;

use protocol::{BrokerId, PartitionId, Uuid};
use tidemark_metadata::{Image, Load, Partition, Record};

fn partition(topic: u128, index: i32, replicas: &[i32], leader: i32) -> Record {
    let replicas = replicas.iter().copied().map(BrokerId).collect();
    let state = Arc::new(Partition { replicas, leader: BrokerId(leader), ..Default::default() });
    Record::Partition { id: PartitionId { topic: Uuid(topic), index }, state }
}

#[test]
fn the_tallies_equal_a_recount_after_every_record() {
    let topic = |id: u128| Record::Topic { id: Uuid(id), name: id.to_string().into() };
    let records = [
        topic(7),
        topic(8),
        partition(7, 0, &[1, 2], 1),
        partition(7, 1, &[2, 3], -1),
        partition(8, 0, &[3], -1),
        partition(7, 0, &[1, 2], 2),
        partition(7, 0, &[2, 1], 2),
        partition(7, 1, &[4, 2], 4),
        partition(7, 0, &[2, 1], -1),
        Record::RemoveTopic(Uuid(7)),
        partition(8, 0, &[3], 3),
    ];
    let mut image = Image::default();
    for record in records {
        image.apply(record).unwrap();
        let all = Vec::from_iter(image.topics.values().flat_map(|topic| topic.each_partition()));
        let count =
            |holds: &dyn Fn(&Partition) -> bool| all.iter().filter(|it| holds(it.1)).count();
        for id in (1..=4).map(BrokerId) {
            let replicas = count(&|it| it.replicas.contains(&id));
            let preferred = count(&|it| it.replicas[0] == id);
            assert_eq!(image.load_of(id), Load { replicas, preferred });
        }
        assert_eq!(image.partition_count(), all.len());
        assert_eq!(image.leaderless().count(), count(&|it| !it.leader.is_some()));
        for topic in image.topics.values() {
            let is_balanced = topic.partitions.iter().all(|it| it.has_preferred_leader());
            assert_eq!(topic.is_balanced(), is_balanced);
        }
        assert_eq!(Image::from_snapshot(&image.to_snapshot()).unwrap(), image);
    }
}
