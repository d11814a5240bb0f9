//! The console's own thread. Hashing a password, unpacking a batch or listing every partition can take
//! long, and must hold up no Kafka client.

use std::io;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

/// `None` only while it is dropped.
pub struct Thread(Option<Runtime>);

impl Thread {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("console")
            .enable_all()
            .build()?;
        Ok(Self(Some(runtime)))
    }

    /// Dropping the future ends the task.
    pub async fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let mut tasks = JoinSet::new();
        tasks.spawn_on(task, self.0.as_ref()?.handle());
        tasks.join_next().await?.ok()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
