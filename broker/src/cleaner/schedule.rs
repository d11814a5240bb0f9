//! Running the passes of round after round, so that a long one holds up only its own thread.

use std::collections::{BTreeSet, VecDeque};
use std::pin::pin;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};

pub struct Round<K, F> {
    /// So many jobs run at once, from this round on.
    pub threads: usize,
    /// One is left out if another with its key still waits or runs.
    pub jobs: Vec<(K, F)>,
}

pub async fn run<K: Copy + Ord, F: Future<Output = ()>>(rounds: impl Stream<Item = Round<K, F>>) {
    let (mut rounds, mut running) = (pin!(rounds), FuturesUnordered::new());
    let (mut threads, mut waiting, mut keys) = (0, VecDeque::<(K, F)>::new(), BTreeSet::new());
    loop {
        while running.len() < threads
            && let Some((key, job)) = waiting.pop_front()
        {
            running.push(async move {
                job.await;
                key
            });
        }
        tokio::select! {
            biased;
            Some(key) = running.next() => {
                keys.remove(&key);
            }
            round = rounds.next() => {
                let Some(round) = round else { return };
                threads = round.threads;
                waiting.extend(round.jobs.into_iter().filter(|(key, _)| keys.insert(*key)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::{FutureExt, future, stream};

    use super::*;

    #[test]
    fn a_job_that_never_ends_takes_one_thread_and_is_not_begun_again() {
        for (threads, expected) in [(1, "aB"), (2, "aBcacac"), (3, "aBcacac")] {
            let begun = &RefCell::new(String::new());
            let job = |key: char| async move {
                begun.borrow_mut().push(key);
                if key == 'B' {
                    future::pending().await
                }
            };
            let round = |_| Round { threads, jobs: ['a', 'B', 'c'].map(|it| (it, job(it))).into() };
            run(stream::iter(0..3).map(round)).now_or_never();
            assert_eq!(*begun.borrow(), expected);
        }
    }
}
