//! Real connections for the clients of `exactly_once`. They block, so their futures never wait.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use protocol::Request;

use crate::exactly_once::Net;
use crate::support::Connection;

pub struct Blocking {
    addresses: BTreeMap<i32, SocketAddr>,
    patience: Duration,
    open: BTreeMap<i32, Connection>,
}

impl Blocking {
    pub fn new(addresses: BTreeMap<i32, SocketAddr>, patience: Duration) -> Self {
        Self { addresses, patience, open: BTreeMap::new() }
    }
}

impl Net for Blocking {
    fn brokers(&self) -> Vec<i32> {
        self.addresses.keys().copied().collect()
    }

    async fn call<R: Request>(
        &mut self,
        broker: i32,
        request: &R,
        version: i16,
    ) -> Option<R::Reply> {
        let dial = || Connection::open_with(self.addresses[&broker], self.patience).ok();
        let mut connection = self.open.remove(&broker).or_else(dial)?;
        let reply = connection.call(request, version).ok()?;
        self.open.insert(broker, connection);
        Some(reply)
    }

    async fn pause(&mut self, ms: u64) {
        std::thread::sleep(Duration::from_millis(ms));
    }
}

pub fn run<T>(work: impl Future<Output = T>) -> T {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("every call blocks"),
    }
}
