//! Letting requests through while a task works on many partitions.

/// About a tenth of a millisecond's work.
const PARTITIONS_PER_TURN: usize = 64;

#[derive(Default)]
pub struct Pacer {
    steps: usize,
}

impl Pacer {
    /// Call it for each partition.
    pub async fn step(&mut self) {
        self.steps += 1;
        if self.steps.is_multiple_of(PARTITIONS_PER_TURN) {
            tokio::task::yield_now().await;
        }
    }
}
