//! A client's way to its group's coordinator.

use std::sync::Arc;
use std::time::Duration;

use protocol::messages::FindCoordinatorRequest;
use protocol::{ErrorCode, Request};
use tokio::time::{sleep, timeout};

use super::Group;
use crate::clients::Connection;
use crate::dice::Random;
use crate::trace;

const MOVED: [ErrorCode; 3] = [
    ErrorCode::NOT_COORDINATOR,
    ErrorCode::COORDINATOR_NOT_AVAILABLE,
    ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
];

pub struct Line {
    group: Arc<Group>,
    connection: Option<Connection>,
    random: Random,
}

impl Line {
    pub fn new(group: &Arc<Group>, random: Random) -> Self {
        Self { group: group.clone(), connection: None, random }
    }

    /// Waits until some broker names a coordinator that takes the connection, and returns its id.
    pub async fn find(&mut self) -> i32 {
        let (office, keys) = (&self.group.office, vec![self.group.name.clone()]);
        let request = FindCoordinatorRequest { keys, ..Default::default() };
        let mut most_ms = 20;
        loop {
            if let Some(connection) = &self.connection {
                return connection.broker;
            }
            sleep(Duration::from_millis(self.random.between(1, most_ms))).await;
            most_ms = (2 * most_ms).min(800);
            let asked = office.call(self.random.pick(&office.brokers), &request);
            let reply = timeout(Duration::from_millis(300), asked).await.ok().flatten();
            if let Some(found) = reply.map(|mut reply| reply.coordinators.remove(0))
                && self.group.accepts("FindCoordinator", found.error, &MOVED)
            {
                self.connection = office.connect(found.node_id.0).await;
            }
        }
    }

    /// `None` if the request may or may not have been served. The coordinator may hold it for `hold`.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        hold: Duration,
        error_in: impl FnOnce(&R::Reply) -> ErrorCode,
    ) -> Option<R::Reply> {
        self.find().await;
        // If this call is dropped, so is the connection, with the reply that is due on it.
        let mut connection = self.connection.take()?;
        connection.send(request).await?;
        let patience = self.group.office.patience + hold;
        let reply = timeout(patience, connection.receive::<R>()).await.ok()??;
        if MOVED.contains(&error_in(&reply)) {
            sleep(Duration::from_millis(self.random.spread(4, 300))).await;
            return None;
        }
        self.connection = Some(connection);
        Some(reply)
    }
}

impl Group {
    /// Whether it is no error. One that is not `explained` fails the run.
    pub(super) fn accepts(&self, api: &str, error: ErrorCode, explained: &[ErrorCode]) -> bool {
        if error.is_error() && !explained.contains(&error) {
            trace::fail(format_args!("group {}: {api} was refused with {error}", self.name));
        }
        !error.is_error()
    }
}
