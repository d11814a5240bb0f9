//! Handling large requests off the threads that serve connections.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use host::{BoxFuture, Host};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;

use crate::{Answer, Outcome};

/// Each may hold a whole decoded request and its reply, and keep a core busy.
const MAX_TURNS: usize = 2;

#[derive(Clone)]
pub(crate) struct Aside {
    host: Host,
    turns: Arc<Semaphore>,
}

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Aside {
    pub fn new(host: Host) -> Self {
        Self { host, turns: Arc::new(Semaphore::new(MAX_TURNS)) }
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.turns.clone().acquire_owned().await;
        let job = move || {
            let _held_until_done = turn;
            job()
        };
        self.host.blocking(job).await
    }

    /// The same outcome, with each step towards its answer taken as a job.
    pub fn keep_aside(&self, outcome: Outcome) -> Outcome {
        match outcome {
            Outcome::Now(answer) => Outcome::Now(answer),
            Outcome::Later(answer) => Outcome::Later(self.on_own_task(answer)),
            Outcome::Overlapped(answer) => Outcome::Overlapped(self.on_own_task(answer)),
        }
    }

    /// A connection that is busy with something else would sit on a turn that it had been given.
    fn on_own_task(&self, answer: BoxFuture<'static, Answer>) -> BoxFuture<'static, Answer> {
        let aside = self.clone();
        Box::pin(async move {
            let mut ends_with_this = JoinSet::new();
            ends_with_this.spawn(aside.step_by_step(answer));
            let answer = ends_with_this.join_next().await.and_then(Result::ok);
            answer.unwrap_or_else(|| Answer::Close("the node is stopping".into()))
        })
    }

    async fn step_by_step(self, mut answer: BoxFuture<'static, Answer>) -> Answer {
        let woken = Arc::new(Woken::default());
        loop {
            let waker = Waker::from(woken.clone());
            let step = move || match answer.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(ready) => Ok(ready),
                Poll::Pending => Err(answer),
            };
            match self.run(step).await {
                Ok(ready) => return ready,
                Err(pending) => answer = pending,
            }
            woken.0.notified().await;
        }
    }
}
