//! Divides each topic into runs, so that topics of one size are divided alike and can be joined.

use protocol::PartitionId;

use super::Problem;

pub fn assign(problem: &Problem<'_>) -> Vec<Vec<PartitionId>> {
    // A static member keeps its place in the order, and so its partitions, across a restart.
    let mut order: Vec<usize> = (0..problem.members.len()).collect();
    order.sort_by_key(|&at| {
        let instance_id = problem.members[at].instance_id;
        (instance_id.is_none(), instance_id)
    });
    let mut readers = vec![Vec::new(); problem.topics.len()];
    for member in order {
        let topics = &problem.subscriptions[problem.members[member].subscription];
        topics.iter().for_each(|&topic| readers[topic].push(member));
    }
    let mut targets = vec![Vec::new(); problem.members.len()];
    for (&(topic, count), readers) in problem.topics.iter().zip(readers) {
        let mut partitions = (0..).map(|index| PartitionId { topic, index });
        for (rank, &member) in readers.iter().enumerate() {
            let share = count / readers.len() + usize::from(rank < count % readers.len());
            targets[member].extend(partitions.by_ref().take(share));
        }
    }
    targets
}
