//! Sharing many small pieces of blocking work among a few threads.

use std::sync::Arc;

use futures_util::future::join_all;
use host::Host;
use parking_lot::Mutex;

/// Calls `work` for each item, on up to `count` threads, and starts no more after an outcome that
/// `is_last` holds for. A thread takes the next item itself, as a job for each would cost more than
/// most items do.
pub async fn in_lanes<T: Send + 'static, R: Send + 'static>(
    host: &Host,
    count: usize,
    items: Vec<T>,
    work: impl Fn(T) -> R + Send + Sync + 'static,
    is_last: fn(&R) -> bool,
) -> Vec<R> {
    let count = count.max(1).min(items.len());
    let shared = Arc::new((Mutex::new(items.into_iter()), work));
    let lanes = (0..count).map(|_| {
        let shared = shared.clone();
        host.blocking(move || {
            let (waiting, work) = &*shared;
            let outcomes = std::iter::from_fn(|| waiting.lock().next()).map(work);
            Vec::from_iter(outcomes.inspect(|outcome| {
                if is_last(outcome) {
                    *waiting.lock() = Default::default();
                }
            }))
        })
    });
    join_all(lanes).await.into_iter().flatten().collect()
}
